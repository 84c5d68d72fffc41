//! `--admin-listen`.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::witness::{Log, Site};
use crate::support::{self, Process, Reply};

on_each_store!(
    each_command_takes_effect_at_once,
    a_long_listing_comes_in_pages
);

struct Admin {
    address: SocketAddr,
    token: String,
}

impl Admin {
    fn start(site: &Site, logs: &[&Log], flags: &[&str]) -> (Process, Self) {
        let address = support::free_address();
        let mut witness = site.start_with(
            logs,
            &[&["--admin-listen", &address.to_string()], flags].concat(),
        );
        witness.wait_for_stderr("admin is at");
        let token = fs::read_to_string(site.state.join("admin.token"))
            .unwrap_or_default()
            .trim()
            .into();
        (witness, Self { address, token })
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        let credentials = format!("Authorization: Bearer {}", self.token);
        support::http::request(self.address, method, path, &[&credentials], body.as_bytes())
            .unwrap()
    }

    fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    fn order(&self, command: &str, body: Value) -> Reply {
        self.send("POST", &format!("/logs/{command}"), &body.to_string())
    }
}

fn each_command_takes_effect_at_once(site: Site) {
    let old = Log::new("a.example/\u{9b}\u{202e}");
    let new = old.rekeyed();
    let named = json!({"origin": old.origin});
    let (witness, admin) = Admin::start(&site, &[], &[]);
    let added = admin.order(
        "add",
        json!({"vkey": old.vkey(), "qpd": 1440, "contact": "ops@example.org"}),
    );
    assert_eq!(
        (added.status, added.json()),
        (200, site.listed(&old).unwrap())
    );
    assert_eq!(
        (&added.json()["qpd"], &added.json()["contact"]),
        (&json!(1440), &json!("ops@example.org"))
    );
    assert_eq!(site.register(&old.registry(1)), 200);
    site.cosign(&old, 0, 3);

    assert_eq!(admin.order("pause", named.clone()).json()["paused"], true);
    assert_eq!(
        [
            site.add(&old, 3, 4).status,
            site.add(&old.registry(1), 0, 1).status
        ],
        [403, 403]
    );
    assert_eq!(
        admin.order("resume", named).json()["last_refusal"]["reason"],
        "paused"
    );
    let bastion = json!({"origin": old.origin, "bastion": support::free_address().to_string()});
    for (command, left) in [("add-bastion", 1), ("remove-bastion", 0)] {
        let changed = admin.order(command, bastion.clone()).json();
        assert_eq!(changed["bastions"].as_array().unwrap().len(), left);
    }
    assert_eq!(
        admin.order("add-key", json!({"vkey": new.vkey()})).status,
        200
    );
    assert_eq!(
        admin
            .order("remove-key", json!({"vkey": old.vkey()}))
            .json()["keys"],
        json!([new.vkey()])
    );
    assert_eq!(
        [
            site.add(&old, 3, 4).status,
            site.add(&new.fork(0, 1), 3, 3).status
        ],
        [403, 422]
    );
    site.cosign(&new.registry(1), 0, 1);
    assert_eq!(
        admin.order("reset-times", json!({})).json(),
        json!({"reset": 0})
    );

    let logs = admin.get("/logs");
    let incidents = admin.get("/incidents");
    assert_eq!(
        (
            logs.json()["logs"].as_array().unwrap().len(),
            &logs.json()["next"]
        ),
        (2, &Value::Null)
    );
    assert_eq!(incidents.json()["incidents"][0]["origin"], old.origin);
    assert!(witness.stderr().contains("admin: remove-key"));
    assert!(
        logs.text().is_ascii()
            && incidents.text().is_ascii()
            && !witness.stderr().contains(['\u{9b}', '\u{202e}'])
    );
}

fn a_long_listing_comes_in_pages(site: Site) {
    let key = Log::new("key");
    let logs: Vec<_> = (0..1001)
        .map(|n| Log {
            origin: format!("log {n}"),
            ..key.clone()
        })
        .collect();
    let (_witness, admin) = Admin::start(&site, &logs.iter().collect::<Vec<_>>(), &[]);
    let first = admin.get("/logs").json();
    let second = admin
        .get(&format!("/logs?after={}", first["next"].as_str().unwrap()))
        .json();
    assert_eq!(second["next"], Value::Null);
    let listed = [&first, &second]
        .into_iter()
        .flat_map(|page| page["logs"].as_array().unwrap());
    let mut origins: Vec<_> = listed.map(|log| log["origin"].as_str().unwrap()).collect();
    origins.sort_by_key(|origin| origin[4..].parse::<u32>().unwrap());
    assert_eq!(
        origins,
        logs.iter().map(|log| &log.origin).collect::<Vec<_>>()
    );
}

