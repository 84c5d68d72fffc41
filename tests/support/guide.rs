//! The manual's pages, for the tests that run what they show.

use std::path::Path;
use std::process::Command;

/// With continued lines joined.
pub fn read(page: &str) -> String {
    std::fs::read_to_string(super::repository(page))
        .unwrap()
        .replace("\\\n", "")
}

/// The content of each `sh` block.
pub fn scripts(page: &str) -> Vec<&str> {
    page.split("```sh\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect()
}

/// The first `sh` block of the page at `path` that holds `text`.
#[track_caller]
pub fn script_with(path: &str, text: &str) -> String {
    let page = read(path);
    let mut scripts = scripts(&page).into_iter();
    scripts
        .find(|script| script.contains(text))
        .expect(text)
        .into()
}

/// A shell in `dir` that has the binary under test on its path, and stops at the first failure.
pub fn shell(script: &str, dir: &Path) -> Command {
    let binaries = Path::new(super::program()).parent().unwrap().display();
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-euc", script])
        .current_dir(dir)
        .env_clear()
        .env("PATH", format!("{binaries}:/usr/bin:/bin"));
    shell
}
