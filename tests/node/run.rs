//! `onlooker run` and `onlooker check-config`.

use std::ffi::OsStr;
use std::fs;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::log::Log;
use crate::site::Site;
use crate::support::{
    Finished, Process, expect_parts, free_address, get, onlooker, post, repository, run,
};

const OFTEN: &str = "[monitor-defaults]\nevery = 0.2\n";
/// An alert command that fails once, and then notes each alert.
const ALERTS: &str = r#"alert-command = '''! mkdir failed-once 2>/dev/null &&
    echo "$ONLOOKER_ALERT_SEVERITY: $ONLOOKER_ALERT_KIND at $ONLOOKER_ALERT_ORIGIN" >> alerts'''
"#;

fn alerts(site: &Site) -> String {
    fs::read_to_string(site.path("alerts")).unwrap_or_default()
}

/// Sends SIGHUP, and gives the line that says how it went.
fn reload(node: &mut Process) -> String {
    let before = node.stderr().len();
    node.signal(Signal::HUP);
    crate::support::wait_for("the reload", || {
        let is_outcome =
            |line: &&str| line.contains("not reloaded") || line.contains("INFO running ");
        node.stderr()[before..]
            .split_inclusive('\n')
            .find(|line| is_outcome(line) && line.ends_with('\n'))
            .map(Into::into)
    })
}

#[test]
fn every_example_is_valid() {
    let summaries = [
        ("node", "a witness and 2 monitors"),
        ("public-witness", "a witness"),
        ("tracekit-sidecar", "1 monitor"),
    ];
    assert_eq!(
        fs::read_dir(repository("config")).unwrap().count(),
        summaries.len()
    );
    for (name, summary) in summaries {
        let checked =
            run(onlooker(["check-config", "--config"])
                .arg(repository(&format!("config/{name}.toml"))));
        assert_eq!(
            checked.expect_code(0).stdout,
            format!("The configuration is valid: {summary}.\n")
        );
    }
}

#[test]
fn checking_reads_the_named_files_beside_the_configuration_and_writes_nothing() {
    let site = Site::new();
    site.configure(&format!("{}policy = 'policy'", site.add_log("a")));
    let check = || run(onlooker(["check-config", "--config"]).arg(site.path("onlooker.toml")));
    check().expect_error("onlooker.toml:3: [monitor.a]: cannot read policy");
    fs::write(site.path("policy"), "quorum none\n").unwrap();
    check().expect_code(0);
    assert!(!site.path("state").exists());
}

#[test]
fn checking_reads_keys_and_names() {
    let site = Site::new();
    fs::write(site.path("junk"), "junk").unwrap();
    let witness = "[witness]\nlisten = '127.0.0.1:0'\n";
    let monitor = site.add_log("a");
    for (tables, cause) in [
        (
            format!("{witness}name = 'w'\nkey = 'missing'"),
            "cannot use the key file missing",
        ),
        (
            format!("{witness}name = 'w'\nkey = 'junk'"),
            "cannot use the key file junk",
        ),
        (format!("{witness}name = 'two words'"), "holds a space"),
        (format!("{monitor}key = 'junk'"), "junk holds 4 bytes"),
        (format!("{monitor}name = 'two words'"), "holds a space"),
    ] {
        site.configure(&tables);
        run(onlooker(["check-config", "--config"]).arg(site.path("onlooker.toml")))
            .expect_error(cause);
    }
}

#[test]
fn a_monitor_feeds_the_witness_of_its_own_node() {
    let site = Site::new();
    let witness = free_address();
    let init = run(
        onlooker(["witness", "init", "--name", "example.com/w", "--state"])
            .arg(site.path("state/witness")),
    );
    let vkey = init.expect_code(0).stdout.trim().to_owned();
    let log = Log::new("a", 3);
    site.configure(&format!(
        "[witness]\nname = 'example.com/w'\nlisten = '{witness}'\nlog = '{}'\n{OFTEN}{}feed = '{vkey}@http://{witness}'",
        log.vkey(),
        site.add_log("a")
    ));
    let mut node = site.start();
    site.grow("a");
    node.wait_until("a published cosignature", || {
        let note = get(site.address, "/logs/a/checkpoint");
        note.text().starts_with("example.com/a\n4\n") && note.text().contains("— example.com/w ")
    });
    assert_eq!(
        post(witness, "/add-checkpoint", log.submission(0)).text(),
        "4\n"
    );

    let page = get(site.address, "/");
    let metrics = site.metrics();
    assert!(
        page.text().contains(&vkey) && page.text().contains("href=\"logs/a/\""),
        "{}",
        page.text()
    );
    assert!(
        metrics.contains("onlooker_witness_requests_total{") && metrics.contains("log=\"a\""),
        "{metrics}"
    );
    assert_eq!(get(site.address, "/logs/a").header("location"), Some("a/"));
    for private in [
        "/logs/a/../monitor.key",
        "/logs/a/monitor.key",
        "/logs/../witness/witness.key",
        "/logs/b/",
    ] {
        assert_eq!(get(site.address, private).status, 404, "{private}");
    }
    node.terminate().expect_code(0);
}

#[test]
fn a_reload_adds_removes_and_restarts_only_what_changed() {
    let mut site = Site::new();
    let witness = free_address();
    let witness_table = format!("[witness]\nname = 'example.com/w'\nlisten = '{witness}'\n");
    let [kept, changed, removed, added] =
        ["kept", "changed", "removed", "added"].map(|name| site.add_log(name));
    site.configure(&format!(
        "{witness_table}{OFTEN}{kept}{changed}every = '1h'\n{removed}"
    ));
    let mut node = site.start();
    node.wait_until("first reports", || {
        ["changed", "removed"]
            .iter()
            .all(|name| site.checked_size(name) == Some(3))
    });

    ["kept", "changed"]
        .into_iter()
        .for_each(|name| site.grow(name));
    let old_address = std::mem::replace(&mut site.address, free_address());
    site.configure(&format!("{witness_table}{OFTEN}{kept}{changed}{added}"));
    assert!(reload(&mut node).contains("a witness and 3 monitors"));
    let sizes = || ["kept", "changed", "removed", "added"].map(|name| site.checked_size(name));
    node.wait_until("the new setup", || {
        sizes() == [Some(4), Some(4), None, Some(3)]
    });
    node.wait_until("the old port to close", || {
        TcpStream::connect(old_address).is_err()
    });
    assert_eq!(node.stderr().matches("cosigning as").count(), 1);
    assert!(site.path("state/monitor/removed/report.json").exists());
}

#[test]
fn a_reload_restarts_a_role_whose_file_changed() {
    let site = Site::new();
    let witness = free_address();
    let log = Log::new("a", 3);
    fs::write(site.path("list"), "logs/v0\n").unwrap();
    site.configure(&format!(
        "[witness]\nname = 'example.com/w'\nlisten = '{witness}'\nlogs = 'list'"
    ));
    let mut node = site.start();
    assert_eq!(
        post(witness, "/add-checkpoint", log.submission(0)).status,
        404
    );
    fs::write(
        site.path("list"),
        format!("logs/v0\nvkey {}\nqpd 1000\ncontact nobody\n", log.vkey()),
    )
    .unwrap();
    assert!(reload(&mut node).contains("running a witness"));
    assert_eq!(
        post(witness, "/add-checkpoint", log.submission(0)).status,
        200
    );
}

#[test]
fn a_refused_reload_leaves_the_running_setup() {
    let site = Site::new();
    let witness = free_address();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let witness_at =
        |address| format!("[witness]\nname = 'example.com/w'\nlisten = '{address}'\n{OFTEN}");
    let good = witness_at(witness);
    let [a, b] = ["a", "b"].map(|name| site.add_log(name));
    site.configure(&format!("{good}{a}"));
    let mut node = site.start();
    for (size, (tables, cause)) in (4..).zip([
        (
            format!("{good}{b}evrey = 1"),
            "onlooker.toml:12: unknown key `evrey`; did you mean `every`?",
        ),
        (
            format!("{good}{b}trust = 'missing.json'"),
            "cannot read missing.json",
        ),
        // These two show only when the role starts.
        (
            format!("{}{b}", witness_at(taken.local_addr().unwrap())),
            "cannot listen",
        ),
        (
            format!("{good}{b}state = 'state/monitor/a'"),
            "the state of another log",
        ),
    ]) {
        site.configure(&tables);
        let outcome = reload(&mut node);
        assert!(outcome.contains(cause), "{outcome}");
        site.grow("a");
        node.wait_until("the old monitor to go on", || {
            site.checked_size("a") == Some(size)
        });
        assert_eq!(
            (
                get(witness, "/").status,
                get(site.address, "/readyz").status
            ),
            (200, 200)
        );
        assert_eq!(get(site.address, "/logs/b/").status, 404);
        assert!(site.metrics().contains("onlooker_node_reload_failed 1"));
    }
    site.configure(&format!("{good}{a}"));
    assert!(reload(&mut node).contains("running"));
    node.wait_until("the metric to clear", || {
        site.metrics().contains("onlooker_node_reload_failed 0")
    });
}

fn status(place: impl AsRef<OsStr>) -> Finished {
    run(onlooker(["status", "--check"]).arg(place))
}

#[test]
fn a_damaged_store_stops_only_its_own_monitor_which_is_tried_until_it_starts() {
    let site = Site::new();
    let [a, b] = ["a", "b"].map(|name| site.add_log(name));
    site.configure(&format!("{ALERTS}{OFTEN}{a}{b}"));
    site.start().terminate().expect_code(0);
    let store = site.path("state/monitor/b/monitor.db");
    let backup = fs::read(&store).unwrap();
    fs::write(&store, "").unwrap();

    let mut node = site.spawn();
    let stopped = "critical: role stopped at [monitor.b]\n";
    node.wait_until("the alert", || alerts(&site) == stopped);
    site.grow("a");
    node.wait_until("the other monitor", || site.checked_size("a") == Some(4));
    assert_eq!(
        ["/readyz", "/logs/b/"].map(|path| get(site.address, path).status),
        [503, 503]
    );
    let cause =
        "[monitor.b] has stopped: cannot use the store state/monitor/b/monitor.db: it is empty";
    expect_parts(
        &status(site.path("state")).expect_code(2).stdout,
        &[cause, "a  clean"],
    );
    let public = status(format!("http://{}", site.address))
        .expect_code(2)
        .stdout;
    assert!(
        public.contains("[monitor.b] has stopped") && !public.contains("monitor.db"),
        "{public}"
    );

    // A reload that does not concern the failed role is not refused for it.
    site.configure(&format!("{ALERTS}{OFTEN}{a}{b}{}", site.add_log("c")));
    assert!(reload(&mut node).contains("3 monitors, of which 1 did not start"));

    fs::rename(site.path("state/monitor/b"), site.path("b")).unwrap();
    node.wait_for_stderr("its folder is gone");
    fs::write(site.path("b/monitor.db"), backup).unwrap();
    fs::rename(site.path("b"), site.path("state/monitor/b")).unwrap();
    node.wait_until("the news", || {
        alerts(&site) == format!("{stopped}info: role stopped at [monitor.b]\n")
    });
    assert_eq!(get(site.address, "/readyz").status, 200);
    node.wait_until("a clean node", || {
        status(site.path("state")).code == Some(0)
    });
}

#[test]
fn a_node_with_no_role_that_starts_ends() {
    let site = Site::new();
    site.configure(&site.add_log("a"));
    site.start().terminate().expect_code(0);
    fs::write(site.path("state/monitor/a/monitor.db"), "").unwrap();
    let refused = run(onlooker(["run"]).current_dir(site.dir.path()));
    refused
        .expect_error("[monitor.a]: cannot use the store state/monitor/a/monitor.db: it is empty");
}

#[test]
fn a_renamed_table_does_not_leave_its_findings_behind() {
    let site = Site::new();
    let table = site.add_log("a");
    site.configure(&format!("{OFTEN}{table}"));
    let mut node = site.start();
    node.wait_until("a report", || site.checked_size("a") == Some(3));
    site.fork("a");
    node.wait_until("the fork", || status(site.path("state")).code == Some(1));

    let renamed = format!("{OFTEN}{}", table.replace("[monitor.a]", "[monitor.new]"));
    let refusal = "state/monitor/a, which no table uses, holds the findings on the same log";
    site.configure(&renamed);
    expect_parts(&reload(&mut node), &["not reloaded", refusal]);
    assert_eq!(site.checked_size("a"), Some(3));
    node.terminate().expect_code(0);
    let command = |name| run(onlooker([name]).current_dir(site.dir.path()));
    command("check-config").expect_error(refusal);
    command("run").expect_error(refusal);
    site.configure(&format!("{table}state = 'elsewhere'"));
    command("run").expect_error(refusal);
    assert!(!site.path("state/monitor/new").exists() && !site.path("elsewhere").exists());

    site.configure(&renamed);
    fs::rename(site.path("state/monitor/a"), site.path("state/monitor/new")).unwrap();
    let _node = site.start();
    let text = status(site.path("state")).expect_code(1).stdout;
    expect_parts(
        &text,
        &[
            "new  proof",
            "== new ==",
            "state/monitor/new/public/statement.json",
        ],
    );
    let json = run(&mut onlooker([
        "status",
        "--json",
        &format!("http://{}", site.address),
    ]));
    let json: serde_json::Value = serde_json::from_str(&json.stdout).unwrap();
    assert_eq!(json["verdict"], "conflict");
    assert_eq!(json["logs"]["new"]["next_steps"][0]["action"], "escalate");
}

#[test]
fn sighup_ends_no_witness() {
    let site = crate::support::witness::Site::sqlite();
    let mut witness = site.start(&[]);
    witness.signal(Signal::HUP);
    witness.wait_for_stderr("SIGHUP changes nothing");
    assert_eq!(get(site.address, "/").status, 200);
    witness.terminate().expect_code(0);
}

#[test]
fn a_role_that_is_down_shows_while_the_others_go_on() {
    let site = Site::new();
    let [a, b] = ["a", "b"].map(|name| site.add_log(name));
    site.configure(&format!("{ALERTS}{OFTEN}{a}{b}"));
    let mut node = site.start();
    fs::rename(site.path("state/monitor/b/monitor.key"), site.path("key")).unwrap();
    site.configure(&format!("{OFTEN}{a}{b}every = 1"));
    assert!(reload(&mut node).contains("monitor.key"));
    assert_eq!(
        [
            get(site.address, "/healthz").status,
            get(site.address, "/readyz").status
        ],
        [200, 503]
    );
    assert!(
        get(site.address, "/")
            .text()
            .contains("[monitor.b] has stopped")
    );
    assert!(site.metrics().contains("onlooker_node_failed_roles 1"));
    node.wait_until("the alert", || {
        alerts(&site) == "critical: role stopped at [monitor.b]\n"
    });
    site.grow("a");
    node.wait_until("the other monitor to go on", || {
        site.checked_size("a") == Some(4)
    });

    fs::rename(site.path("key"), site.path("state/monitor/b/monitor.key")).unwrap();
    assert!(reload(&mut node).contains("2 monitors"));
    assert_eq!(get(site.address, "/readyz").status, 200);
}

#[test]
fn a_witness_that_stops_is_alerted_and_ends_the_node_only_if_nothing_else_runs() {
    for is_alone in [false, true] {
        let site = Site::new();
        let witness = free_address();
        let log = Log::new("a", 3);
        let monitor = if is_alone {
            String::new()
        } else {
            site.add_log("a")
        };
        let table = format!(
            "[witness]\nname = 'example.com/w'\nlisten = '{witness}'\nlog = '{}'\n",
            log.vkey()
        );
        site.configure(&format!("{ALERTS}{table}{monitor}"));
        if is_alone {
            fs::create_dir(site.path("failed-once")).unwrap();
        }
        let mut node = site.start();
        let store = rusqlite::Connection::open(site.path("state/witness/witness.db")).unwrap();
        store
            .execute("UPDATE logs SET digest = zeroblob(32)", [])
            .unwrap();
        assert_eq!(
            post(witness, "/add-checkpoint", log.submission(0)).status,
            503
        );
        node.wait_until("the alert", || {
            alerts(&site) == "critical: role stopped at [witness]\n"
        });
        if is_alone {
            node.wait().expect_error("damaged");
        } else {
            assert_eq!(get(site.address, "/readyz").status, 503);
            node.terminate().expect_code(0);
        }
    }
}
