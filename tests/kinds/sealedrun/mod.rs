mod anchors;
mod bundles;
mod fixtures;
mod folder;
mod guide;
mod hostile;
mod monitor;
mod real;
mod sign;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use onlooker_host::http::{self, Request, Response, StatusCode};
use serde_json::{Value, json};

use self::sign::{Agent, Run};
use crate::support::anchors::merged;
use crate::support::{Finished, Server, onlooker, run};
use crate::watch::{Watch, is_allowed, query};

/// What a recorder serves.
#[derive(Default)]
struct Served {
    identity: Value,
    /// Each run's summary and records.
    runs: Vec<(Value, Vec<Value>)>,
    /// The path and query of each request.
    requests: Vec<String>,
}

struct Recorder {
    server: Server,
    served: Arc<Mutex<Served>>,
}

impl Served {
    fn answer(&mut self, request: &Request) -> Response {
        self.requests.push(request.uri().to_string());
        let number = |name| query(request, name).unwrap().parse().unwrap();
        let page = |items: Vec<&Value>| {
            json!(
                items
                    .iter()
                    .skip(number("offset"))
                    .take(number("limit"))
                    .collect::<Vec<_>>()
            )
        };
        let find = |id: &str| {
            self.runs
                .iter()
                .find(|(summary, _)| summary["run_id"] == id)
        };
        let body = match request.uri().path().split('/').collect::<Vec<_>>()[1..] {
            _ if !is_allowed(request) => return http::text(StatusCode::UNAUTHORIZED, "no"),
            ["api", "identity"] => Some(self.identity.clone()),
            ["api", "runs"] => Some(page(self.runs.iter().map(|(summary, _)| summary).collect())),
            ["api", "runs", id] => find(id).map(|(summary, _)| summary.clone()),
            ["api", "runs", id, "records"] => {
                find(id).map(|(_, records)| page(records.iter().collect()))
            }
            _ => None,
        };
        body.map_or_else(http::not_found, |body| {
            http::json(StatusCode::OK, body.to_string())
        })
    }
}

impl Recorder {
    fn start(identity: Value) -> Self {
        let served = Arc::new(Mutex::new(Served {
            identity,
            ..Served::default()
        }));
        let shared = served.clone();
        Self {
            server: Server::start(move |request: Request| shared.lock().unwrap().answer(&request)),
            served,
        }
    }

    /// A recorder of `agent` that serves `runs`, and a monitor of it.
    fn watched(agent: &Agent, runs: &[&Run]) -> (Self, Watch) {
        let recorder =
            Self::start(json!({ "delegation": agent.delegation, "anchor_public_key": "a key" }));
        recorder.serve(runs);
        let watch = watch(&recorder.server.url(), &agent.principal.id());
        (recorder, watch)
    }

    fn served(&self) -> MutexGuard<'_, Served> {
        self.served.lock().unwrap()
    }

    fn serve(&self, runs: &[&Run]) {
        self.served().runs = runs
            .iter()
            .map(|run| (summary(&run.id, &run.records), run.records.clone()))
            .collect();
    }
}

fn summary(run_id: &str, records: &[Value]) -> Value {
    let last_hash = &records.last().unwrap()["hash"];
    json!({ "run_id": run_id, "first_seq": records[0]["seq"], "record_count": records.len(), "last_hash": last_hash })
}

fn watch(log: &str, principal: &str) -> Watch {
    Watch::new("sealedrun", log).with("--principal", principal)
}

/// What `onlooker verify --json` said.
struct Verified {
    finished: Finished,
    json: Value,
}

impl Verified {
    /// Expects the exit code, and `text` somewhere in the report.
    #[track_caller]
    fn expect(self, code: i32, text: &str) -> Value {
        assert!(
            self.finished.expect_code(code).stdout.contains(text),
            "no {text:?} in {:#}",
            self.json
        );
        self.json
    }
}

fn verify(bundle: &[u8], trust: &Value, flags: &[&str]) -> Verified {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("run.zip"), bundle).unwrap();
    std::fs::write(dir.path().join("trust.json"), trust.to_string()).unwrap();
    let finished = run(
        onlooker(["verify", "run.zip", "--trust", "trust.json", "--json"])
            .args(flags)
            .current_dir(&dir),
    );
    Verified {
        json: serde_json::from_str(&finished.stdout).unwrap_or_default(),
        finished,
    }
}

/// Verifies against the monitor's word in `source`, which is inside its folder.
fn verify_against(watch: &Watch, source: &str, bundle: &[u8], more_trust: Value) -> Verified {
    let monitor = json!({ "vkey": watch.vkey(), "class": "customer", "max_age_s": 3600 });
    let trust = merged(
        json!({ "principals": [watch.report().origin], "monitors": [monitor] }),
        more_trust,
    );
    verify(
        bundle,
        &trust,
        &[
            "--monitors",
            watch.state().join(Path::new(source)).to_str().unwrap(),
        ],
    )
}
