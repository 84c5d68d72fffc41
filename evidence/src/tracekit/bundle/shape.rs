//! A small vocabulary for saying what a JSON value must look like.

use crate::json::Json;

pub(super) type Members = &'static [(&'static str, Shape)];

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Any,
    Bool,
    /// `true` or `false`. The reference takes 1 and 0 for these.
    Exactly(bool),
    /// A token with no fraction or exponent, of at least this value.
    Integer(i64),
    /// A string of at most this many code points.
    Text(usize),
    /// The same, but not empty.
    Name(usize),
    OneOf(&'static [&'static str]),
    /// A string that passes the test, and what to call such a string.
    Like(&'static str, fn(&str) -> bool),
    /// Any value that passes the test.
    Such(&'static str, fn(Json<'_>) -> bool),
    OrNull(&'static Shape),
    /// At most this many items.
    List(usize, &'static Shape),
    /// An object with keys of one shape and values of another.
    Map(&'static Shape, &'static Shape),
    /// The required members and the optional ones, and no other.
    Closed(Members, Members),
    /// The same, but other members may be anything.
    Open(Members, Members),
}

impl Shape {
    /// The first fault, as a path below `value`, a colon and what is wrong there.
    pub(super) fn check(&self, value: Json<'_>) -> Result<(), String> {
        let (fits, wanted) = match *self {
            Self::Any => return Ok(()),
            Self::Bool => (value.as_bool().is_some(), "a boolean"),
            Self::Exactly(only) => (
                value.as_bool() == Some(only) || value.as_f64() == Some(only.into()),
                "its one allowed value",
            ),
            Self::Integer(least) => (
                value.as_i64().is_some_and(|number| number >= least),
                "an integer in its range",
            ),
            Self::Name(_) if value.is("") => (false, "a name"),
            Self::Text(most) | Self::Name(most) => (
                value.as_str().is_some_and(|text| is_within(&text, most)),
                "a string within its length",
            ),
            Self::OneOf(names) => (
                value.as_str().is_some_and(|text| names.contains(&&*text)),
                "one of its allowed values",
            ),
            Self::Like(wanted, test) => (value.as_str().is_some_and(|text| test(&text)), wanted),
            Self::Such(wanted, test) => (test(value), wanted),
            Self::OrNull(shape) => {
                return if value.is_null() {
                    Ok(())
                } else {
                    shape.check(value)
                };
            }
            Self::List(most, shape) => {
                for (index, item) in value.items().enumerate() {
                    let too_many = || Err(format!(": more than {most} items"));
                    if index < most {
                        shape
                            .check(item)
                            .map_err(|fault| format!("[{index}]{fault}"))
                    } else {
                        too_many()
                    }?;
                }
                (value.is_array(), "a list")
            }
            Self::Map(keys, values) => {
                for (key, member) in value.members() {
                    keys.check(key)
                        .and(values.check(member))
                        .map_err(|fault| format!(".{key:.64}{fault}"))?;
                }
                (value.is_object(), "an object")
            }
            Self::Closed(required, optional) => {
                return check_object(value, required, optional, false);
            }
            Self::Open(required, optional) => return check_object(value, required, optional, true),
        };
        if fits {
            Ok(())
        } else {
            Err(format!(": not {wanted}"))
        }
    }
}

fn check_object(
    value: Json<'_>,
    required: Members,
    optional: Members,
    open: bool,
) -> Result<(), String> {
    if !value.is_object() {
        return Err(": not an object".into());
    }
    let mut required_found = 0;
    for (key, member) in value.members() {
        let key = key.as_str().unwrap_or_default();
        match required
            .iter()
            .chain(optional)
            .enumerate()
            .find(|(_, (name, _))| *name == key)
        {
            Some((index, (_, shape))) => {
                required_found += usize::from(index < required.len());
                shape
                    .check(member)
                    .map_err(|fault| format!(".{key}{fault}"))?;
            }
            None if open => {}
            None => return Err(format!(": unexpected member '{key:.64}'")),
        }
    }
    // Strict JSON has no key twice, so counting them is enough.
    let missing = || required.iter().find(|(name, _)| !value.get(name).exists());
    match (required_found < required.len()).then(missing).flatten() {
        Some((name, _)) => Err(format!(": missing required '{name}'")),
        None => Ok(()),
    }
}

fn is_within(text: &str, code_points: usize) -> bool {
    text.len() <= code_points || text.chars().count() <= code_points
}

/// One to `most` ASCII letters, digits and bytes of `punctuation`.
pub(super) fn is_word(text: &str, punctuation: &[u8], most: usize) -> bool {
    (1..=most).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

/// `[a-z0-9_.-]{1,64}`
pub(super) fn is_lower_name(text: &str) -> bool {
    is_word(text, b"_.-", 64) && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// Whether `text` is `template` with a digit for each `0`.
pub(super) fn is_like(text: &str, template: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| {
        if wanted == b'0' {
            byte.is_ascii_digit()
        } else {
            byte == wanted
        }
    };
    text.len() == template.len() && text.bytes().zip(template.bytes()).all(fits)
}
