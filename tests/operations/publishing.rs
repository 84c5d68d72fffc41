//! `--publish`: what holds for every destination, run here on a folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use onlooker_evidence::documents::statement::{Standing, Statement};
use onlooker_evidence::tracekit::sample;
use onlooker_host::cross_host_lock::CrossHostLock;
use onlooker_host::files::DirLock;

use crate::serving::Served;
use crate::status::status;
use crate::support::monitor::*;
use crate::support::server::{Answer, Host};
use crate::support::{self, Finished};

pub type Files = BTreeMap<String, Vec<u8>>;

pub trait Destination {
    /// Adds the flags and the environment that publish there.
    fn aim(&self, monitor: &mut Command);
    fn files(&self) -> Files;

    #[track_caller]
    fn poll(&self, watch: &Watch, code: i32) -> Finished {
        let mut command = watch.command(&["--once"]);
        self.aim(&mut command);
        support::run(&mut command).expect_code(code)
    }
}

impl Destination for Path {
    fn aim(&self, monitor: &mut Command) {
        monitor.arg("--publish").arg(self);
    }

    fn files(&self) -> Files {
        let mut files = Files::new();
        visit(self, &mut |path| {
            files.insert(
                path.strip_prefix(self).unwrap().to_str().unwrap().into(),
                fs::read(path).unwrap(),
            );
        });
        files.remove(CrossHostLock::FILE);
        files
    }
}

#[track_caller]
pub fn expect_same(watch: &Watch, destination: &(impl Destination + ?Sized)) {
    let (ours, copy) = (watch.public().files(), destination.files());
    assert_eq!(
        copy.keys().collect::<Vec<_>>(),
        ours.keys().collect::<Vec<_>>()
    );
    assert!(copy == ours, "a file's content differs");
}

