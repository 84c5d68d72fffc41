//! A hostile log gets a clear refusal within the memory cap, and never a clean report.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_tlog::{Checkpoint, Hash};
use serde_json::json;

use crate::alerts::{alerted, webhook};
use crate::support::Process;
use crate::support::monitor::*;
use crate::support::server::{Answer, Host, gzip};

const CAP_MIB: u64 = 96;
const PATHS: [&str; 5] = [
    "checkpoint",
    "tile/0",
    "tile/entries",
    "logs/v0",
    "registry/",
];

struct Attack {
    watch: Watch,
    monitor: Process,
}

impl Attack {
    /// On the sample log, with `answer` for the paths that begin with `prefix`.
    fn on(prefix: &'static str, answer: impl Fn() -> Answer + Send + Sync + 'static) -> Self {
        let log = sample_log();
        let watch = Watch::of(&log, &[]);
        watch
            .host
            .serve_but(&log, move |path| path.starts_with(prefix).then(&answer));
        Self::start(watch)
    }

    fn start(watch: Watch) -> Self {
        Self {
            monitor: Process::spawn(&mut watch.command(&[])),
            watch,
        }
    }

    /// For one of `causes`.
    #[track_caller]
    fn expect_refusal(self, causes: &[&str]) {
        let polls = self
            .watch
            .wait_until("the end of a poll", |status| {
                status.polls.polled_at.is_some()
            })
            .polls;
        assert!(
            causes
                .iter()
                .any(|cause| polls.problems.concat().contains(cause)),
            "{polls:?}"
        );
        assert!(
            self.monitor.peak_mib() <= CAP_MIB,
            "{} MiB for {polls:?}",
            self.monitor.peak_mib()
        );
        assert!(
            !self.watch.state.join("report.json").exists() && self.watch.rules(Conflict).is_empty()
        );
    }
}

fn endless(head: &str, piece: Arc<[u8]>, pause: Duration) -> Answer {
    Answer::streamed(head, move |stream| {
        loop {
            stream.write_all(&piece)?;
            std::thread::sleep(pause);
        }
    })
}

/// Each takes the client's 20 seconds, so they run side by side.
#[test]
fn a_log_that_drips_or_hangs() {
    let drip = || endless("200 OK", [b' '].into(), Duration::from_millis(200));
    let drips = ["checkpoint", "tile/entries", "logs/v0"].map(|path| Attack::on(path, drip));
    Attack::on("tile/0", Answer::silence).expect_refusal(&["no answer within"]);
    drips
        .into_iter()
        .for_each(|attack| attack.expect_refusal(&["slower than"]));
}

#[test]
fn a_log_that_drips_fast_enough_for_the_client_is_given_up_and_everyone_is_told() {
    let log = sample_log();
    let drips = ["checkpoint", "tile/entries", "logs/v0", "registry/"].map(|prefix| {
        let mut watch = Watch::started(&log, &NO_WINDOWS);
        let (report, alerts) = (watch.report(), webhook(&mut watch));
        let drip = || endless("200 OK", [b' '; 1000].into(), Duration::from_millis(50));
        watch.host.serve_but(&grown(&log, 3), move |path| {
            path.starts_with(prefix).then(drip)
        });
        (
            Process::spawn(&mut watch.command(&["--once", "--progress-timeout", "2s"])),
            watch,
            report,
            alerts,
        )
    });
    for (monitor, watch, report, alerts) in drips {
        monitor.wait().expect_error("nothing that could be checked");
        assert_eq!(watch.finding(AVAILABILITY, Warning).conflict_at, None);
        assert_eq!(
            (watch.report(), alerted(&alerts, "kind")),
            (report, vec![AVAILABILITY.into()])
        );
        watch.see(&grown(&log, 3), 0);
        watch.has_no_finding();
    }
}

#[test]
fn a_reply_that_never_ends() {
    for path in PATHS {
        let piece: Arc<[u8]> = vec![b' '; 1 << 16].into();
        Attack::on(path, move || {
            endless("200 OK", piece.clone(), Duration::ZERO)
        })
        .expect_refusal(&["larger than", "longer than"]);
    }
    let lines = || endless("200 OK", vec![b'\n'; 1 << 16].into(), Duration::ZERO);
    Attack::on("tile/entries", lines).expect_refusal(&["not strict JSON"]);
}

#[test]
fn a_gzip_bomb() {
    let bomb = gzip(&vec![b' '; 128 << 20]);
    for path in PATHS {
        let bomb = bomb.clone();
        let answer = move || Answer::with("200 OK\r\nContent-Encoding: gzip", bomb.clone());
        Attack::on(path, answer).expect_refusal(&["larger than", "longer than"]);
    }
}