#[test]
fn a_bad_order_names_its_cause_and_changes_nothing() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let (_witness, admin) = Admin::start(&site, &[&log], &[]);
    let before = admin.get("/logs").json();
    for (command, body, status, cause) in [
        (
            "pause",
            json!({"origin": "b.example"}),
            404,
            "no log has the origin",
        ),
        ("pause", json!({}), 400, "missing field `origin`"),
        (
            "add",
            json!({"vkey": log.vkey(), "qps": 1}),
            400,
            "unknown field `qps`",
        ),
        ("add", json!({"vkey": log.vkey(), "qpd": 0}), 400, "nonzero"),
        (
            "add",
            json!({"vkey": "a.example"}),
            400,
            "a verifier key reads",
        ),
        (
            "add",
            json!({"vkey": log.vkey(), "origin": "a\nb"}),
            400,
            "control character",
        ),
        (
            "add",
            json!({"vkey": log.vkey(), "contact": "x".repeat(20_000)}),
            413,
            "larger than the limit",
        ),
        (
            "add-key",
            json!({"vkey": site.vkey(), "origin": log.origin}),
            400,
            "a witness's key",
        ),
        (
            "remove-key",
            json!({"vkey": log.rekeyed().vkey()}),
            409,
            "does not have that key",
        ),
        (
            "reset-times",
            json!({"origin": log.origin}),
            400,
            "takes no fields",
        ),
        ("forget", json!({"origin": log.origin}), 404, "not found"),
    ] {
        let reply = admin.order(command, body);
        assert!(
            reply.status == status && reply.text().contains(cause),
            "{command}: {} {}",
            reply.status,
            reply.text()
        );
    }
    let statuses = [
        admin.get("/logs?after=1"),
        admin.get("/logs/pause"),
        admin.send("POST", "/logs", ""),
    ];
    assert_eq!(statuses.map(|reply| reply.status), [400, 405, 405]);
    assert_eq!(admin.get("/logs").json(), before);
}

#[test]
fn only_the_current_token_is_obeyed_and_only_on_the_admin_port() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let metrics = support::free_address();
    let (witness, admin) =
        Admin::start(&site, &[&log], &["--metrics-listen", &metrics.to_string()]);
    let file = site.state.join("admin.token");
    let named = json!({"origin": log.origin});
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let pause = |address, token: &str| {
        Admin {
            address,
            token: token.into(),
        }
        .order("pause", named.clone())
        .status
    };
    assert_eq!(
        [
            pause(site.address, &admin.token),
            pause(metrics, &admin.token)
        ],
        [404, 404]
    );
    assert_eq!(
        [
            pause(admin.address, ""),
            pause(admin.address, &admin.token[1..])
        ],
        [401, 401]
    );
    let statuses = ["/logs", "/incidents", "/metrics", "/readyz"]
        .map(|path| support::get(admin.address, path).status);
    assert_eq!(statuses, [401, 401, 200, 200]);

    fs::write(&file, "").unwrap();
    assert_eq!(
        [
            pause(admin.address, "x"),
            pause(admin.address, &admin.token)
        ],
        [503, 503]
    );
    let next = "the-next-token-0123456789";
    fs::write(&file, format!("\u{feff} {next} \r\n\r\n")).unwrap();
    assert_eq!(pause(admin.address, &admin.token), 401);
    site.cosign(&log, 0, 1);
    assert_eq!(pause(admin.address, next), 200);
    assert!(!witness.stderr().contains(&admin.token) && !witness.stderr().contains(next));
}

#[test]
fn a_weak_token_or_an_unprotected_port_is_refused_before_anything_is_made() {
    let site = Site::sqlite();
    let address = support::free_address();
    let refusal = |flags: &[&str]| support::run(&mut site.server(flags));
    refusal(&["--admin-listen", &format!(":{}", address.port())]).expect_error("in the clear");
    let flags = [
        "--admin-listen",
        &address.to_string(),
        "--admin-token-file",
        &site.write("token", "hunter2"),
    ];
    refusal(&flags).expect_error("at least 22");
    assert!(!site.state.exists());
}

#[test]
#[ignore = "needs curl"]
fn off_loopback_it_speaks_only_tls() {
    let site = Site::sqlite();
    let port = support::free_address().port();
    support::write_certificate(site.path("").as_ref());
    let cert = site.path("tls.pem");
    let key = site.path("tls.key");
    let token = "a-token-of-the-operators-own";
    let flags = [
        "--admin-listen",
        &format!(":{port}"),
        "--admin-token-file",
        &site.write("token", token),
    ];
    let mut witness = site.start(&[&flags[..], &["--tls-cert", &cert, "--tls-key", &key]].concat());
    witness.wait_for_stderr("admin is at https://");
    let curl = |scheme: &str| {
        let url = format!("{scheme}://127.0.0.1:{port}/logs");
        support::run(Command::new("curl").args([
            "-sf",
            "--cacert",
            &cert,
            "--oauth2-bearer",
            token,
            &url,
        ]))
        .stdout
    };
    assert_eq!(
        [curl("https"), curl("http")],
        ["{\"logs\":[],\"next\":null}\n", ""]
    );
}

#[test]
#[ignore = "needs curl"]
fn the_guides_commands_work() {
    let site = Site::sqlite();
    let log = Log::new("a.example/log");
    let address = support::free_address();
    let guide = support::guide::read("docs/witness-admin.md")
        .replace("127.0.0.1:7380", &site.address.to_string());
    let guide = guide.replace("127.0.0.1:7383", &address.to_string());
    let [server, orders] = support::guide::scripts(&guide)[..] else {
        panic!("the guide has two examples")
    };
    let shell = |script: &str| support::guide::shell(script, site.path("").as_ref());
    let _witness = Process::listening(&mut shell(&format!("exec {server}")), address);
    let printed = support::run(
        shell(orders)
            .env("LOG_VKEY", log.vkey())
            .env("ORIGIN", &log.origin),
    )
    .expect_code(0);
    let listing: Value = serde_json::from_str(printed.stdout.lines().last().unwrap()).unwrap();
    assert_eq!(
        (&listing["logs"][0]["qpd"], &listing["logs"][0]["paused"]),
        (&json!(1440), &json!(true))
    );
    assert_eq!(site.add(&log, 0, 1).status, 403);
}
