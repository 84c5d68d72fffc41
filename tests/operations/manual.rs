//! `docs/status.md`, `docs/operations.md` and `docs/what-to-do.md`.

use std::fs;

use crate::publishing::expect_same;
use crate::serving::Served;
use crate::support;
use crate::support::monitor::*;

fn manual() -> String {
    ["docs/status.md", "docs/operations.md"]
        .map(support::guide::read)
        .concat()
}

#[test]
fn its_commands_run() {
    let mut watch = Watch::of(&sample_log(), &[]);
    watch.state.set_file_name("monitor");
    watch.poll(0);
    let manual = manual()
        .replace("\"$LOG_URL\"", &watch.log_url)
        .replace("\"$LOG_VKEY\"", &watch.log_key.to_string());
    for command in support::guide::scripts(&manual)
        .into_iter()
        .flat_map(str::lines)
    {
        support::run(support::onlooker(command.split(' ').skip(1)).current_dir(watch.path("")))
            .expect_code(0);
    }
    expect_same(&watch, &*watch.state.with_file_name("www"));
}

#[test]
fn a_fork_survives_a_lost_disk_a_new_key_and_a_mistaken_retirement() {
    let log = sample_log();
    let mut watch = Watch::of(&grown(&log, 2), &[]);
    watch.state.set_file_name("monitor");
    watch.add(&["--publish", &watch.path("www")]);
    let follow = |command: &str| {
        let script = support::guide::script_with("docs/what-to-do.md", command);
        let mut shell = support::guide::shell(&script, watch.path("").as_ref());
        support::run(shell.env("LOG_VKEY", log.vkey().to_string()))
            .expect_code(0)
            .stdout
    };
    watch.poll(0);
    watch.see(&forked(&log, 3), 1);
    assert!(follow("check-fork").starts_with("FORK PROVED"));

    let key = fs::read(watch.state.join("monitor.key")).unwrap();
    fs::remove_dir_all(&watch.state).unwrap();
    fs::create_dir(&watch.state).unwrap();
    fs::write(watch.state.join("monitor.key"), key).unwrap();
    follow("recover");
    watch.see(&grown(&log, 2), 1);

    let old = watch.vkey();
    let printed = follow("keys rotate");
    watch.poll(1);
    assert!(watch.vkey() != old && printed.contains(&watch.vkey().to_string()));

    let _monitor = watch.spawn();
    follow("retire");
    watch.wait_until("the retirement", |status| status.statement.end.is_some());
    follow("resume");
    watch.wait_until("the watch", |status| status.statement.end.is_none());
    assert!(follow("check-fork").starts_with("FORK PROVED"));
}

#[test]
fn it_lists_every_metric() {
    let manual = manual();
    let watch = Watch::of(&sample_log(), &[]);
    let metrics = Served::start(&watch).text("/metrics");
    let names = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE onlooker_monitor_"));
    let mut served: Vec<_> = names
        .map(|name| name.replace(" gauge", "").replace(" counter", "_total"))
        .collect();
    let section = manual
        .split("\n## ")
        .find(|section| section.starts_with("Metrics"))
        .unwrap();
    let cells = section.lines().filter_map(|row| row.split('|').nth(1));
    let mut listed: Vec<_> = cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    served.sort();
    listed.sort();
    assert_eq!(served, listed);
}
