//! `docs/status.md` and `docs/operations.md`.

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