#[test]
fn a_redirect() {
    let elsewhere = Host::new();
    for path in PATHS {
        let head = format!("302 Found\r\nLocation: {}/checkpoint", elsewhere.url);
        Attack::on(path, move || Answer::with(&head, ""))
            .expect_refusal(&["redirects are not followed"]);
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_claim_of_more_entries_than_there_are() {
    for (size, cause) in [(1 << 62, "2^53"), (u64::MAX, "2^53"), (1 << 52, "404")] {
        let text = Checkpoint {
            origin: ORIGIN.into(),
            size,
            root: Hash::of("root"),
        }
        .text();
        let note = sample_log().records.signer.sign_note(&text);
        Attack::on("checkpoint", move || Answer::body(note.clone())).expect_refusal(&[cause]);
    }
}

fn listing(registries: u32) -> Answer {
    let key = sample_log().vkey().clone();
    Answer::streamed("200 OK", move |stream| {
        let mut stream = std::io::BufWriter::new(stream);
        writeln!(stream, "logs/v0")?;
        (0..registries).try_for_each(|index| {
            let key = key
                .renamed(&format!("{ORIGIN}/registry/{index:032x}"))
                .unwrap();
            writeln!(stream, "vkey {key}\nqpd 1\ncontact {:200}", "nobody")
        })
    })
}

#[test]
fn a_list_of_a_million_registries() {
    Attack::on("logs/v0", || listing(1_000_000)).expect_refusal(&["larger than"]);
    Attack::on("logs/v0", || listing(60_000)).expect_refusal(&["more than 50000 registries"]);
}

#[test]
fn registries_that_all_ask_for_a_pause_are_not_all_asked() {
    let log = sample_log();
    let watch = Watch::of(&log, &[]);
    watch.host.serve_but(&log, |path| match path {
        "logs/v0" => Some(listing(5000)),
        _ => path
            .starts_with("registry/")
            .then(|| Answer::with("429 Too Many Requests\r\nRetry-After: 30", "")),
    });
    watch.poll(2);
    assert!(watch.host.requests().len() < 50);
}

#[test]
fn huge_lines_in_every_bundle() {
    const BYTES: usize = (6 << 20) - 1000;
    let log = sample_log();
    let epoch = log
        .seal(&log.event(ACME, RUN, "signer.epoch", json!({ "keys": "@" })))
        .to_string();
    let unsorted: String = (0..BYTES / 11)
        .rev()
        .map(|key| format!("\"{key:06}\":0,"))
        .collect();
    let lines = [
        epoch.replace("\"@\"", &format!("{{{unsorted}\"\":0}}")),
        // Its canonical form is four times as long.
        epoch.replace("\"@\"", &format!("[{}0]", "1e20,".repeat(BYTES / 5))),
        epoch.replace(ACME, &"t".repeat(BYTES)),
    ];
    for line in lines {
        let (tree, line) = (
            plain_log("first", 4000),
            Arc::<[u8]>::from((line + "\n").as_bytes()),
        );
        let watch = Watch::new(tree.signer.vkey(), &[]);
        watch.host.serve_but(&tree, move |path| {
            path.starts_with("tile/entries")
                .then(|| endless("200 OK", line.clone(), Duration::ZERO))
        });
        Attack::start(watch).expect_refusal(&["entry 0"]);
    }
}

#[test]
fn large_records_are_honest() {
    let mut log = sample_log();
    // In a bundle that is read first, and in ones that are read ahead.
    for _ in 0..3 {
        log.write(
            ACME,
            RUN,
            "tool.result",
            json!({ "text": "\u{1}".repeat(1 << 19) }),
        );
        grow(&mut log, 256);
    }
    Watch::started(&log, &[]).vouches_for(&log.records);
}

#[test]
fn large_notes_that_cannot_be_proved_do_not_pile_up() {
    let tree = plain_log("first", 5);
    let watch = Watch::of_tiles(&tree, &[]);
    let (signer, size) = (tree.signer.clone(), std::sync::atomic::AtomicU64::new(10));
    watch.host.serve_but(&tree, move |path| {
        let size = size.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let text = Checkpoint {
            origin: ORIGIN.into(),
            size,
            root: Hash::of("root"),
        }
        .text()
            + &"x".repeat(1_000_000);
        (path == "checkpoint").then(|| Answer::body(signer.sign_note(&(text + "\n"))))
    });
    let monitor = watch.spawn();
    watch.wait_until("many polls", |status| status.polls.unfinished >= 8);
    monitor.terminate().expect_code(0);
    let store = rusqlite::Connection::open(watch.state.join("monitor.db")).unwrap();
    assert!(
        store
            .query_row("SELECT count(*) FROM pending_notes", [], |row| row
                .get::<_, u64>(0))
            .unwrap()
            <= 6
    );
}
