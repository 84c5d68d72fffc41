mod fixtures;
mod hostile;
mod keys;
mod monitor;
mod sign;

use std::sync::{Arc, Mutex, MutexGuard};

use onlooker_evidence::time::parse as parse_time;
use onlooker_host::http::{self, Request, Response, StatusCode};
use serde_json::{Value, json};

use self::sign::{Key, TENANT};
use crate::support::Server;
use crate::watch::{Watch, is_allowed, query};

/// What a Behavry server serves.
#[derive(Default)]
struct Served {
    heads: Vec<Value>,
    /// The status and body of the key history; a 404 if there is none.
    history: Option<(StatusCode, Value)>,
    /// Takes the place of `history` once that has been asked for.
    next_history: Option<Value>,
    heads_sent: usize,
    /// Takes the place of `heads` once a walk has come to their end.
    next_heads: Option<Vec<Value>>,
}

struct Feed {
    server: Server,
    served: Arc<Mutex<Served>>,
}

impl Served {
    fn answer(&mut self, request: &Request) -> Response {
        match (request.uri().path(), &self.history) {
            _ if !is_allowed(request) => http::text(StatusCode::UNAUTHORIZED, "no"),
            ("/api/v1/audit/anchors/heads", _) => {
                http::json(StatusCode::OK, self.page(request).to_string())
            }
            (path, Some((status, body))) if path.ends_with("/signing-keys") => {
                let response = http::json(*status, body.to_string());
                self.history = self
                    .next_history
                    .take()
                    .map(|next| (StatusCode::OK, next))
                    .or(self.history.take());
                response
            }
            _ => http::not_found(),
        }
    }

    /// A short page does not end the feed.
    fn page(&mut self, request: &Request) -> Value {
        let since = query(request, "since").map(|since| parse_time(&since).unwrap());
        let is_later = |head: &&Value| parse_time(head["period_start"].as_str().unwrap()) > since;
        let heads: Vec<_> = self
            .heads
            .iter()
            .filter(is_later)
            .take(2.max(self.heads.len() / 3))
            .cloned()
            .collect();
        self.heads_sent += heads.len();
        if let Some(next) = self.next_heads.take_if(|_| heads.is_empty()) {
            self.heads = next;
        }
        json!({ "next_since": heads.last().map(|last| &last["period_start"]), "heads": heads })
    }
}

impl Feed {
    fn start() -> Self {
        let served = Arc::new(Mutex::new(Served::default()));
        let shared = served.clone();
        Self {
            server: Server::start(move |request: Request| shared.lock().unwrap().answer(&request)),
            served,
        }
    }

    /// A feed of `heads`, and a monitor of it that pins `key`.
    fn watched(key: &Key, heads: &[Value]) -> (Self, Watch) {
        let feed = Self::start();
        feed.served().heads = heads.into();
        let watch = watch(&feed.server, key);
        (feed, watch)
    }

    fn served(&self) -> MutexGuard<'_, Served> {
        self.served.lock().unwrap()
    }
}

fn watch(server: &Server, key: &Key) -> Watch {
    Watch::new("behavry", &server.url())
        .with("--tenant", TENANT)
        .with_file("--trust", key.anchor())
}
