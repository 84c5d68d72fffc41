use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{onlooker, repository, run};

fn pages() -> Vec<PathBuf> {
    ["", "docs"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(repository(folder)).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .collect()
}

/// The anchor of each heading, as GitHub spells it.
fn anchors(page: &Path) -> Vec<String> {
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
    fs::read_to_string(page)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|heading| heading.to_lowercase().replace(is_dropped, ""))
        .map(|words| words.trim().replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1);
        let links = links.map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let is_there =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
            assert!(is_there, "{}: {link}", page.display());
        }
    }
}

#[test]
fn completions_and_manual_pages_cover_the_subcommands() {
    for shell in ["bash", "zsh", "Fish"] {
        assert!(
            run(&mut onlooker(["completions", shell]))
                .expect_code(0)
                .stdout
                .contains("completions")
        );
    }
    assert!(
        run(&mut onlooker(["man"]))
            .expect_code(0)
            .stdout
            .contains(".TH onlooker 1")
    );
    let dir = tempfile::tempdir().unwrap();
    run(onlooker(["man", "--out"]).arg(dir.path().join("man1"))).expect_code(0);
    assert!(dir.path().join("man1/onlooker-completions.1").exists());
}

#[test]
fn the_monitors_short_help_has_the_common_flags_and_an_example() {
    let [short, long] = ["-h", "--help"].map(|flag| run(&mut onlooker(["monitor", flag])).stdout);
    let flags = |help: &str| {
        help.lines()
            .filter(|line| line.starts_with("      --"))
            .count()
    };
    assert_eq!(flags(&short), 10, "{short}");
    assert!(flags(&long) > 50, "{long}");
    assert_eq!(
        short.matches("\n  onlooker monitor --log ").count(),
        1,
        "{short}"
    );
}

#[test]
fn an_error_is_one_escaped_line_and_exit_2() {
    let failed = run(&mut onlooker(["man", "--out", "/dev/null/\x1b[2J\nforged"]))
        .expect_error(r"\u{1b}[2J\nforged");
    assert_eq!(failed.stderr.lines().count(), 1);
}

#[test]
fn a_secret_in_a_mistyped_value_is_not_quoted() {
    let dir = tempfile::tempdir().unwrap();
    for (flag, value, cause) in [
        ("--log", "PRIVATE+KEY+name+00000000+secret", "a private key"),
        (
            "--logs",
            "https://user:secret@127.0.0.1:port/list",
            "'<argument 9>' for '--logs <FILE|URL>': not a URL",
        ),
        (
            "--logs",
            "user:secret@127.0.0.1/list",
            "cannot read …@127.0.0.1/list",
        ),
        ("--logs-refresh", "soon", "'soon'"),
    ] {
        let mut witness = onlooker([
            "witness",
            "--state",
            "state",
            "--name",
            "w",
            "--listen",
            "127.0.0.1:0",
        ]);
        let stderr = run(witness.args([flag, value]).current_dir(&dir))
            .expect_error(cause)
            .stderr;
        assert!(!stderr.contains("secret"), "{stderr}");
    }
}
