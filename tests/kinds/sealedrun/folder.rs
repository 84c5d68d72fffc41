//! The monitor on a folder of bundles.

use std::fs;

use onlooker_monitor::status::Status;
use serde_json::json;
use tempfile::TempDir;

use super::sign::{Agent, Run};
use super::{verify, verify_against, watch};
use crate::support::Process;
use crate::watch::Watch;

pub struct Folder {
    dir: TempDir,
    pub watch: Watch,
}

impl Folder {
    pub fn new(principal: &str) -> Self {
        let dir = TempDir::new().unwrap();
        Self {
            watch: watch(dir.path().to_str().unwrap(), principal),
            dir,
        }
    }

    pub fn add(&self, name: &str, bundle: impl AsRef<[u8]>) -> &Self {
        fs::write(self.dir.path().join(name), bundle).unwrap();
        self
    }
}

#[test]
fn the_parts_of_a_run_may_come_in_any_order_but_must_join() {
    let agent = Agent::new();
    let first = Run::start(&agent).steps(1);
    let (second, folder) = (first.clone().steps(2), Folder::new(&agent.principal.id()));
    let third = second.clone().steps(1).end();
    folder
        .add("c.ZIP", first.bundle())
        .add("notes.txt", "")
        .add("._c.zip", "")
        .watch
        .expect(0, &[]);
    folder
        .add("a.zip", third.export_from(4).zip())
        .watch
        .expect(0, &["unusable_bundle"]);
    assert_eq!(folder.watch.report().details["runs"][&first.id]["seq"], 1);
    folder
        .add("b.zip", second.export_from(2).zip())
        .watch
        .expect(0, &[]);

    fs::remove_file(folder.dir.path().join("a.zip")).unwrap();
    folder.watch.expect(0, &[]);
    assert_eq!(
        folder.watch.report().details["runs"][&first.id]["complete"],
        true
    );
}

#[test]
fn a_long_run_is_held_up_to_its_first_bad_record() {
    let agent = Agent::new();
    let (mut run, folder) = (
        Run::start(&agent).steps(511),
        Folder::new(&agent.principal.id()),
    );
    verify(
        &run.bundle(),
        &json!({ "principals": [agent.principal.id()] }),
        &[],
    )
    .expect(0, "TO SEQ 511");
    run.records[256]["outcome"] = "blocked".into();
    assert_eq!(
        folder
            .add("run.zip", run.bundle())
            .watch
            .expect(1, &["hash"])[0]
            .evidence["seq"],
        256
    );
    assert_eq!(folder.watch.report().details["runs"][&run.id]["seq"], 255);
}

#[test]
fn a_part_that_does_not_join_its_neighbour_is_a_fork() {
    let agent = Agent::new();
    let backup = Run::start(&agent);
    let (head, tail) = (
        backup.clone().steps(1).bundle(),
        backup.steps(3).export_from(2).zip(),
    );
    for (first, second) in [(&head, &tail), (&tail, &head)] {
        Folder::new(&agent.principal.id())
            .add("1.zip", first)
            .add("2.zip", second)
            .watch
            .expect(1, &["fork"]);
    }
}

#[test]
fn a_shorter_bundle_is_a_conflict_only_if_it_was_exported_later() {
    let agent = Agent::new();
    let short = Run::start(&agent).steps(1);
    let long = short.clone().minutes_later(1).steps(1).bundle();
    let (older, later) = (short.bundle(), short.minutes_later(2).bundle());
    for (first, second) in [("1.zip", "2.zip"), ("2.zip", "1.zip")] {
        Folder::new(&agent.principal.id())
            .add(first, &long)
            .add(second, &older)
            .watch
            .expect(0, &[]);
        Folder::new(&agent.principal.id())
            .add(first, &long)
            .add(second, &later)
            .watch
            .expect(1, &["truncated"]);
    }
}

#[test]
fn a_file_that_is_still_arriving_is_a_warning_that_does_not_name_it() {
    let agent = Agent::new();
    let (bundle, mut folder) = (
        Run::start(&agent).bundle(),
        Folder::new(&agent.principal.id()),
    );
    let warning = folder
        .add("layoffs.zip", &bundle[..100])
        .watch
        .expect(0, &["unusable_bundle"]);
    assert!(!json!(warning).to_string().contains("layoffs"));
    folder.add("layoffs.zip", &bundle).watch.expect(0, &[]);

    folder.watch = folder.watch.with("--availability-window", "0");
    folder
        .add("junk.zip", "junk")
        .watch
        .expect(0, &["unusable_bundle"]);
    folder.watch.expect(1, &["unusable_bundle"]);
}

#[test]
fn a_bundle_of_another_principal_or_with_a_forged_manifest_is_a_conflict() {
    let (agent, other) = (Agent::new(), Agent::new());
    let mut forged = Run::start(&agent).export_from(0);
    forged.agent = other.clone();
    let folder = Folder::new(&agent.principal.id());
    folder
        .add("1.zip", Run::start(&other).bundle())
        .add("2.zip", forged.zip());
    folder.watch.expect(1, &["manifest", "other_principal"]);
    assert_eq!(folder.watch.report().details["runs"], json!({}));
}

#[test]
fn many_runs_are_published_in_little_memory_and_verify_reads_them() {
    let agent = Agent::new();
    let (bundle, folder) = (
        Run::start(&agent).bundle(),
        Folder::new(&agent.principal.id()),
    );
    let watch = &folder.add("run.zip", &bundle).watch;
    watch.expect(0, &[]);
    // Signing as many would take minutes.
    let copies = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT 50000)
        INSERT INTO runs (run_id, first_seq, last_seq, last_hash, complete, last_ms, seen_at)
        SELECT format('%08x-0000-4000-8000-000000000000', i), 0, 0, last_hash, 0, last_ms, seen_at FROM n, runs";
    rusqlite::Connection::open(watch.state().join("monitor.db"))
        .unwrap()
        .execute(copies, [])
        .unwrap();
    let mut monitor = Process::spawn(&mut watch.command());
    monitor.wait_until("a poll", || {
        Status::read(&watch.state()).unwrap().polls.finished > 1
    });
    assert!(monitor.peak_mib() <= 96, "{} MiB", monitor.peak_mib());
    verify_against(watch, "", &bundle, json!({})).expect(0, "+monitored");
}
