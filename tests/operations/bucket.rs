//! `--publish s3://…` against a stand-in that records requests and misbehaves on demand.

use std::process::Command;
use std::sync::Arc;

use onlooker_host::http::{self, Method, Request, Response, StatusCode, header};
use onlooker_tlog::Hash;
use parking_lot::Mutex;

use crate::publishing::{Destination, Files, expect_same};
use crate::support::monitor::*;
use crate::support::server::{Answer, Host};
use crate::support::{self, Process, Server};

pub const KEY_ID: &str = "test-key-id";
pub const SECRET: &str = "test-secret-key";
const TOKEN: &str = "test-session-token";

/// Points `monitor` at `endpoint` with the test's keys, and with none of the caller's AWS settings.
pub fn aim_at(monitor: &mut Command, endpoint: &str, destination: &str) {
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
    {
        monitor.env_remove(name);
    }
    monitor.args(["--publish", destination, "--s3-endpoint", endpoint]);
    monitor.envs([
        ("AWS_ACCESS_KEY_ID", KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ]);
    // Whatever might be meant for another host ends at the test's own server.
    monitor.envs([("ALL_PROXY", endpoint), ("NO_PROXY", "127.0.0.1")]);
}

#[derive(Default)]
struct Objects {
    files: Files,
    written: Vec<String>,
    /// Each request's `Authorization`.
    signatures: Vec<String>,
    /// Someone else replaces this object just before the monitor does.
    contested: Option<&'static str>,
}

struct Bucket {
    objects: Arc<Mutex<Objects>>,
    server: Server,
}

impl Objects {
    fn answer(&mut self, request: &Request) -> Response {
        let header = |name| {
            request
                .headers()
                .get(name)
                .map(|value| value.to_str().unwrap())
        };
        self.signatures
            .extend(header(header::AUTHORIZATION).map(Into::into));
        let Some(name) = request.uri().path().strip_prefix("/bucket/a/b/") else {
            return http::not_found();
        };
        if request.method() == Method::PUT && self.contested == Some(name) {
            self.files.insert(name.into(), b"a rival's".into());
        }
        let tag = self
            .files
            .get(name)
            .map(|content| format!("\"{}\"", Hash::of(content).to_hex()));
        if request.method() == Method::PUT {
            let changed =
                header(header::IF_MATCH).is_some_and(|wanted| Some(wanted) != tag.as_deref());
            if changed || header(header::IF_NONE_MATCH).is_some() && tag.is_some() {
                return http::text(StatusCode::PRECONDITION_FAILED, "");
            }
            self.files.insert(name.into(), request.body().to_vec());
            self.written.push(name.into());
        }
        let Some(content) = self.files.get(name) else {
            return http::not_found();
        };
        let mut response = http::json(StatusCode::OK, content.clone());
        response.headers_mut().insert(
            header::ETAG,
            tag.unwrap_or("\"new\"".into()).try_into().unwrap(),
        );
        response
    }
}

impl Bucket {
    fn new() -> Self {
        let objects = Arc::<Mutex<Objects>>::default();
        let held = objects.clone();
        Self {
            objects,
            server: Server::start(move |request| held.lock().answer(&request)),
        }
    }

    fn command(&self, watch: &Watch, flags: &[&str]) -> Command {
        let mut command = watch.command(flags);
        self.aim(&mut command);
        command
    }
}

impl Destination for Bucket {
    fn aim(&self, monitor: &mut Command) {
        aim_at(monitor, &self.server.url(), "s3://bucket/a/b/");
    }

    fn files(&self) -> Files {
        self.objects.lock().files.clone()
    }
}

#[test]
fn only_new_tiles_are_sent_and_before_what_names_them() {
    let (bucket, mut log) = (Bucket::new(), grown(&sample_log(), 300));
    let watch = Watch::of(&log, &[]);
    bucket.poll(&watch, 0);
    bucket.objects.lock().written.clear();
    log.write(ACME, RUN, "tool.call", serde_json::json!({}));
    watch.host.serve(&log);
    bucket.poll(&watch, 0);
    expect_same(&watch, &bucket);
    let mut written = bucket.objects.lock().written.clone();
    // A registry's note is sent again if it was written in the second of the last copy.
    written.retain(|name| !(name.starts_with("registry/") && name.ends_with("/checkpoint")));
    assert_eq!(
        written,
        [
            "tile/0/001.p/55",
            "checkpoint",
            "statement.json",
            "report.json"
        ]
    );
}

#[test]
fn what_a_rival_writes_during_a_copy_is_not_overwritten() {
    for (name, is_first_copy) in ["statement.json", "report.json"]
        .into_iter()
        .flat_map(|name| [(name, true), (name, false)])
    {
        let (bucket, watch) = (Bucket::new(), Watch::of(&sample_log(), &[]));
        if !is_first_copy {
            bucket.poll(&watch, 0);
        }
        bucket.objects.lock().contested = Some(name);
        bucket
            .poll(&watch, 2)
            .expect_error(&format!("someone else wrote {name}"));
        assert_eq!(bucket.files()[name], b"a rival's");
    }
}

#[test]
fn a_bucket_that_hangs_holds_up_neither_polls_nor_the_stop() {
    let (log, bucket) = (sample_log(), Host::new());
    bucket.answer(|_| Answer::silence());
    let watch = Watch::of(&log, &[]);
    let mut command = watch.command(&["--every", "0.05"]);
    aim_at(&mut command, &bucket.url, "s3://bucket");
    let mut monitor = Process::spawn(&mut command);
    monitor.wait_until("the first request", || !bucket.requests().is_empty());
    watch.host.serve(&grown(&log, 5));
    watch.wait_until("more polls", |status| status.checked_size() == 15);
    monitor.terminate().expect_code(0);
}

#[test]
fn a_refusal_is_named_without_its_body_and_a_redirect_is_not_followed() {
    let (watch, bucket, elsewhere) = (Watch::of(&sample_log(), &[]), Host::new(), Host::new());
    let fail = |cause| {
        let mut command = watch.command(&["--once"]);
        aim_at(&mut command, &bucket.url, "s3://bucket");
        let stderr = support::run(command.env("AWS_SESSION_TOKEN", TOKEN))
            .expect_error(cause)
            .stderr;
        let said = stderr + &std::fs::read_to_string(watch.state.join("status.json")).unwrap();
        assert!(!said.contains(TOKEN) && !said.contains(SECRET), "{said}");
    };
    bucket.answer(|_| {
        Answer::with(
            "400 Bad",
            format!("<Error><Code>ExpiredToken</Code><Token-0>{TOKEN}</Token-0></Error>"),
        )
    });
    fail("ExpiredToken");
    assert!(bucket.requests()[0].head.contains(TOKEN));
    let redirect = format!("307 Moved\r\nLocation: {}/", elsewhere.url);
    bucket.answer(move |_| Answer::with(&redirect, ""));
    fail("307");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn credentials_come_only_from_the_source_that_is_named() {
    let (bucket, watch, agent) = (Bucket::new(), Watch::of(&sample_log(), &[]), Host::new());
    let granted = serde_json::json!({
        "AccessKeyId": "granted-key-id", "SecretAccessKey": SECRET, "Token": TOKEN, "Expiration": "2999-01-01T00:00:00Z",
    });
    agent.answer(move |_| Answer::body(granted.to_string()));
    let in_a_container = |flags: &[&str]| {
        let mut command = bucket.command(&watch, flags);
        command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url);
        command.env(
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            watch.write("pod-token", "the pod's"),
        );
        command
    };
    support::run(in_a_container(&["--once"]).env("AWS_ACCESS_KEY_ID", ""))
        .expect_error("AWS_ACCESS_KEY_ID is not set");
    assert!(
        agent.requests().is_empty()
            && bucket.objects.lock().signatures.is_empty()
            && !watch.state.exists()
    );

    support::run(&mut in_a_container(&[
        "--once",
        "--s3-credentials",
        "container",
    ]))
    .expect_code(0);
    expect_same(&watch, &bucket);
    assert!(
        bucket
            .objects
            .lock()
            .signatures
            .iter()
            .all(|signature| signature.contains("Credential=granted-key-id/"))
    );
}

#[test]
fn a_request_for_credentials_follows_no_redirect_and_its_refusal_shows_no_token() {
    let (bucket, watch, agent, elsewhere) = (
        Bucket::new(),
        Watch::of(&sample_log(), &[]),
        Host::new(),
        Host::new(),
    );
    let fail = |cause| {
        let mut command = bucket.command(&watch, &["--once", "--s3-credentials", "container"]);
        command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url);
        command.env(
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            watch.write("pod-token", TOKEN),
        );
        // The agent's answer holds a secret key, which no proxy may see.
        command
            .env("ALL_PROXY", &elsewhere.url)
            .env_remove("NO_PROXY");
        let stderr = support::run(&mut command).expect_error(cause).stderr;
        assert!(
            !stderr.contains(TOKEN) && elsewhere.requests().is_empty(),
            "{stderr}"
        );
    };
    agent.answer(|_| Answer::with("400 Bad", format!("cannot parse the token {TOKEN}")));
    fail("400");
    let redirect = format!("307 Moved\r\nLocation: {}/", elsewhere.url);
    agent.answer(move |_| Answer::with(&redirect, ""));
    fail("307");
}

#[test]
fn a_web_identity_is_exchanged_for_credentials() {
    let (bucket, watch, sts) = (Bucket::new(), Watch::of(&sample_log(), &[]), Host::new());
    sts.answer(|_| {
        Answer::body(format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
             <AccessKeyId>assumed-key-id</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>\
             <SessionToken>{TOKEN}</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
             </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        ))
    });
    let mut command = bucket.command(&watch, &["--once", "--s3-credentials", "web-identity"]);
    command
        .env("AWS_ENDPOINT_URL_STS", &sts.url)
        .env("AWS_ROLE_ARN", "role");
    support::run(command.env(
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        watch.write("identity", "the-pods"),
    ))
    .expect_code(0);
    expect_same(&watch, &bucket);
    let [request] = &sts.requests()[..] else {
        panic!("the credentials were not kept")
    };
    assert!(
        request.head.contains("WebIdentityToken=the-pods"),
        "{request:?}"
    );
    assert!(
        bucket
            .objects
            .lock()
            .signatures
            .iter()
            .all(|signature| signature.contains("Credential=assumed-key-id/"))
    );
}
