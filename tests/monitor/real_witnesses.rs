//! The split view of `monitor-scenarios`, and the real Sunlight and litewitness.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use onlooker_evidence::documents::report::utc;
use onlooker_evidence::documents::statement::Standing::Conflict;
use onlooker_host::time::now;
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{Hash, KeyType, VerifierKey};
use rusqlite::Connection;
use serde_json::json;
use tempfile::TempDir;

use crate::opinions::{cosigned_size, start_witness};
use crate::support::monitor::*;
use crate::support::{Process, free_address, post, run, shared, wait_until};

const NAME: &str = "witness.example/real";

/// Runs a program in `folder`, and gives its output.
fn tool(folder: &Path, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> String {
    run(Command::new(program)
        .current_dir(folder)
        .env("SSH_AUTH_SOCK", "agent")
        .args(args))
    .expect_code(0)
    .stdout
}

fn peer(folder: &Path, program: &str, args: &[&str], address: SocketAddr) -> Process {
    // Debian's builds default to an older Go router, under which their routes never match.
    Process::listening(
        Command::new(program)
            .current_dir(folder)
            .env("GODEBUG", "httpmuxgo121=0")
            .args(args),
        address,
    )
}

/// Starts a witness of `log`, with its files in `folder`.
type Start = fn(folder: &Path, SocketAddr, log: &VerifierKey) -> (Vec<Process>, VerifierKey);

fn litewitness(
    folder: &Path,
    address: SocketAddr,
    log: &VerifierKey,
) -> (Vec<Process>, VerifierKey) {
    tool(
        folder,
        "ssh-keygen",
        &["-q", "-t", "ed25519", "-N", "", "-f", "key"],
    );
    let fingerprint = tool(folder, "ssh-keygen", &["-l", "-f", "key.pub"])
        .split(' ')
        .nth(1)
        .unwrap()
        .to_owned();
    let public = from_base64(
        fs::read_to_string(folder.join("key.pub"))
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap(),
    )
    .unwrap();
    let agent = Process::spawn(
        Command::new("ssh-agent")
            .current_dir(folder)
            .args(["-D", "-a", "agent"]),
    );
    let mut add = Command::new("ssh-add");
    wait_until("the agent", || {
        run(add
            .current_dir(folder)
            .env("SSH_AUTH_SOCK", "agent")
            .arg("key"))
        .code
            == Some(0)
    });
    tool(
        folder,
        "witnessctl",
        &["add-log", "-db", "db", "-origin", log.name()],
    );
    tool(
        folder,
        "witnessctl",
        &[
            "add-key",
            "-db",
            "db",
            "-origin",
            log.name(),
            "-key",
            &log.to_string(),
        ],
    );
    let flags = [
        "-name",
        NAME,
        "-db",
        "db",
        "-ssh-agent",
        "agent",
        "-key",
        &fingerprint,
        "-listen",
        &address.to_string(),
    ];
    let key = VerifierKey::new(NAME, KeyType::Cosignature, &public[public.len() - 32..]).unwrap();
    (
        vec![peer(folder, "litewitness", &flags, address), agent],
        key,
    )
}

/// With no ACME, no list of logs and local storage, it dials nothing.
fn sunlight(folder: &Path, address: SocketAddr, log: &VerifierKey) -> (Vec<Process>, VerifierKey) {
    // A seed that sunlight-keygen makes is immutable, and could not be cleaned up.
    fs::write(folder.join("seed"), [5; 32]).unwrap();
    let printed = tool(folder, "sunlight-keygen", &["-f", "seed", "-witness", NAME]);
    let key: VerifierKey = printed.split_whitespace().last().unwrap().parse().unwrap();
    let store = Connection::open(folder.join("db")).unwrap();
    store
        .execute_batch(
            "CREATE TABLE checkpoints (logID BLOB PRIMARY KEY, body BLOB NOT NULL) STRICT",
        )
        .unwrap();
    let known = json!({ "logs": [{ "origin": log.name(), "verifierKeys": [log] }] }).to_string();
    for (kind, origin, body) in [("log", log.name(), ""), ("config", "", &known)] {
        let id = Hash::of_parts(&[
            format!("\x05\0witness {kind}\n").as_bytes(),
            key.public(),
            origin.as_bytes(),
        ]);
        store
            .execute(
                "INSERT INTO checkpoints VALUES (?, ?)",
                (id.0, body.as_bytes()),
            )
            .unwrap();
    }
    // It exits unless it has a CT log. Without `roots`, that would download some.
    let idle = json!({
        "shortname": "idle", "secret": "seed", "roots": "/dev/null", "period": 86_400_000, "cache": "ct.db",
        "submissionprefix": "https://127.0.0.1/ct", "monitoringprefix": format!("http://{address}"),
        "notafterstart": "2000-01-01T00:00:00Z", "notafterlimit": "2100-01-01T00:00:00Z",
        "inception": utc(now())[..10], "localdirectory": "ct",
    });
    let witness =
        json!({ "name": NAME, "secret": "seed", "submissionprefix": "https://127.0.0.1" });
    let config =
        json!({ "listen": [address], "checkpoints": "db", "witness": witness, "logs": [idle] });
    fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
    (
        vec![peer(folder, "sunlight", &["-c", "config.yaml"], address)],
        key,
    )
}

fn is_fed(start: Start) {
    let (folder, address) = (TempDir::new().unwrap(), free_address());
    let mut watch = Watch::of_tiles(&plain_log("first", 5), &[]);
    let (_processes, key) = start(folder.path(), address, &watch.log_key);
    watch.add(&["--feed", &format!("{key}@http://{address}")]);
    for size in [5, 6, 300, 1000] {
        let log = watch.see(&plain_log("first", size), 0).stderr;
        assert_eq!(cosigned_size(&watch, &key), Some(size), "{log}");
        assert!(!log.contains("WARN"), "{log}");
    }
    assert_eq!(
        post(
            address,
            "/add-checkpoint",
            plain_log("first", 1100).add_checkpoint(1000).unwrap()
        )
        .status,
        200
    );
    watch.see(&plain_log("first", 1050), 0);
    watch.see(&plain_log("first", 1200), 0);
    assert_eq!(cosigned_size(&watch, &key), Some(1200));
    watch.has_no_finding();
}

#[test]
#[ignore = "needs sunlight"]
fn sunlight_is_fed() {
    is_fed(sunlight);
}

#[test]
#[ignore = "needs litewitness and ssh-agent"]
fn litewitness_is_fed() {
    is_fed(litewitness);
}

#[test]
#[ignore = "needs ../shared and tracekit"]
fn the_split_view_is_caught_through_a_witness_and_through_its_bundle() {
    let scratch = TempDir::new().unwrap();
    let folder = PathBuf::from(scratch.path());
    tool(
        &folder,
        shared("tools/monitor-scenarios"),
        &["split-view", "--out", "."],
    );
    let log_key: VerifierKey = fs::read_to_string(folder.join("log.vkey"))
        .unwrap()
        .parse()
        .unwrap();
    for (name, code) in [("honest", 0), ("forked", 1)] {
        let bundle = folder.join(format!("{name}.tkb"));
        tool(
            &folder,
            "python3",
            &["-m", "zipfile", "-e", bundle.to_str().unwrap(), name],
        );
        let note = fs::read_dir(folder.join(name).join("checkpoints"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();

        let (mut watch, address) = (Watch::new(&log_key, &[]), free_address());
        let (_witness, key) = start_witness(&watch, address, &log_key);
        assert_eq!(
            post(
                address,
                "/add-checkpoint",
                format!("old 0\n\n{}", fs::read_to_string(note).unwrap())
            )
            .status,
            200
        );
        watch.policy(&format!("witness own {key} http://{address}\nquorum own\n"));
        watch.see(&folder, code);
        assert_eq!(watch.rules(Conflict), vec![CONSISTENCY; code as usize]);

        let by_hand = Watch::new(&log_key, &[]);
        by_hand.see(&folder, 0);
        by_hand
            .order(&["submit", bundle.to_str().unwrap()])
            .expect_code(0);
        by_hand.poll(code);
    }
}
