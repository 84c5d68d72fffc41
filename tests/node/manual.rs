use crate::support::{onlooker, run};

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
