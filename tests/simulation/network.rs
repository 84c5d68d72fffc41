//! The log's server, its witness and a second monitor, with all that goes wrong between them and the monitor.

use std::sync::Arc;
use std::time::Duration;

use onlooker_evidence::documents::statement::{self, Statement};
use onlooker_evidence::tracekit::sample::{Log, Tree};
use onlooker_tlog::{Hash, Signer};
use serde_json::json;

use crate::signer::{served, the_witness, trees};
use crate::support::in_process::{DAY, Request, Response};
use crate::support::monitor::damage_last_signature;

pub const LOG: &str = "log.example";
pub const WITNESS: &str = "witness.example";
pub const PEER: &str = "peer.example";
/// A rate limit allows so many requests in each such period.
const RATE_PERIOD_S: u64 = 5;

pub fn the_peer() -> Signer {
    Signer::new(PEER, &[2; 32]).unwrap()
}

/// Something wrong on the way to the log. A prefix says which paths it touches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// Every request gets this status.
    Outage(u16),
    Missing(&'static str),
    /// A cache serves what it held when the trouble began.
    Stale(&'static str),
    /// A cache has flipped a bit.
    Damaged(&'static str),
    /// A cache has changed a character in the signature of each bundle's last record.
    DamagedSignature,
    RateLimit {
        requests: u32,
        says_retry_after: bool,
    },
}

impl Trouble {
    /// Whether the monitor cannot tell it from a log that keeps data back.
    pub fn looks_like_withholding(self) -> bool {
        !matches!(self, Self::Outage(_) | Self::RateLimit { .. })
    }
}

pub struct Network {
    pub log: Arc<Log>,
    pub trouble: Option<Trouble>,
    /// What a [`Trouble::Stale`] serves.
    pub cached: Arc<Log>,
    /// What the witness has been shown, or `None` while it is down.
    pub at_witness: Option<Arc<Log>>,
    /// The same of the second monitor.
    pub at_peer: Option<Arc<Log>>,
    /// After this many more requests, none is answered.
    pub hangs_after: Option<u32>,
    /// The rate limit's current period, and the requests in it.
    used: (u64, u32),
}

impl Network {
    pub fn new(log: Arc<Log>) -> Self {
        Self {
            trouble: None,
            cached: log.clone(),
            at_witness: Some(log.clone()),
            at_peer: Some(log.clone()),
            hangs_after: None,
            used: (0, 0),
            log,
        }
    }

    pub fn answer(&mut self, request: &Request<'_>) -> Response {
        match &mut self.hangs_after {
            Some(0) => return Response::status(504).after(Duration::from_secs(DAY)),
            Some(requests) => *requests -= 1,
            None => {}
        }
        match (request.host, &self.at_witness, &self.at_peer) {
            (LOG, ..) => self.answer_for_log(request),
            (WITNESS, Some(shown), _) => answer_for_witness(shown, request),
            (PEER, _, Some(shown)) => answer_for_peer(shown, request),
            _ => Response::status(503),
        }
    }

    fn answer_for_log(&mut self, &Request { path, time, .. }: &Request<'_>) -> Response {
        let mut file = served(&self.log, path);
        match (self.trouble, &mut file) {
            (Some(Trouble::Outage(status)), _) => return Response::status(status),
            (Some(Trouble::Missing(prefix)), _) if path.starts_with(prefix) => file = None,
            (Some(Trouble::Stale(prefix)), _) if path.starts_with(prefix) => {
                file = served(&self.cached, path).or(file);
            }
            (Some(Trouble::Damaged(prefix)), Some(body)) if path.starts_with(prefix) => {
                let at = body.len() - body.len().min(20);
                body[at] ^= 1;
            }
            (Some(Trouble::DamagedSignature), Some(body)) if path.starts_with("tile/entries") => {
                damage_last_signature(body);
            }
            (
                Some(Trouble::RateLimit {
                    requests,
                    says_retry_after,
                }),
                _,
            ) => {
                let period = time.as_secs() / RATE_PERIOD_S;
                let used = if self.used.0 == period {
                    self.used.1
                } else {
                    0
                };
                if used >= requests {
                    let wait = Duration::from_secs(RATE_PERIOD_S - time.as_secs() % RATE_PERIOD_S);
                    return Response::too_many_requests(says_retry_after.then_some(wait));
                }
                self.used = (period, used + 1);
            }
            _ => {}
        }
        Response::file(file)
    }
}

/// It speaks c2sp.org/tlog-witness, and already holds each note that the monitor could feed it.
fn answer_for_witness(shown: &Log, request: &Request<'_>) -> Response {
    let Some(posted) = request.posted else {
        let is_asked = |tree: &&Tree| {
            let origin = Hash::of(tree.signer.vkey().name()).to_hex();
            request.path == format!("{origin}/checkpoint")
        };
        return Response::file(trees(shown).find(is_asked).map(|tree| tree.note().into()));
    };
    let (head, note) = posted.split_once("\n\n").unwrap();
    let is_fed = |tree: &&Tree| note.lines().next() == Some(tree.signer.vkey().name());
    let Some(held) = trees(shown).find(is_fed) else {
        return Response::status(404);
    };
    if head.lines().next() != Some(&format!("old {}", held.size())) {
        Response::with(409, format!("{}\n", held.size()))
    } else if note.starts_with(&held.text()) {
        let cosignature = the_witness().cosign(&held.text(), request.time.as_secs());
        Response::with(200, cosignature)
    } else {
        Response::status(422)
    }
}

fn answer_for_peer(shown: &Log, request: &Request<'_>) -> Response {
    if request.path != statement::FILE_NAME {
        return Response::status(404);
    }
    let describe = |tree: &Tree| {
        json!({
            "origin": tree.signer.vkey().name(), "path": "", "from": 0,
            "size": tree.size(), "root": tree.hashes.root(), "note": tree.note(),
        })
    };
    let now = request.time.as_secs();
    let statement = json!({
        "format": statement::FORMAT, "kind": "tracekit", "origin": shown.origin(), "watched_since": 0,
        "time": now, "checked_at": now, "records_checked": true, "rules_checked": [],
        "trees": trees(shown).map(describe).collect::<Vec<_>>(), "findings": [], "findings_omitted": 0,
    });
    let statement: Statement = serde_json::from_value(statement).unwrap();
    Response::with(200, statement.sign(&the_peer()))
}