fn copy_folder(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    let _ = fs::remove_dir_all(&to);
    for (name, content) in from.as_ref().files() {
        let path = to.as_ref().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// The copy follows a growing log, then keeps a caught fork when the monitor is restored from a backup.
pub fn follows_the_log_and_outlasts_a_restore(destination: &(impl Destination + ?Sized)) {
    let mut log = sample_log();
    let watch = Watch::of(&log, &[]);
    for records in [2, 2, 300] {
        grow(&mut log, records);
        watch.host.serve(&log);
        destination.poll(&watch, 0);
        expect_same(&watch, destination);
    }
    let (honest, backup) = (grown(&log, 2), watch.path("backup"));
    watch.see(&honest, 0);
    copy_folder(&watch.state, &backup);
    watch.host.serve(&forked(&log, 3));
    destination.poll(&watch, 1);
    expect_same(&watch, destination);

    let caught = watch.statement().findings;
    copy_folder(&backup, &watch.state);
    watch.host.serve(&grown(&honest, 2));
    destination.poll(&watch, 1);
    assert_eq!(watch.statement().findings, caught);
    assert_eq!(
        destination.files()["statement.json"],
        watch.public().files()["statement.json"]
    );
}

#[test]
fn a_folder_follows_the_log_and_outlasts_a_restore() {
    follows_the_log_and_outlasts_a_restore(
        &*tempfile::tempdir().unwrap().path().join("made/on/demand"),
    );
}

fn folder_for(watch: &Watch) -> Box<Path> {
    Path::new(&watch.path("copy")).into()
}

#[test]
fn a_tile_is_copied_once_and_a_late_cosignature_still_arrives() {
    let mut log = grown(&sample_log(), 300);
    let watch = Watch::of(&log, &[]);
    let (copy, signer) = (folder_for(&watch), witness("late"));
    copy.poll(&watch, 0);
    let inodes =
        || ["tile/0/000", "tile/0/001.p/54"].map(|name| copy.join(name).metadata().unwrap().ino());
    let first = inodes();
    log.records.cosign(&signer, log.time);
    log.registries
        .get_mut(GLOBEX)
        .unwrap()
        .cosign(&signer, log.time);
    watch.host.serve(&log);
    copy.poll(&watch, 0);
    expect_same(&watch, &*copy);
    assert_eq!(inodes(), first);
}

#[test]
fn a_log_that_is_read_from_the_middle_is_copied_too() {
    let watch = Watch::of_tiles(&plain_log("entry", 600), &["--start-at", "latest"]);
    let copy = folder_for(&watch);
    for size in [600, 601, 800] {
        watch.host.serve(&plain_log("entry", size));
        copy.poll(&watch, 0);
        expect_same(&watch, &*copy);
    }
}

#[test]
fn a_warning_may_end_and_a_conflict_may_be_acknowledged() {
    let mut log = sample_log();
    let watch = Watch::started(&log, &[]);
    let copy = folder_for(&watch);
    let standings = || {
        let statement = Statement::open(
            &fs::read(copy.join("statement.json")).unwrap(),
            &watch.vkey(),
        )
        .unwrap();
        statement
            .findings
            .iter()
            .map(|finding| finding.standing)
            .collect::<Vec<_>>()
    };
    log.rotate_key(sample::record_key("unannounced").unwrap());
    watch.host.withhold(&log, "tile/entries/", 404);
    copy.poll(&watch, 2);
    assert_eq!(standings(), [Standing::Warning]);
    watch.host.serve(&log);
    copy.poll(&watch, 1);
    assert_eq!(standings(), [Standing::Conflict; 2]);

    let mut running = watch.command(&[]);
    copy.aim(&mut running);
    let _running = support::Process::spawn(&mut running);
    watch
        .statement()
        .findings
        .iter()
        .for_each(|finding| watch.acknowledge(finding));
    support::wait_until("the copy", || standings() == [Standing::Acknowledged; 2]);
}

#[test]
fn a_restored_monitor_follows_the_history_that_it_published() {
    let log = sample_log();
    let honest = grown(&log, 4);
    let later = grown(&honest, 2);
    for (shown, code) in [
        (&log, 2),
        (&forked(&log, 4), 1),
        (&forked(&log, 5), 1),
        (&later, 0),
    ] {
        let watch = Watch::started(&log, &[]);
        let (copy, backup) = (folder_for(&watch), watch.path("backup"));
        copy_folder(&watch.state, &backup);
        watch.host.serve(&honest);
        copy.poll(&watch, 0);
        copy_folder(&backup, &watch.state);
        watch.host.serve(shown);
        copy.poll(&watch, code);

        watch.host.serve(&later);
        copy.poll(&watch, code % 2);
        watch.vouches_for(&later.records);
        assert_eq!(
            copy.files()["report.json"],
            watch.public().files()["report.json"]
        );
    }
}

#[test]
fn a_folder_that_is_not_this_monitors_to_write_is_refused() {
    let (first, second) = (Watch::of(&sample_log(), &[]), Watch::of(&sample_log(), &[]));
    let copy = folder_for(&first);
    copy.poll(&first, 0);
    copy.poll(&second, 2).expect_error("is not this monitor's");
    expect_same(&first, &*copy);

    std::os::unix::fs::symlink(&first.state, first.path("link")).unwrap();
    for (folder, cause) in [
        ("state/public", "inside the state"),
        ("link/more", "inside the state"),
        ("copy/..", "must stay private"),
    ] {
        first.refuses_to_start(&["--publish", &first.path(folder)], cause);
    }
}

#[test]
fn a_failure_is_retried_shown_and_alerted_once_and_so_is_its_end() {
    let (mut watch, webhook) = (Watch::of(&sample_log(), &[]), Host::new());
    webhook.answer(|_| Answer::body(""));
    let copy = folder_for(&watch);
    watch.add(&[
        "--publish",
        copy.to_str().unwrap(),
        "--alert-webhook",
        &webhook.url,
    ]);
    let (rival, served) = (DirLock::acquire(&copy).unwrap(), Served::start(&watch));
    support::wait_until("the alert", || {
        !webhook.requests().is_empty() && served.metric("publish_failing") == 1
    });
    let page = served.page_when("clean");
    assert!(
        page.contains("has not been kept up") && !page.contains(&watch.path("")),
        "{page}"
    );
    assert!(
        status(&watch, &[])
            .stdout
            .contains("in use by another process")
    );

    drop(rival);
    support::wait_until("the recovery", || {
        webhook.requests().len() > 1 && served.metric("publish_failing") == 0
    });
    let alerts: Vec<serde_json::Value> = webhook
        .requests()
        .iter()
        .map(|sent| serde_json::from_str(&sent.body).unwrap())
        .collect();
    assert_eq!(
        alerts
            .iter()
            .map(|sent| &sent["alert"]["severity"])
            .collect::<Vec<_>>(),
        ["warning", "info"]
    );
    assert!(copy.join("report.json").exists());
}
