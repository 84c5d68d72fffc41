//! Watches and matches through a monitor's life, on every kind.

use std::fs;

use onlooker_tlog::encoding::from_base64;
use serde_json::{Value, json};

use super::mock::{KINDS, Log, sigsum_witness, timestamped};
use crate::support::witness::Site;
use crate::support::{Process, free_address, get, onlooker, run};
use crate::watch::Watch;

/// Has `flag` append its input to a file, and gives a way to read that.
fn recording(watch: Watch, flag: &str) -> (Watch, impl Fn() -> Vec<Value> + use<>) {
    let path = watch.write(flag.trim_start_matches('-'), "");
    let watch = watch.with(flag, format!("cat >> '{}'", path.display()));
    let lines = move || {
        fs::read_to_string(&path)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    (watch, lines)
}

#[test]
fn a_match_is_alerted_once_stays_private_and_a_fork_is_caught() {
    for kind in KINDS {
        let log = Log::start(kind);
        let (watch, alerts) = recording(
            log.monitor().with("--watch", log.watch_of("ada")),
            "--alert-command",
        );
        assert!(watch.matched().is_empty(), "{kind}");
        log.add("ada", 1);
        assert_eq!(watch.matched(), [0], "{kind}");
        log.add("bob", 300);
        log.add("ada", 1);
        assert_eq!(watch.matched(), [0, 301], "{kind}");
        assert_eq!(watch.matches(0)[1]["watch"], log.watch_of("ada"));
        assert_eq!(
            alerts()
                .iter()
                .map(|alert| &alert["kind"])
                .collect::<Vec<_>>(),
            ["match"; 2]
        );

        let statement = watch.statement();
        assert!(
            statement.findings.is_empty()
                && statement.trees[0].size == 302
                && statement.kind == kind
        );
        let address = free_address();
        let mut monitor =
            Process::listening(watch.command().arg(format!("--listen={address}")), address);
        monitor.wait_for_stderr("is checked");
        for path in ["/", "/statement.json", "/status.json", "/metrics"] {
            assert!(
                !get(address, path).text().contains(&log.watch_of("ada")),
                "{path}"
            );
        }
        assert!(
            run(onlooker(["status"]).arg(watch.state()))
                .stdout
                .contains("2 match(es)")
        );
        monitor.terminate().expect_code(0);

        log.state().clear();
        log.add("bob", 400);
        watch.expect_fork(&log.key());
    }
}

#[test]
fn an_entry_that_the_tree_does_not_hold_is_no_match_and_hides_none() {
    for kind in KINDS {
        let log = Log::start(kind);
        log.add("ada", 1);
        log.add("bob", 1);
        log.state().entries.swap(0, 1);
        let watch = log.monitor().with("--watch", log.watch_of("ada"));
        assert!(watch.matches(2).is_empty(), "{kind}");
        log.state().entries.swap(0, 1);
        assert_eq!(watch.matched(), [0], "{kind}");
    }
}

#[test]
fn a_later_watch_says_from_where_it_counts_and_can_be_run_over_the_past() {
    for kind in KINDS {
        let log = Log::start(kind);
        log.add("ada", 1);
        log.add("bob", 300);
        log.add("eve", 1);
        let watch = log
            .monitor()
            .with("--start-at", "280")
            .with("--watch", log.watch_of("ada"));
        assert!(watch.matched().is_empty());
        let list = format!(
            "\u{feff}# Ours\r\n\r\n {} \r\n",
            log.watch_of("eve").to_uppercase()
        );
        let watch = watch.with_file("--watch-file", list);
        log.add("eve", 1);
        assert!(watch.poll().stderr.contains("count from entry 302"));
        assert_eq!(watch.matched(), [302], "{kind}");
        let listed = || run(onlooker(["monitor", "matches", "--state"]).arg(watch.state())).stdout;
        assert!(
            listed().contains(&format!(
                "{} is watched from entry 280",
                log.watch_of("ada")
            )),
            "{}",
            listed()
        );

        let watch = watch.with("--watch-from", "0");
        assert_eq!(watch.matched(), [0, 301, 302], "{kind}");
        log.state().requests.clear();
        watch.poll().expect_code(0);
        assert!(
            log.state().requests.len() <= 2,
            "{:?}",
            log.state().requests
        );
    }
}

#[test]
fn known_entries_make_no_noise() {
    for kind in KINDS {
        let log = Log::start(kind);
        let own = log.add("ada", 1);
        log.add("ada", 1);
        let watch = log.monitor().with("--watch", log.watch_of("ada"));
        assert_eq!(watch.with_file("--known", own).matched(), [1], "{kind}");
    }
}

#[test]
fn a_look_through_the_past_leaves_the_older_watches_alone() {
    let log = Log::start("sumdb");
    let own = log.add("ada", 1);
    log.add("eve", 1);
    let watch = log
        .monitor()
        .with_file("--watch-file", "ada.example")
        .with("--watch-from", "0")
        .with_file("--known", own);
    assert!(watch.matched().is_empty());
    let watch = watch
        .with_file("--watch-file", "ada.example\neve.example")
        .with_file("--known", "");
    assert_eq!(watch.matched(), [1]);

    let watch = watch.with_file("--watch-file", "eve.example");
    assert!(
        watch
            .poll()
            .stderr
            .contains("1 watch(es) of the last start")
    );
}

#[test]
fn a_wrong_leaf_among_sigsum_bundles_that_share_a_proof_hides_no_match() {
    let log = Log::start("sigsum");
    log.add("bob", 1800);
    log.add("ada", 1);
    log.add("bob", 300);
    let hidden = log.state().entries[1800].clone();
    let other = log.state().entries[0].clone();
    log.state().entries[1800] = other;
    let watch = log.monitor().with("--watch", log.watch_of("ada"));
    watch
        .poll()
        .expect_error("the leaves 1792 to 2048 are not those");
    log.state().entries[1800] = hidden;
    assert_eq!(watch.matched(), [1800]);
}

#[test]
fn an_entry_that_cannot_be_parsed_is_reported_and_reading_goes_on() {
    for (kind, entry) in [
        ("sumdb", b"nonsense\n".to_vec()),
        ("static-ct", timestamped(b"no")),
        ("rekor", b"{}".to_vec()),
    ] {
        let log = Log::start(kind);
        log.state().push(&entry);
        log.add("ada", 1);
        let (watch, alerts) = recording(
            log.monitor().with("--watch", log.watch_of("ada")),
            "--alert-command",
        );
        let matches = watch.matches(0);
        assert_eq!(
            (matches.len(), &matches[0]["watch"]),
            (2, &Value::Null),
            "{kind}"
        );
        assert_eq!(alerts()[0]["kind"], "unparsable entry");
    }
}

#[test]
fn a_program_gets_every_entry_at_least_once_and_its_failure_stops_nothing_else() {
    let log = Log::start("sumdb");
    log.add("bob", 300);
    let watch = log.monitor().with("--on-entries", "exit 3");
    watch.poll().expect_error("the --on-entries command failed");
    assert_eq!(watch.statement().trees[0].size, 300);
    let (watch, taken) = recording(watch, "--on-entries");
    watch.poll().expect_code(0);
    let record = log.add("ada", 1);
    watch.poll().expect_code(0);
    watch.poll().expect_code(0);
    let taken = taken();
    assert!(
        taken
            .iter()
            .map(|line| line["index"].as_u64().unwrap())
            .eq(0..301)
    );
    assert_eq!(
        from_base64(taken[300]["entry"].as_str().unwrap()).unwrap(),
        record.as_bytes()
    );
}

#[test]
fn checkpoints_alone_feed_a_witness_and_catch_a_fork() {
    for kind in KINDS {
        let log = Log::start(kind);
        let site = Site::sqlite();
        let _witness = site.start(&[]);
        let (vkey, origin) = {
            let state = log.state();
            (state.signer.vkey().to_string(), state.origin.clone())
        };
        site.admin(&["logs", "add", &vkey, "--origin", &origin])
            .expect_code(0);
        let feed = format!("{}@http://{}", site.vkey(), site.address);
        let watch = log
            .monitor()
            .with_switch("--checkpoints-only")
            .with("--feed", feed);
        for count in [5, 600, 1] {
            log.add("bob", count);
            watch.poll().expect_code(0);
        }
        let listed: Value =
            serde_json::from_str(&site.admin(&["logs", "list", "--json"]).stdout).unwrap();
        assert_eq!(listed["size"], 606, "{kind}");
        let is_of_entries = |path: &String| {
            ["data", "entries", "get-leaves"]
                .iter()
                .any(|part| path.contains(part))
        };
        assert!(!log.state().requests.iter().any(is_of_entries), "{kind}");
        assert!(!watch.state().join("public/tile").exists() && !watch.statement().records_checked);
        let status: Value =
            serde_json::from_str(&run(onlooker(["status", "--json"]).arg(watch.state())).stdout)
                .unwrap();
        assert_eq!(status["verdict"], "partial");

        log.state().clear();
        log.add("eve", 700);
        watch.expect_fork(&log.key());
    }
}

#[test]
fn a_sigsum_logs_cosignatures_count_under_its_policy() {
    let log = Log::start("sigsum");
    log.add("bob", 3);
    let policy = format!(
        "witness w {}\nquorum w\n",
        hex::encode(sigsum_witness().vkey().public())
    );
    let watch = log.monitor().with_file("--policy", policy);
    watch.poll().expect_code(0);
    let note = watch.statement().trees.remove(0).note.unwrap();
    assert_eq!(note.matches('—').count(), 2, "{note}");
}

#[test]
fn a_wrong_kind_is_told_the_right_one_and_spoils_nothing() {
    for kind in KINDS {
        let log = Log::start(kind);
        log.add("bob", 3);
        let vkey = log.state().signer.vkey().to_string();
        let mut watch = log.monitor().with("--log-key", vkey);
        for wrong in ["tracekit", "tlog-tiles"]
            .into_iter()
            .chain(KINDS)
            .filter(|wrong| *wrong != kind)
        {
            watch = watch.with("--kind", wrong);
            watch.poll().expect_error(&format!("--kind {kind}"));
        }
        watch.with("--kind", kind).poll().expect_code(0);
    }
}

#[test]
fn a_watch_that_could_find_nothing_is_refused() {
    let log = Log::start("static-ct");
    for (flag, value, cause) in [
        ("--watch", "https://example.com/", "a DNS name"),
        ("--watch-from", "0", "need a --watch"),
        ("--watch-file", "/dev/null", "holds no watch"),
    ] {
        log.monitor().with(flag, value).poll().expect_error(cause);
    }
    let watched = || log.monitor().with("--watch", "example.com");
    watched()
        .with_switch("--checkpoints-only")
        .poll()
        .expect_error("--watch needs the entries");
    watched()
        .with("--kind", "tlog-tiles")
        .poll()
        .expect_error("--watch does not apply");
    watched()
        .with_file("--known", "\nmine")
        .poll()
        .expect_error("line 2");
}

#[test]
fn a_node_follows_every_shard_of_a_list_and_names_what_it_cannot_read() {
    let [first, second] = ["static-ct"; 2].map(Log::start);
    first.add("ada", 1);
    second.add("ada", 1);
    let dir = tempfile::tempdir().unwrap();
    let write_list = |logs: &[&Log]| {
        let shard = |log: &&Log| json!({ "key": log.key(), "submission_url": log.server.url(), "monitoring_url": log.server.url() });
        let operator = json!({ "logs": [{ "url": "https://old.example/" }], "tiled_logs": logs.iter().map(shard).collect::<Vec<_>>() });
        onlooker_host::files::write_atomic(
            &dir.path().join("list.json"),
            json!({ "operators": [operator] }).to_string().as_bytes(),
        )
        .unwrap();
    };
    write_list(&[&first]);
    let config = "state = 'state'\n[monitor.ct]\nkind = 'static-ct'\nlog-list = 'list.json'\nlog-list-every = '200ms'\n\
                  watch = ['ada.example']\nstart-at = 'latest'\nevery = '200ms'\n";
    fs::write(dir.path().join("onlooker.toml"), config).unwrap();
    let stdout = |arguments: &str| run(onlooker(arguments.split(' ')).current_dir(&dir)).stdout;
    let found = || {
        let place = |line: &str| {
            let found: Value = serde_json::from_str(line).unwrap();
            format!("{} {}", found["origin"].as_str().unwrap(), found["index"])
        };
        stdout("monitor matches --json --state state")
            .lines()
            .map(place)
            .collect::<Vec<_>>()
    };
    let mut node = Process::spawn(onlooker(["run"]).current_dir(&dir));
    node.wait_for_stderr("is checked");
    first.add("ada", 1);
    write_list(&[&first, &second]);
    node.wait_until("both matches", || found().len() == 2);
    // `start-at` passed over what the first shard had, but not over what the later one had.
    for place in [
        format!("{} 1", first.server.address),
        format!("{} 0", second.server.address),
    ] {
        assert!(found().contains(&place), "{:?}", found());
    }
    assert!(
        stdout("status state")
            .contains("does not watch https://old.example/: it is an RFC 6962 log")
    );

    assert!(stdout("status state").contains("1 match(es)"));

    fs::write(dir.path().join("list.json"), "<html>").unwrap();
    node.wait_until("the failure to show", || {
        stdout("status state").contains("new shards go unnoticed")
    });
    second.add("ada", 1);
    node.wait_until("a third match", || found().len() == 3);
    node.terminate().expect_code(0);

    // A shard that left the list during an outage is still read to its end, and its matches stay listed.
    first.add("ada", 1);
    write_list(&[&second]);
    let is_followed = |log: &Log| stdout("status --json state").contains(&log.state().origin);
    let mut node = Process::spawn(onlooker(["run"]).current_dir(&dir));
    node.wait_until("the first shard to end", || !is_followed(&first));
    assert!(is_followed(&second));
    assert_eq!(found().len(), 4);

    write_list(&[]);
    node.wait_until("the last shard to end", || !is_followed(&second));
    assert!(stdout("status state").contains("found no shard"));
    assert_eq!(found().len(), 4);

    // A list cannot hide a fork by dropping the shard.
    first.state().clear();
    first.add("bob", 3);
    write_list(&[&first, &second]);
    let has_conflict =
        || run(onlooker(["status", "--check", "state"]).current_dir(&dir)).code == Some(1);
    node.wait_until("the fork", || has_conflict() && is_followed(&second));
    write_list(&[]);
    node.wait_until("the other shard to end", || !is_followed(&second));
    assert!(has_conflict());
    node.terminate().expect_code(0);
}
