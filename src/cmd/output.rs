//! Printing for the commands whose exit code is an answer.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use onlooker_host::text::printable;

/// Writes to standard output. A reader that left early, as `head` does, must not change the exit code.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the report"),
    }
}

/// Prints lines that may quote the evidence.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    lines
        .into_iter()
        .try_for_each(|line| print(&format!("{}\n", printable(&line))))
}

/// A path as one word of a command that can be pasted into a shell.
pub fn shell_word(path: &Path) -> String {
    format!(
        "'{}'",
        printable(&path.to_string_lossy()).replace('\'', r"'\''")
    )
}
