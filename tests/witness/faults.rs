//! Disks, clocks and signers that fail under the real binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::support::disk::Disk;
use crate::support::witness::{Log, NAME, Site, metric};
use crate::support::{self, Process};

fn system(program: &str, args: &[&str]) -> String {
    support::run(Command::new(program).args(args))
        .expect_code(0)
        .stdout
}

/// Waits for the witness to recover from a refused step from 3 to 4, which it may or may not have stored.
fn expect_recovery(site: &Site, witness: &mut Process, log: &Log) {
    witness.wait_until("recovery", || site.get(log, "checkpoint").status == 200);
    let held = site.held(log);
    assert!([3, 4].contains(&held), "{held}");
    assert_eq!(site.add(&log.fork(0, 1), held, 9).status, 422);
    site.cosign(log, held, 9);
}

/// Traces `calls` in every thread of a running process.
fn strace(process: &Process, calls: &str, more: &[&str]) -> Process {
    let target = [
        "-f",
        "-p",
        &process.id().to_string(),
        "-e",
        &format!("trace={calls}"),
    ];
    let mut strace = Process::spawn(Command::new("strace").args(target).args(more));
    strace.wait_for_stderr("attached");
    strace
}

#[test]
#[ignore = "needs strace"]
fn nothing_is_cosigned_while_writes_or_syncs_fail() {
    for (calls, error) in [
        ("fsync,fdatasync", "EIO"),
        ("pwrite64", "EROFS"),
        ("pwrite64", "ENOSPC"),
    ] {
        let site = Site::sqlite();
        let log = Log::new("a.example");
        let ops = support::free_address();
        let mut witness = site.start_with(&[&log], &["--metrics-listen", &ops.to_string()]);
        site.cosign(&log, 0, 3);
        let fault = strace(
            &witness,
            calls,
            &["-e", &format!("inject={calls}:error={error}")],
        );
        assert_eq!(site.add(&log, 3, 4).status, 503, "{error}");
        // Long enough for the witness to try the store again, and fail.
        let failures = || fault.stderr().matches("INJECTED").count();
        let before = failures();
        witness.wait_until("another try", || {
            assert_eq!(
                [
                    site.add(&log, 3, 3).status,
                    site.get(&log, "checkpoint").status
                ],
                [503, 503]
            );
            failures() > before + 3
        });
        assert_eq!(
            [
                support::get(ops, "/readyz").status,
                support::get(ops, "/healthz").status
            ],
            [503, 200]
        );
        assert!(metric(ops, "store_errors_total") >= 3.0);
        fault.terminate();
        expect_recovery(&site, &mut witness, &log);
        drop(witness);
        let _witness = site.start(&[]);
        assert_eq!(site.held(&log), 9);
    }
}

/// `kill -9` keeps the page cache, so only the order of system calls shows this.
#[test]
#[ignore = "needs strace"]
fn a_cosignature_leaves_after_its_fsync_and_a_replay_costs_none() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let witness = site.start_with(&[&log], &[]);
    let trace = strace(&witness, "fsync,fdatasync,writev,sendto", &[]);
    for size in 1..=10 {
        site.cosign(&log, size - 1, size);
        site.cosign(&log, size, size);
        assert_eq!(site.add(&log, 0, size).status, 409);
    }
    let trace = trace.terminate().stderr;
    let event = |line: &str| match () {
        () if line.contains("sync") && line.ends_with("= 0") => Some("synced "),
        () if line.contains(" 200 OK") => Some("200 "),
        () => line.contains(" 409 ").then_some("409 "),
    };
    let events: String = trace.lines().filter_map(event).collect();
    // The first commit to a new WAL syncs its header too.
    assert_eq!(
        events.trim_start_matches("synced "),
        "synced 200 200 409 "
            .repeat(10)
            .trim_start_matches("synced ")
    );
    assert!(events.starts_with("synced "));
}

#[test]
#[ignore = "needs root, to mount a tmpfs"]
fn a_full_disk_is_an_outage_and_a_read_only_one_is_refused() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let disk = Disk::tiny(&site.state);
    let mut witness = site.start_with(&[&log], &[]);
    site.cosign(&log, 0, 3);
    let filler = site.state.join("filler");
    fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
    assert_eq!(
        [site.add(&log, 3, 4).status, site.add(&log, 3, 3).status],
        [503, 503]
    );
    witness.wait_for_stderr("disk is full");
    fs::remove_file(filler).unwrap();
    expect_recovery(&site, &mut witness, &log);
    drop(witness);

    disk.remount("ro");
    support::run(&mut site.server(&[])).expect_error("witness.db");
    disk.remount("rw");
    let _witness = site.start(&[]);
    assert_eq!(site.held(&log), 9);
}

