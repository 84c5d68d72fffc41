//! One table of the file, read as the flags that it spells. The options' clap definition decides which keys exist and
//! what they take, so no option is declared twice.

use std::marker::PhantomData;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Args, Command};
use toml::Spanned;
use toml::de::{DeString, DeValue};

/// What is wrong, and at which byte of the file. It quotes no value, since one may be a secret.
#[derive(Debug)]
pub struct Mistake {
    pub at: usize,
    pub message: String,
}

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self {
            at,
            message: message.into(),
        }
    }
}

/// A key as the flag is spelt: `Log_Key` is `log-key`.
pub fn spelling(key: &str) -> String {
    key.to_ascii_lowercase().replace('_', "-")
}

/// A key and its values. A switch has one value if it is on and none if it is off.
#[derive(Debug, Clone)]
pub struct Setting {
    pub key: String,
    pub values: Vec<Option<String>>,
    pub at: usize,
}

/// The flags of the options `T`.
pub struct Flags<T> {
    command: Command,
    /// Suggested for a mistyped key, though they are not flags.
    tables: &'static [&'static str],
    options: PhantomData<T>,
}

impl<T: Args> Flags<T> {
    pub fn new(tables: &'static [&'static str]) -> Self {
        let mut command =
            crate::environment::ignore_empty(T::augment_args(Command::new("onlooker")))
                .no_binary_name(true)
                .disable_help_flag(true);
        command.build();
        Self {
            command,
            tables,
            options: PhantomData,
        }
    }

    /// Checks each key's name and shape.
    pub fn read<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>)>,
    ) -> Result<Vec<Setting>, Mistake> {
        let mut settings = Vec::<Setting>::new();
        for (key, value) in entries {
            let at = key.span().start;
            let key = spelling(key.get_ref());
            let flag = self
                .command
                .get_arguments()
                .find(|flag| flag.get_long() == Some(&key));
            let flag = flag.ok_or_else(|| Mistake::new(at, self.unknown(&key)))?;
            if settings.iter().any(|earlier| earlier.key == key) {
                return Err(Mistake::new(at, format!("`{key}` is set twice")));
            }
            let values = values(flag, value.get_ref())
                .map_err(|shape| Mistake::new(at, format!("`{key}` {shape}")))?;
            settings.push(Setting { key, values, at });
        }
        Ok(settings)
    }

    fn unknown(&self, key: &str) -> String {
        let known = self
            .command
            .get_arguments()
            .filter_map(Arg::get_long)
            .chain(self.tables.iter().copied());
        let closest = known
            .map(|name| (strsim::jaro_winkler(name, key), name))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match closest {
            Some((likeness, name)) if likeness > 0.8 => {
                format!("unknown key `{key}`; did you mean `{name}`?")
            }
            _ => format!("unknown key `{key}`"),
        }
    }

    /// Parses `settings` as the command line would. A mistake of no one key is placed at `table`.
    pub fn parse(&mut self, settings: &[Setting], table: usize) -> Result<T, Mistake> {
        let matches = self.command.try_get_matches_from_mut(arguments(settings));
        matches
            .and_then(|matches| T::from_arg_matches(&matches))
            .map_err(|error| {
                let culprits = keys(&error, ContextKind::InvalidArg);
                let setting = settings
                    .iter()
                    .find(|setting| culprits.contains(&setting.key));
                Mistake::new(
                    setting.map_or(table, |setting| setting.at),
                    describe(&error),
                )
            })
    }
}

/// The command line that `settings` spell.
pub fn arguments(settings: &[Setting]) -> impl Iterator<Item = String> {
    settings.iter().flat_map(|Setting { key, values, .. }| {
        values.iter().map(move |value| match value {
            Some(value) => format!("--{key}={value}"),
            None => format!("--{key}"),
        })
    })
}

fn values(flag: &Arg, value: &DeValue) -> Result<Vec<Option<String>>, &'static str> {
    let scalar = |value: &DeValue| match value {
        DeValue::String(text) => Ok(Some(text.trim().to_owned())),
        DeValue::Integer(number) => Ok(Some(number.to_string())),
        DeValue::Float(number) => Ok(Some(number.to_string())),
        _ => Err("takes a string or a number"),
    };
    match (flag.get_action(), value) {
        (ArgAction::SetTrue, DeValue::Boolean(on)) => Ok(on.then_some(None).into_iter().collect()),
        (ArgAction::SetTrue, _) => Err("takes true or false, without quotes"),
        (ArgAction::Append, DeValue::Array(items)) => {
            items.iter().map(|item| scalar(item.get_ref())).collect()
        }
        (_, DeValue::Array(_)) => Err("takes one value, not a list"),
        (_, single) => Ok(vec![scalar(single)?]),
    }
}

/// The keys in part of clap's error, which spells each as `--key <VALUE>`.
fn keys(error: &clap::Error, part: ContextKind) -> Vec<String> {
    let text = error
        .get(part)
        .map(ContextValue::to_string)
        .unwrap_or_default();
    let key = |flag: &str| {
        flag.chars()
            .take_while(|&letter| letter.is_alphanumeric() || letter == '-')
            .collect()
    };
    text.split("--").skip(1).map(key).collect()
}

fn describe(error: &clap::Error) -> String {
    let quoted = |part| format!("`{}`", keys(error, part).join("`, `"));
    let culprit = quoted(ContextKind::InvalidArg);
    let choices = error
        .get(ContextKind::ValidValue)
        .map(ContextValue::to_string)
        .filter(|list| !list.is_empty());
    match (error.kind(), std::error::Error::source(error), choices) {
        (ErrorKind::MissingRequiredArgument, ..) => format!("missing {culprit}"),
        (ErrorKind::ArgumentConflict, ..) => format!(
            "{culprit} cannot be used with {}",
            quoted(ContextKind::PriorArg)
        ),
        (ErrorKind::InvalidValue, _, Some(choices)) => {
            format!("{culprit} must be one of {choices}")
        }
        (ErrorKind::InvalidValue, _, None) => format!("{culprit} is empty"),
        (_, Some(cause), _) => format!("{culprit}: {cause}"),
        (kind, None, _) => format!("{culprit}: {kind}"),
    }
}
