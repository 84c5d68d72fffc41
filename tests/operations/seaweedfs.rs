//! `--publish s3://…` against a real server, read back with no help from our own S3 code.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::bucket::{KEY_ID, SECRET, aim_at};
use crate::publishing::{Destination, Files, follows_the_log_and_outlasts_a_restore};
use crate::support::http::request;
use crate::support::monitor::*;
use crate::support::{self, Process, get};

struct Seaweed {
    s3: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Seaweed {
    /// With one bucket, which anyone may read and only the test's key may write.
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let keys = json!([{ "accessKey": KEY_ID, "secretKey": SECRET }]);
        let identities = json!({ "identities": [
            { "name": "monitor", "credentials": keys, "actions": ["Read", "List", "Write"] },
            { "name": "anonymous", "actions": ["Read", "List"] },
        ] });
        std::fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
        let mut command = Command::new("weed");
        command.current_dir(&folder).args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        command.args([
            "-master.volumeSizeLimitMB=16",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ]);
        let [_, _, filer, s3] = ["master", "volume", "filer", "s3"].map(|part| {
            let (http, grpc) = (support::free_address(), support::free_address());
            command
                .arg(format!("-{part}.port={}", http.port()))
                .arg(format!("-{part}.port.grpc={}", grpc.port()));
            http
        });
        let mut process = Process::listening(&mut command, s3);
        let succeeds = |address, method, path, body| {
            request(address, method, path, &[], body).is_ok_and(|reply| reply.status < 300)
        };
        process.wait_until("a bucket", || {
            succeeds(filer, "PUT", "/buckets/logs/ready", b"ready")
        });
        process.wait_until("its first object", || {
            succeeds(s3, "GET", "/logs/ready", b"")
        });
        Self {
            s3,
            _process: process,
            _folder: folder,
        }
    }
}

impl Destination for Seaweed {
    fn aim(&self, monitor: &mut Command) {
        aim_at(monitor, &format!("http://{}", self.s3), "s3://logs/one");
    }

    fn files(&self) -> Files {
        let listing = get(self.s3, "/logs?list-type=2&prefix=one/");
        let names = listing
            .text()
            .split("<Key>one/")
            .skip(1)
            .map(|rest| rest.split_once('<').unwrap().0);
        names
            .filter(|name| !name.ends_with('/'))
            .map(|name| (name.into(), get(self.s3, &format!("/logs/one/{name}")).body))
            .collect()
    }
}

#[test]
#[ignore = "needs seaweedfs"]
fn a_real_bucket_follows_the_log_and_outlasts_a_restore() {
    let seaweed = Seaweed::start();
    let stranger = Watch::of(&sample_log(), &[]);
    let mut wrong_key = stranger.command(&["--once"]);
    seaweed.aim(&mut wrong_key);
    support::run(wrong_key.env("AWS_SECRET_ACCESS_KEY", "wrong"))
        .expect_error("SignatureDoesNotMatch");

    follows_the_log_and_outlasts_a_restore(&seaweed);
    for (name, content_type, caching) in [
        ("report.json", "application/json", "no-cache"),
        ("tile/0/000", "application/octet-stream", "immutable"),
    ] {
        let reply = get(seaweed.s3, &format!("/logs/one/{name}"));
        assert!(
            reply.header("content-type") == Some(content_type)
                && reply.header("cache-control").unwrap().contains(caching),
            "{reply:?}"
        );
    }
}
