//! A witness with no open port, behind the real litebastion.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use onlooker_host::client::{Client, ClientOptions};
use rustix::process::Signal;

use crate::log::Log;
use crate::support::witness::{self, Site};
use crate::support::{Process, free_address, onlooker, run, wait_for, write_certificate};

fn litebastion(dir: &Path, address: SocketAddr) -> Process {
    let mut command = Command::new("litebastion");
    command.args([
        "-tls-cert",
        "tls.pem",
        "-tls-key",
        "tls.key",
        "-backends",
        "backends",
    ]);
    // Debian's build defaults to an older router.
    command
        .args(["-listen", &address.to_string()])
        .current_dir(dir)
        .env("GODEBUG", "httpmuxgo121=0");
    Process::listening(&mut command, address)
}

#[test]
#[ignore = "needs litebastion"]
fn serves_through_a_bastion_once_allowed_and_again_after_its_restart() {
    let dir = tempfile::tempdir().unwrap();
    let address = free_address();
    let log = Log::new("log", 3);
    let dir = dir.path();
    write_certificate(dir);
    fs::write(dir.join("backends"), "00".repeat(32)).unwrap();
    let mut bastion = litebastion(dir, address);

    let start = |trust: &[&str]| {
        let mut command = onlooker([
            "witness",
            "--state",
            "state",
            "--name",
            "example.com/witness",
            "--log",
            &log.vkey(),
        ]);
        Process::spawn(
            command
                .args(["--bastion", &address.to_string()])
                .args(trust)
                .current_dir(dir),
        )
    };
    let mut distrustful = start(&[]);
    distrustful.wait_for_stderr("invalid peer certificate");
    let stderr = distrustful.terminate().expect_code(0).stderr;
    let key_hash = &stderr.split_once("must allow the key hash ").unwrap().1[..64];

    let mut witness = start(&["--bastion-ca-file", "tls.pem"]);
    witness.wait_for_stderr(&format!("does it allow the key hash {key_hash}?"));
    fs::write(dir.join("backends"), key_hash).unwrap();
    bastion.signal(Signal::HUP);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = Client::new(&ClientOptions {
        ca_file: Some(dir.join("tls.pem")),
        ..Default::default()
    })
    .unwrap();
    let url = format!("https://{address}/{key_hash}/add-checkpoint")
        .parse()
        .unwrap();
    let submit = |old| {
        let reply = || {
            runtime
                .block_on(client.post(&url, log.submission(old), 1000))
                .ok()
        };
        wait_for("an answer from the witness", || {
            reply().filter(|(status, _)| !status.is_server_error())
        })
    };
    assert!(submit(0).1.starts_with("— example.com/witness ".as_bytes()));

    drop(bastion);
    let _bastion = litebastion(dir, address);
    let (status, size) = submit(0);
    assert_eq!((status.as_u16(), &size[..]), (409, &b"3\n"[..]));
    witness.terminate().expect_code(0);
}

#[test]
#[ignore = "needs litebastion and witnessctl"]
fn a_logs_own_bastion_is_imported_serves_that_log_alone_and_can_be_taken_away() {
    let site = Site::sqlite();
    let dir = PathBuf::from(site.path(""));
    let address = free_address();
    let [own, other] = ["own.example", "other.example"].map(witness::Log::new);
    write_certificate(&dir);
    for line in [
        format!("add-log -db old.db -origin {}", own.origin),
        format!(
            "add-key -db old.db -origin {} -key {}",
            own.origin,
            own.vkey()
        ),
        format!(
            "add-bastion -db old.db -origin {} -bastion {address}",
            own.origin
        ),
    ] {
        run(Command::new("witnessctl")
            .args(line.split(' '))
            .current_dir(&dir))
        .expect_code(0);
    }
    let key = site.write("old.key", [0xff; 32]);
    let imported = site.admin(&[
        "import",
        &site.path("old.db"),
        "--name",
        witness::NAME,
        "--key",
        &key,
    ]);
    assert!(imported.expect_code(0).stderr.contains("key hash"));

    let mut server = site.start_with(
        &[&other],
        &["--key", &key, "--bastion-ca-file", &site.path("tls.pem")],
    );
    server.wait_for_stderr("trying again");
    let stderr = server.stderr();
    let key_hash = &stderr.split_once("must allow the key hash ").unwrap().1[..64];
    fs::write(dir.join("backends"), key_hash).unwrap();
    let _bastion = litebastion(&dir, address);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = Client::new(&ClientOptions {
        ca_file: Some(dir.join("tls.pem")),
        ..Default::default()
    })
    .unwrap();
    let post = |path: &str, body: String| {
        let url = format!("https://{address}/{key_hash}/{path}")
            .parse()
            .unwrap();
        runtime
            .block_on(client.post(&url, body, 1000))
            .map_or(0, |(status, _)| status.as_u16())
    };
    let submit = |log: &witness::Log| post("add-checkpoint", log.request(0, 0));
    server.wait_until("the log's bastion", || submit(&own) == 200);
    assert_eq!([submit(&other), site.add(&other, 0, 0).status], [403, 200]);
    assert_eq!(
        [
            post("register", own.registry(1).registration()),
            submit(&own.registry(1))
        ],
        [200, 200]
    );

    let change = |command, log: &witness::Log| {
        site.admin(&["logs", command, &log.origin, &address.to_string()])
            .expect_code(0)
    };
    change("add-bastion", &other);
    change("remove-bastion", &own);
    server.wait_until("the change", || {
        [submit(&own), submit(&other)] == [403, 200]
    });
    change("remove-bastion", &other);
    server.wait_until("the hang-up", || submit(&other) >= 500);
    server.terminate().expect_code(0);
}