#[test]
#[ignore = "needs libfaketime and PostgreSQL"]
fn a_logs_times_never_go_back_from_one_replica_to_another() {
    let server = support::postgres::Postgres::start();
    let [log, other] = ["a.example", "b.example"].map(Log::new);
    let sites = [Site::postgresql(&server), Site::postgresql(&server)];
    sites.iter().for_each(|site| site.set_clock(0));
    let _first = sites[0].start_on_a_false_clock(&[&log, &other], &[]);
    system(
        "cp",
        &[
            "-a",
            sites[0].state.to_str().unwrap(),
            sites[1].state.to_str().unwrap(),
        ],
    );
    let _second = sites[1].start_on_a_false_clock(&[&log], &[]);

    let mut rng = fastrand::Rng::with_seed(1);
    let mut offset = 0;
    let mut size = 0;
    let mut times = Vec::new();
    for _ in 0..200 {
        offset += rng
            .choice([0, 0, 0, 7, 7, 25, 25, 100, -3, -20, -100])
            .unwrap();
        for site in &sites {
            site.set_clock(offset);
            // A replica knows of a step only if it has read the clock before it.
            site.cosign(&other, 0, 0);
        }
        let old = size;
        size += u64::from(rng.u8(..4) == 0);
        times.push(sites[rng.usize(..2)].cosign(&log, old, size));
    }
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
#[ignore = "needs libfaketime"]
fn a_logs_times_never_go_back_with_the_clock() {
    let site = Site::sqlite();
    let log = Log {
        qpd: 86_400,
        ..Log::new("a.example")
    };
    let other = Log::new("b.example");
    let set_clock = |seconds| site.set_clock(seconds);
    let start = || site.start_on_a_false_clock(&[&log, &other], &[]);
    set_clock(0);
    let witness = start();
    let mut times = vec![site.cosign(&log, 0, 1)];
    set_clock(30);
    times.push(site.cosign(&log, 1, 1));
    drop(witness);

    set_clock(0);
    let witness = start();
    for (offset, old, size) in [
        (0, 1, 1),
        (-3600, 1, 1),
        (-3600, 1, 2),
        (86_400, 2, 3),
        (86_430, 3, 3),
    ] {
        set_clock(offset);
        times.push(site.cosign(&log, old, size));
    }
    drop(witness);

    set_clock(0);
    let witness = start();
    times.extend([
        site.cosign(&log, 3, 3),
        site.cosign(&log, 3, 4),
        site.cosign(&log, 4, 5),
    ]);
    assert!(
        times.is_sorted() && times[1] >= times[0] + 30 && times[5] >= times[0] + 86_400,
        "{times:?}"
    );
    assert!(site.cosign(&other, 0, 1) < times[0] + 3600);
    drop(witness);

    let _witness = start();
    assert_eq!(
        Some(&site.cosign(&log, 5, 5)),
        times.last(),
        "a restart moved the time further ahead"
    );

    assert_eq!(
        site.admin(&["logs", "reset-times"]).expect_code(0).stdout,
        "reset the times of 1 logs\n"
    );
    assert!(site.cosign(&log, 5, 5).max(site.cosign(&log, 5, 6)) < times[0] + 3600);
}

#[test]
#[ignore = "needs ssh-agent"]
fn a_signer_that_hangs_is_an_outage_of_signing_alone() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let socket = site.path("agent");
    let key = site.path("key");
    let mut agent = Process::spawn(Command::new("ssh-agent").args(["-D", "-a", &socket]));
    agent.wait_until("its socket", || Path::new(&socket).exists());
    system("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", &key]);
    support::run(
        Command::new("ssh-add")
            .arg(&key)
            .env("SSH_AUTH_SOCK", &socket),
    )
    .expect_code(0);
    let key = format!(
        "ssh-agent:{}",
        system("ssh-keygen", &["-l", "-f", &key])
            .split(' ')
            .nth(1)
            .unwrap()
    );
    let flags = [
        "--key",
        &key,
        "--ssh-agent",
        &socket,
        "--sign-timeout",
        "3s",
    ];
    site.admin(&[&["init", "--name", NAME], &flags[..]].concat())
        .expect_code(0);
    let mut witness = site.start_with(&[&log], &flags);
    site.cosign(&log, 0, 3);

    agent.signal(Signal::STOP);
    let refused = site.add(&log, 3, 4);
    assert_eq!(
        (
            refused.status,
            refused.header("retry-after"),
            site.held(&log)
        ),
        (503, Some("1"), 3)
    );
    agent.signal(Signal::CONT);
    witness.wait_until("the signer", || site.add(&log, 3, 3).status == 200);
    expect_recovery(&site, &mut witness, &log);
}
