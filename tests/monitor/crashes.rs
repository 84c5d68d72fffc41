//! Stopping at any point loses no finding and skips no record.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Instant;

use onlooker_evidence::tracekit::sample::{Log, record_key};
use serde_json::json;

use crate::alerts::{alerted, webhook};
use crate::records::write_wrongly;
use crate::support::disk::Disk;
use crate::support::monitor::*;
use crate::support::server::Answer;
use crate::support::{Process, wait_until};

#[test]
fn sigterm_stops_a_catch_up_and_the_next_start_resumes_it() {
    let log = grown(&sample_log(), 800);
    for (flags, code) in [(&["--once"][..], 2), (&[], 0)] {
        let watch = Watch::of(&log, &["--connections", "1"]);
        watch.host.serve_but(&log, |path| {
            path.starts_with("tile/entries/003").then(Answer::silence)
        });
        let monitor = Process::spawn(&mut watch.command(flags));
        // With one connection, that bundle is asked for only once the first two have been applied.
        wait_until("the last bundle", || {
            watch
                .host
                .take_requests()
                .iter()
                .any(|asked| asked.path.starts_with("tile/entries/003"))
        });
        monitor.terminate().expect_code(code);
        assert!(!watch.state.join("report.json").exists());

        watch.see(&log, 0);
        watch.vouches_for(&log.records);
        assert!(
            !watch
                .host
                .requests()
                .iter()
                .any(|request| request.path == "tile/entries/001")
        );
    }
}

fn add_faults(log: &mut Log, random: &mut fastrand::Rng) {
    for _ in 0..4 {
        grow(log, random.u64(2..150));
        match random.u8(..6) {
            0 => write_wrongly(log, "run_seq", json!(random.u32(1000..))),
            1 => write_wrongly(log, "seq", json!(0)),
            2 => _ = log.write(ACME, "run-id-first", "tool.call", json!({})),
            3 => log.add_leaf(GLOBEX, b"wrong"),
            4 => log.rotate_key(record_key(&log.size().to_string()).unwrap()),
            _ => _ = log.gap(),
        }
    }
}

#[test]
fn killing_it_at_random_points_gives_the_findings_of_an_unbroken_run() {
    interrupt(|_| None);
}

#[test]
#[ignore = "needs root, a loop device and xfs_io"]
fn power_cuts_at_random_points_give_the_findings_of_an_unbroken_run() {
    interrupt(|watch| {
        let disk = Disk::ext4(&watch.state);
        watch.state.push("new/folder");
        Some(disk)
    });
}

fn interrupt(mount: impl FnOnce(&mut Watch) -> Option<Disk>) {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut log, mut random) = (sample_log(), fastrand::Rng::with_seed(seed));
    log.register(ACME, RUN);
    (0..20).for_each(|tenant| log.run(&format!("tenant {tenant}"), RUN, 1));
    let [unbroken, mut killed] = [(); 2].map(|()| Watch::of(&log, &[]));
    let (host, disk) = (webhook(&mut killed), mount(&mut killed));
    for round in 0..6 {
        add_faults(&mut log, &mut random);
        killed.host.serve(&log);
        let started = Instant::now();
        unbroken.see(&log, 1);
        // Where a kill falls depends on the machine. The outcome must not.
        let mut lifetimes: Vec<_> = (0..6).map(|_| random.f64().powi(2)).collect();
        lifetimes.sort_by(f64::total_cmp);
        let whole = started.elapsed();
        for share in lifetimes {
            let monitor = Process::spawn(&mut killed.command(&["--once"]));
            sleep(whole.mul_f64(share * 0.7));
            drop(monitor);
            disk.iter()
                .for_each(|disk| disk.cut_power(&killed.state, &mut random));
            if killed.public().join("statement.json").exists() {
                killed.check_published(&killed.statement());
            }
        }
        // What a finished poll has published must all be there after a cut.
        if let Some(disk) = disk.as_ref().filter(|_| round % 2 == 0) {
            killed.poll(1);
            disk.cut_power(&killed.state, &mut random);
            killed.vouches_for(&log.records);
            killed.check_published(&killed.statement());
        }
    }
    killed.poll(1);
    killed.vouches_for(&log.records);
    let [expected, found] = [&unbroken, &killed].map(|watch| {
        let statement = watch.statement();
        let findings = statement
            .findings
            .into_iter()
            .map(|finding| (finding.id, finding.detail, finding.proof));
        (findings.collect::<BTreeSet<_>>(), statement.trees)
    });
    assert_eq!(found, expected);
    assert_eq!(
        alerted(&host, "id")
            .into_iter()
            .collect::<BTreeSet<_>>()
            .len(),
        expected.0.len()
    );
}
