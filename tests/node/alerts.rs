//! `onlooker test-alert`, and alert settings that come from the environment.

use std::fs;

use crate::log::Log;
use crate::support::server::{Answer, Host};
use crate::support::{onlooker, run};

const VARIABLES: [&str; 3] = [
    "ONLOOKER_ALERT_WEBHOOK",
    "ONLOOKER_DATABASE",
    "SSH_AUTH_SOCK",
];

#[test]
fn a_test_alert_goes_once_through_each_channel_of_each_role() {
    let dir = tempfile::tempdir().unwrap();
    let hooks = Host::new();
    hooks.answer(|path| Answer::status(if path == "gone" { 404 } else { 200 }));
    let url = &hooks.url;
    let vkey = Log::new("log", 1).vkey();
    let config = format!(
        "state = 'state'\nalert-webhook = '{url}/shared'\n\
         [witness]\nname = 'example.com/w'\nlisten = '127.0.0.1:0'\nalert-command = 'cat >> taken'\n\
         heartbeat-url = '{url}/heartbeat'\n\
         [monitor.a]\nlog = '{url}/log'\nlog-key = '{vkey}'\nalert-webhook = '{url}/gone'\n"
    );
    let path = dir.path().join("node.toml");
    fs::write(&path, config).unwrap();
    let printed = run(onlooker(["test-alert", "--config"]).arg(&path)).expect_code(1);
    assert_eq!(
        printed.stdout,
        "the node: the alert webhook took the alert\n\
         [witness]: the alert command took the alert\n\
         [monitor.a]: the alert webhook failed: the server answered 404 Not Found\n"
    );
    let paths: Vec<_> = hooks
        .take_requests()
        .into_iter()
        .map(|request| request.path)
        .collect();
    assert_eq!(paths, ["shared", "gone"]);
    let taken = fs::read_to_string(dir.path().join("taken")).unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&taken).unwrap()["kind"],
        "test"
    );
    assert!(!dir.path().join("state").exists());

    run(onlooker(["test-alert"]).env("ONLOOKER_ALERT_WEBHOOK", url)).expect_code(0);
    assert_eq!(hooks.requests().len(), 1);
}

#[test]
fn an_empty_variable_counts_as_unset() {
    for empty in ["", " "] {
        let dir = tempfile::tempdir().unwrap();
        let config = "state = 'state'\n[witness]\nname = 'example.com/w'\nlisten = '127.0.0.1:0'\n";
        fs::write(dir.path().join("onlooker.toml"), config).unwrap();
        let finished = |line: &str| {
            let variables = VARIABLES.map(|name| (name, empty));
            run(onlooker(line.split(' ')).envs(variables).current_dir(&dir))
        };
        finished("check-config").expect_code(0);
        finished("witness init --state w --name example.com/w").expect_code(0);
        finished("witness logs list --state w").expect_code(0);
        finished("test-alert").expect_error("no alert channel");
    }
}
