use std::time::Duration;

use super::*;

const KEY: &str = "log.example.org/2027+7409c172+AVVf0wa+6aIq4D2SiNKNAEkuZA8xq7j6scgAsHB0gtDG";

/// `rest` starts on line 5.
fn with_monitor(rest: &str) -> String {
    format!("state = 'base'\n[monitor.a]\nlog = 'http://log.invalid'\nlog-key = '{KEY}'\n{rest}")
}

fn monitor(role: &Role) -> &onlooker_monitor::Options {
    let RoleOptions::Monitor(options) = &role.options else {
        panic!("not a monitor")
    };
    options
}

#[test]
fn a_table_spells_the_same_options_as_the_flags() {
    let file =
        with_monitor("every = 90\nleaf-window = '2h'\nwithout-records = true\nfeed = ['x', '-y']");
    let flags = format!(
        "--state base/monitor/a --log http://log.invalid --log-key {KEY} --every 90 --leaf-window 2h --without-records \
         --feed x --feed=-y"
    );
    let command =
        <onlooker_monitor::Options as clap::Args>::augment_args(clap::Command::new("monitor"));
    let matches = command
        .no_binary_name(true)
        .get_matches_from(flags.split(' '));
    let expected: onlooker_monitor::Options =
        clap::FromArgMatches::from_arg_matches(&matches).unwrap();
    assert_eq!(monitor(&Config::parse(&file).unwrap().roles[0]), &expected);
}

#[test]
fn a_monitor_overrides_the_defaults_which_override_the_node() {
    let rest = "every = 0.5\nwithout-records = false\nfeed = []\nalert-command = 'own'
        [monitor.b]\nlog = 'b'\nstate = 'elsewhere'
        [monitor-defaults]\nevery = '5m'\nwithout-records = true\nfeed = 'x'";
    let config = Config::parse(&format!("alert-command = 'node'\n{}", with_monitor(rest))).unwrap();
    let seen = |index: usize| {
        let options = monitor(&config.roles[index]).clone();
        (
            options.every,
            options.watched.log.without_records,
            options.watched.log.feed.len(),
            options.alerts.alert_command.unwrap(),
            options.state,
        )
    };
    assert_eq!(
        seen(0),
        (
            Duration::from_millis(500),
            false,
            0,
            "own".into(),
            "base/monitor/a".into()
        )
    );
    assert_eq!(
        seen(1),
        (
            Duration::from_secs(300),
            true,
            1,
            "node".into(),
            "elsewhere".into()
        )
    );
}

#[test]
fn a_default_that_a_kind_has_no_use_for_is_skipped_for_that_table() {
    let rest = "[monitor.b]\nkind = 'tlog-tiles'\nlog = 'b'\n[monitor-defaults]\nstart-at = 7\nleaf-window = '2h'";
    let config = Config::parse(&with_monitor(rest)).unwrap();
    let [tracekit, tiles] = [0, 1].map(|index| &monitor(&config.roles[index]).watched);
    assert!(tracekit.log.start_at.is_none() && tiles.log.start_at.is_some());
    assert!(tracekit.ignored_flags().is_empty() && tiles.ignored_flags().is_empty());
    let own = Config::parse(&with_monitor("leaf-window = '2h'")).unwrap();
    assert!(own.roles[0].is_same_as(&config.roles[0]));
}

#[test]
fn order_case_and_spacing_change_nothing() {
    let typed = format!(
        "STATE='base'\r\n\r\n[ Monitor.a ]\r\n  Log_Key = ' {KEY} '\r\nlog='http://log.invalid' # ours\r\n"
    );
    let role = |text: &str| Config::parse(text).unwrap().roles.remove(0);
    assert!(role(&typed).is_same_as(&role(&with_monitor(""))));
    assert!(!role(&typed).is_same_as(&role(&with_monitor("every = 1"))));
}

