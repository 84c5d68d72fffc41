//! Errors without the secret in a value that was mistyped or given to the wrong flag. They end up in a service's log.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Longer than any flag's name, and shorter than most tokens.
const LONGEST_WORD: usize = 24;
const PRIVATE_KEY: &str = "PRIVATE+KEY+";

/// clap quotes what it refuses. Anything but a plain word is named by its place among `arguments` instead.
pub fn unquote(mut error: clap::Error, arguments: &[OsString]) -> clap::Error {
    let quoted = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        _ if error.get(ContextKind::InvalidSubcommand).is_some() => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_. ".contains(letter);
    let value = error
        .get(quoted)
        .map(ContextValue::to_string)
        .unwrap_or_default();
    if value.len() > LONGEST_WORD || !value.chars().all(is_plain) {
        let place = arguments
            .iter()
            .position(|argument| argument.to_string_lossy().ends_with(&value));
        error.insert(
            quoted,
            ContextValue::String(place.map_or("…".into(), |place| format!("<argument {place}>"))),
        );
        error.remove(ContextKind::Suggested);
    }
    error
}

/// An error's whole chain. A URL or a key that was taken for a file's name would be quoted there as a path.
pub fn describe(error: &anyhow::Error) -> String {
    format!("{error:#}")
        .split(' ')
        .map(conceal)
        .collect::<Vec<_>>()
        .join(" ")
}

fn conceal(word: &str) -> String {
    if let Some((before, _)) = word.split_once(PRIVATE_KEY) {
        return format!("{}{PRIVATE_KEY}…", conceal(before));
    }
    let (user, rest) = match word.rsplit_once('@') {
        Some((user, rest)) if user.contains(':') => ("…@", rest),
        _ => ("", word),
    };
    match rest.split_once('?') {
        Some((path, query)) if query.contains('=') => format!("{user}{path}?…"),
        _ => format!("{user}{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory};

    use super::*;
    use crate::Cli;

    const MISTYPED: [&str; 7] = [
        "https://user:hunter2@host.invalid:port/list",
        "htps://host.invalid/services/hunter2",
        "host.invalid/list?token=hunter2",
        "user:pass hunter2@host.invalid",
        "PRIVATE+KEY+name+00000000+hunter2",
        "name+00000000+AAAA@https://hunter2@[host",
        "--hunter2-0123456789abcdef0123456789",
    ];

    /// Each way to hand a value to `command` or to one below it: after a flag, or alone.
    fn places(command: &Command) -> Vec<Vec<String>> {
        let flags = command
            .get_arguments()
            .filter_map(|flag| Some(vec![format!("--{}", flag.get_long()?)]));
        let own = flags
            .chain([Vec::new()])
            .chain(command.get_subcommands().flat_map(places));
        own.map(|rest| [vec![command.get_name().to_owned()], rest].concat())
            .collect()
    }

    #[test]
    fn no_flag_of_any_command_quotes_a_value_that_could_be_a_secret() {
        let mut command = Cli::command();
        for (place, value) in places(&command)
            .iter()
            .flat_map(|place| MISTYPED.map(|value| (place, value)))
        {
            let apart = [&place[..], &[value.into()]].concat();
            let joined = format!("{}=", place.join(" "))
                .split(' ')
                .map(|word| word.replace('=', &format!("={value}")))
                .collect();
            for line in [apart, joined] {
                let arguments: Vec<_> = line.iter().map(OsString::from).collect();
                let Err(error) = command.try_get_matches_from_mut(&arguments) else {
                    continue;
                };
                let shown = unquote(error, &arguments).to_string();
                assert!(!shown.contains("hunter2"), "{line:?}: {shown}");
            }
        }
    }

    #[test]
    fn a_path_loses_only_what_could_be_a_secret() {
        for (text, shown) in [
            (
                "cannot read https:/user:p@ss@host/list: missing",
                "cannot read …@host/list: missing",
            ),
            ("cannot read host/list?token=a", "cannot read host/list?…"),
            (
                "cannot read PRIVATE+KEY+name+00000000+a",
                "cannot read PRIVATE+KEY+…",
            ),
            (
                "a.toml:3: did you mean `every`? ops@example.org",
                "a.toml:3: did you mean `every`? ops@example.org",
            ),
        ] {
            assert_eq!(describe(&anyhow::anyhow!(text)), shown);
        }
    }
}
