//! A small vocabulary for saying what a JSON value must look like. Faults are worded as Tracekit words them.

use std::fmt;

use crate::json::Json;
use crate::verify::verdict::Problems;

pub type Members = &'static [(&'static str, Shape)];

/// Bounds are inclusive.
#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Bool,
    /// This one boolean. Tracekit's verifier takes 1 and 0 for these.
    Exactly(bool),
    /// A token with no fraction or exponent, between two bounds.
    Integer(i64, i64),
    /// Any number between two bounds.
    Number(f64, f64),
    /// A string of at most this many code points.
    Text(usize),
    /// The same, but not empty.
    Name(usize),
    /// One of these strings, which are separated by white space.
    OneOf(&'static str),
    /// A string of a pattern, and the test that stands for the pattern.
    Like(&'static str, fn(&str) -> bool),
    /// Any value that passes the test, and what to call such a value.
    Such(&'static str, fn(Json<'_>) -> bool),
    OrNull(&'static Shape),
    /// Exactly one of these shapes.
    Either(&'static [Shape]),
    /// An array with a number of items between two bounds.
    List(usize, usize, &'static Shape),
    /// An object with keys of one shape and values of another.
    Map(&'static Shape, &'static Shape),
    /// The required members and the optional ones, and no other. Write it with [`object`].
    Closed(Members, Members),
    /// The same, but other members may be anything.
    Open(Members, Members),
}

/// `object! { a: A, b: B; optional c: C }` is an object with `a` and `b`, perhaps `c`, and nothing else.
/// Begin with `open;` to allow other members too.
macro_rules! object {
    (open; $($members:tt)*) => { object! { @Open $($members)* } };
    (@$variant:ident optional $first:ident $($rest:tt)*) => { object! { @$variant ; optional $first $($rest)* } };
    (@$variant:ident $($name:ident: $shape:expr),* $(; optional $($extra:ident: $extra_shape:expr),*)?) => {
        $crate::tracekit::bundle::schema::shape::Shape::$variant(
            &[$((stringify!($name), $shape)),*],
            &[$($((stringify!($extra), $extra_shape)),*)?],
        )
    };
    ($($members:tt)*) => { object! { @Closed $($members)* } };
}
pub(crate) use object;

/// Where a value is. It is spelt out only when there is a fault.
#[derive(Clone, Copy)]
enum Path<'a> {
    Root(&'a str),
    Member(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root(name) => formatter.write_str(name),
            Self::Member(parent, key) => write!(formatter, "{parent}.{key:.64}"),
            Self::Item(parent, index) => write!(formatter, "{parent}[{index}]"),
        }
    }
}

/// The first faults of a value, or only whether it has any.
#[derive(Default)]
struct Faults {
    /// `None` if the texts are not wanted.
    texts: Option<Vec<String>>,
    found: bool,
}

impl Faults {
    fn add(&mut self, path: &Path<'_>, fault: impl fmt::Display) {
        self.found = true;
        if let Some(texts) = &mut self.texts
            && texts.len() < Problems::SHOWN
        {
            texts.push(format!("{path}: {fault}"));
        }
    }
}

impl Shape {
    pub fn fits(&self, value: Json<'_>) -> bool {
        let mut faults = Faults::default();
        self.check(value, &Path::Root(""), &mut faults);
        !faults.found
    }

    /// The first few faults of `value`, which they call `name`.
    pub fn faults(&self, name: &str, value: Json<'_>) -> Vec<String> {
        if self.fits(value) {
            return Vec::new();
        }
        let mut faults = Faults {
            texts: Some(Vec::new()),
            found: false,
        };
        self.check(value, &Path::Root(name), &mut faults);
        faults.texts.unwrap_or_default()
    }

    /// JSON Schema's name for the type that this shape wants, if `value` is of another.
    fn wants_other_type(&self, value: Json<'_>) -> Option<&'static str> {
        let (fits, name) = match self {
            Self::Bool => (value.as_bool().is_some(), "boolean"),
            Self::Integer(..) => (value.as_i64().is_some(), "integer"),
            Self::Number(..) => (value.as_f64().is_some(), "number"),
            Self::Text(_) | Self::Name(_) | Self::Like(..) => (value.is_string(), "string"),
            Self::List(..) => (value.is_array(), "array"),
            Self::Map(..) | Self::Closed(..) | Self::Open(..) => (value.is_object(), "object"),
            _ => return None,
        };
        (!fits).then_some(name)
    }

    fn check(&self, value: Json<'_>, path: &Path<'_>, faults: &mut Faults) {
        if let Some(wanted) = self.wants_other_type(value) {
            let found = type_name(value);
            return faults.add(path, format_args!("expected {wanted}, got {found}"));
        }
        match *self {
            Self::Any | Self::Bool => {}
            Self::Exactly(only) => {
                if value.as_bool() != Some(only) && value.as_f64() != Some(only.into()) {
                    faults.add(
                        path,
                        if only {
                            "must be True"
                        } else {
                            "must be False"
                        },
                    );
                }
            }
            Self::Integer(least, most) => check_range(value.as_i64(), least, most, path, faults),
            Self::Number(least, most) => check_range(value.as_f64(), least, most, path, faults),
            Self::Name(_) if value.as_bytes() == b"\"\"" => faults.add(path, "shorter than 1"),
            Self::Text(most) | Self::Name(most) => {
                // No string has more code points than its spelling has bytes.
                let is_long = |text: &str| text.chars().count() > most;
                if value.as_bytes().len() > most && value.as_str().is_some_and(|own| is_long(&own))
                {
                    faults.add(path, format_args!("longer than {most}"));
                }
            }
            Self::OneOf(names) => check_choice(value, names, path, faults),
            Self::Like(pattern, test) => {
                if !value.as_str().is_some_and(|text| test(&text)) {
                    faults.add(path, format_args!("does not match {pattern}"));
                }
            }
            Self::Such(wanted, test) => {
                if !test(value) {
                    faults.add(path, format_args!("must be {wanted}"));
                }
            }
            Self::OrNull(_) if value.is_null() => {}
            Self::OrNull(shape) => match shape.wants_other_type(value) {
                Some(wanted) => {
                    let found = type_name(value);
                    faults.add(path, format_args!("expected {wanted}/null, got {found}"));
                }
                None => shape.check(value, path, faults),
            },
            Self::Either(shapes) => {
                let matched = shapes.iter().filter(|shape| shape.fits(value)).count();
                if matched != 1 {
                    let fault = "must match exactly one alternative";
                    faults.add(path, format_args!("{fault} (matched {matched})"));
                }
            }
            Self::List(least, most, shape) => {
                let count = value.items().count();
                if count > most {
                    faults.add(path, format_args!("more than {most} items"));
                } else if count < least {
                    faults.add(path, format_args!("fewer than {least} items"));
                }
                for (index, item) in value.items().enumerate() {
                    shape.check(item, &Path::Item(path, index), faults);
                }
            }
            Self::Map(keys, values) => {
                for (key, member) in value.members() {
                    let name = key.as_str().unwrap_or_default();
                    values.check(member, &Path::Member(path, &name), faults);
                    keys.check(key, &Path::Member(path, &name), faults);
                }
            }
            Self::Closed(required, optional) | Self::Open(required, optional) => {
                let is_open = matches!(self, Self::Open(..));
                check_object(value, required, optional, is_open, path, faults);
            }
        }
    }
}

fn type_name(value: Json<'_>) -> &'static str {
    match value.as_bytes() {
        [b'{', ..] => "dict",
        [b'[', ..] => "list",
        [b'"', ..] => "str",
        [b't' | b'f', ..] => "bool",
        [b'n', ..] | [] => "NoneType",
        _ if value.as_i64().is_some() => "int",
        _ => "float",
    }
}

fn check_range<T>(number: Option<T>, least: T, most: T, path: &Path<'_>, faults: &mut Faults)
where
    T: PartialOrd + fmt::Display,
{
    match number {
        Some(number) if number < least => faults.add(path, format_args!("below {least}")),
        Some(number) if number > most => faults.add(path, format_args!("above {most}")),
        _ => {}
    }
}

fn check_choice(value: Json<'_>, names: &str, path: &Path<'_>, faults: &mut Faults) {
    let names = names.split_ascii_whitespace();
    let is_listed = |text: &str| names.clone().any(|name| name == text);
    if !value.as_str().is_some_and(|text| is_listed(&text)) {
        let quote = if value.is_string() { "'" } else { "" };
        let listed = names.collect::<Vec<_>>().join("', '");
        let fault = format_args!("{quote}{value:.200}{quote} not in ['{listed}']");
        faults.add(path, fault);
    }
}

fn check_object(
    value: Json<'_>,
    required: Members,
    optional: Members,
    is_open: bool,
    path: &Path<'_>,
    faults: &mut Faults,
) {
    // Naming what is missing takes a walk for each member, so it is done only for the texts.
    if faults.texts.is_some() {
        for (name, _) in required
            .iter()
            .filter(|(name, _)| !value.get(name).exists())
        {
            faults.add(path, format_args!("missing required '{name}'"));
        }
    }
    let mut required_found = 0;
    for (key, member) in value.members() {
        let key = key.as_str().unwrap_or_default();
        let mut known = required.iter().chain(optional).enumerate();
        match known.find(|(_, (name, _))| *name == key) {
            Some((index, (_, shape))) => {
                required_found += usize::from(index < required.len());
                shape.check(member, &Path::Member(path, &key), faults);
            }
            None if is_open => {}
            None => faults.add(path, format_args!("unexpected field '{key:.64}'")),
        }
    }
    // Strict JSON has no key twice, so counting them is enough.
    faults.found |= required_found < required.len();
}

/// One to `most` ASCII letters, digits and bytes of `punctuation`.
pub fn is_word(text: &str, punctuation: &[u8], most: usize) -> bool {
    (1..=most).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

/// `[a-z0-9_.-]{1,64}`
pub fn is_lower_name(text: &str) -> bool {
    is_word(text, b"_.-", 64) && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// Whether `text` is `template` with a digit for each `0`.
pub fn is_like(text: &str, template: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| {
        if wanted == b'0' {
            byte.is_ascii_digit()
        } else {
            byte == wanted
        }
    };
    text.len() == template.len() && text.bytes().zip(template.bytes()).all(fits)
}