#[test]
fn each_mistake_is_named_with_its_line_and_no_value() {
    for (rest, expected) in [
        ("evrey = 1", "5: unknown key `evrey`; did you mean `every`?"),
        ("zzz = 'secret'", "5: unknown key `zzz`"),
        (
            "[witnes]",
            "5: unknown key `witnes`; did you mean `witness`?",
        ),
        (
            "every = 'secret'",
            "5: `every`: expected seconds or a duration",
        ),
        ("every = [1]", "5: `every` takes one value, not a list"),
        ("every = true", "5: `every` takes a string or a number"),
        (
            "without-records = 'secret'",
            "5: `without-records` takes true or false",
        ),
        (
            "kind = 'secret'",
            "5: `kind` must be one of tracekit, tlog-tiles",
        ),
        (
            "start-at = 7",
            "5: `start-at` does not apply to a log of kind tracekit",
        ),
        ("trust = ''", "5: `trust` is empty"),
        ("log_key = 'secret'", "5: `log-key` is set twice"),
        ("client-cert = 'secret'", "2: missing `client-key`"),
        (
            "token-file = 'secret'\ntoken-env = 'secret'",
            "6: `token-env` cannot be used with `token-file`",
        ),
        (
            "every\u{a0}= 1",
            "5: invalid unquoted key, expected letters, numbers, `-`, `_` (it has a no-break space",
        ),
        ("alert-webhook = https://secret", "5: "),
        ("[witness]\nlisten = ':1'", "5: missing `name`"),
        ("[monitor.b]", "5: missing `log`"),
        ("[monitor.'../b']", "5: a monitor's name is"),
        ("[monitor.example.org]", "5: a monitor's name is"),
        ("[monitor]\nlog = 'secret'", "6: each log needs a name"),
        (
            "[monitor-defaults]\ntoken-file = 'secret'",
            "6: `token-file` belongs to one log",
        ),
        (
            "[monitor.b]\nlog = 'b'\nstate = './base/monitor/a/'",
            "5: [monitor.b] has the same state folder as [monitor.a]",
        ),
    ] {
        let message = Config::parse(&with_monitor(rest))
            .err()
            .expect(rest)
            .to_string();
        assert!(
            message.starts_with(expected) && !message.contains("secret"),
            "{rest}: {message}"
        );
    }
    for (text, expected) in [
        ("", "1: there is nothing to run"),
        ("\n[[monitor]]", "2: expected a [monitor.NAME] table"),
    ] {
        assert!(
            Config::parse(text)
                .err()
                .unwrap()
                .to_string()
                .starts_with(expected),
            "{text}"
        );
    }
}

#[test]
fn two_listeners_may_share_a_port_only_on_different_addresses() {
    let outcome = |first: &str, second: &str| {
        let witness = format!("[witness]\nname = 'w'\nlisten = ':2'\nmetrics-listen = '{second}'");
        Config::parse(&format!("listen = '{first}'\n{}", with_monitor(&witness)))
            .err()
            .map(|error| error.to_string())
    };
    for (first, second) in [
        ("127.0.0.1:1", "127.0.0.1:1"),
        ("127.0.0.1:1", ":1"),
        ("[::]:1", "127.0.0.1:1"),
    ] {
        assert_eq!(
            outcome(first, second).unwrap(),
            "9: `metrics-listen` wants port 1, which `listen` of the node has"
        );
    }
    for (first, second) in [
        ("127.0.0.1:1", "127.0.0.2:1"),
        (":1", "[::1]:1"),
        (":0", ":0"),
    ] {
        assert_eq!(outcome(first, second), None);
    }
    let monitors = Config::parse(&with_monitor(
        "listen = ':1'\n[monitor.b]\nlog = 'b'\nlisten = ':1'",
    ));
    assert_eq!(
        monitors.err().unwrap().to_string(),
        "8: `listen` wants port 1, which `listen` of [monitor.a] has"
    );
}
