//! Flags that take their value from the environment.

use clap::Command;
use clap::builder::Resettable;

/// Makes an empty variable count as unset, for every flag of `command` and of the commands below it. Compose, systemd and
/// CI systems pass a variable that nobody set as an empty one.
pub fn ignore_empty(command: Command) -> Command {
    command
        .mut_args(|flag| {
            let value = flag.get_env().and_then(std::env::var_os);
            if value.is_some_and(|value| value.as_encoded_bytes().trim_ascii().is_empty()) {
                flag.env(Resettable::Reset)
            } else {
                flag
            }
        })
        .mut_subcommands(ignore_empty)
}
