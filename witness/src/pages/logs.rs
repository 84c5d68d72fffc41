//! Where a log's operator can look up why the witness does not cosign the log.

use anyhow::Result;
use askama::Template;
use onlooker_host::http::{self, Request, Response, StatusCode};
use onlooker_host::text::printable;
use onlooker_host::{page, time};
use onlooker_tlog::Hash;

use super::policy::Policies;
use crate::Witness;
use crate::log::Source;
use crate::store::LogId;
use crate::summary::{Summary, date};

#[derive(Template)]
#[template(path = "logs.html")]
struct Index<'a> {
    witness: &'a str,
    /// Each log's origin, and its hash.
    logs: Vec<(String, String)>,
    /// `None` while the logs are still being counted.
    total: Option<usize>,
}

#[derive(Template)]
#[template(path = "log.html")]
struct LogPage<'a> {
    witness: &'a str,
    operator: Option<&'a str>,
    now: String,
    /// `None` if the log is unknown or not public, which look the same.
    found: Option<Found>,
}

struct Found {
    log: Summary,
    origin: String,
    keys: Vec<String>,
    policies: Policies,
}

impl Found {
    fn date(seconds: &u64) -> String {
        date(*seconds)
    }

    /// The daily quota, and what is left to use at once.
    fn quota(&self) -> Option<(u32, u64)> {
        self.log.qpd.zip(self.log.quota_left)
    }

    fn how_added(&self) -> &'static str {
        if self.log.source == Source::List {
            "A list"
        } else {
            "The witness's operator"
        }
    }

    /// What the log's operator can do about the last refusal.
    fn advice(&self) -> &'static str {
        match self
            .log
            .last_refusal
            .as_ref()
            .map_or("", |refusal| &refusal.reason)
        {
            "bad-signature" => {
                "If the log has a new key, ask the witness's operator to add it. A changed list does not change the key."
            }
            "unsigned-text" => {
                "Leave the extension lines out, or sign the checkpoint with an Ed25519 key too."
            }
            "wrong-old-size" => {
                "Send a proof from the size below. If the log is smaller than that, it has lost entries that were cosigned."
            }
            "bad-proof" => {
                "Compare the log's tree at the size below with the root below. If they differ, the log has forked, and \
                 cannot be cosigned under this origin again."
            }
            "over-quota" => {
                "Send new checkpoints less often, or ask the witness's operator for a larger quota."
            }
            "witness-outage" => {
                "The fault is the witness's. Try again, and tell its operator if it lasts."
            }
            "long-origin" => "Use a witness that has an Ed25519 key.",
            _ => "Compare the request with c2sp.org/tlog-witness.",
        }
    }
}

impl Witness {
    pub(crate) fn logs_page(&self, request: &Request) -> Response {
        let query = request.uri().query().unwrap_or_default();
        let mut fields = url::form_urlencoded::parse(query.as_bytes());
        if let Some((_, origin)) = fields.find(|(name, _)| name == "origin") {
            return http::redirect(&format!("{}/", Hash::of(&*origin).to_hex()));
        }
        let survey = self.survey();
        let origins = survey.iter().flat_map(|survey| &survey.public);
        let index = Index {
            witness: self.keyring.name(),
            logs: origins
                .map(|origin| (printable(origin).into_owned(), Hash::of(origin).to_hex()))
                .collect(),
            total: survey.as_ref().map(|survey| survey.public_count),
        };
        page::respond(index.witness, &index)
    }

    pub(crate) async fn log_page(&self, id: LogId, request: &Request) -> Result<Response> {
        let log = self.read(id).await?.map(|known| known.log.clone());
        let found = log.filter(|log| log.is_public()).map(|log| Found {
            origin: printable(&log.origin).into_owned(),
            keys: log
                .keys
                .iter()
                .map(|key| printable(&key.to_string()).into_owned())
                .collect(),
            policies: self.policies(std::slice::from_ref(&log), self.addresses(request).first()),
            log: Summary::new(log, &self.refusals),
        });
        let body = LogPage {
            witness: self.keyring.name(),
            operator: self.options.operator.as_deref(),
            now: date(time::now()),
            found,
        };
        let mut response = page::respond(
            body.found
                .as_ref()
                .map_or(body.witness, |found| &found.origin),
            &body,
        );
        if body.found.is_none() {
            *response.status_mut() = StatusCode::NOT_FOUND;
        }
        Ok(response)
    }
}
