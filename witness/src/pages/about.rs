//! The about page that witness-network.org asks of its witnesses.

use anyhow::Result;
use askama::Template;
use onlooker_host::http::{Request, Response};
use onlooker_host::{client, page};
use onlooker_tlog::{KeyType, VerifierKey};
use serde_json::Value;

use super::policy::Policies;
use crate::lists::List;
use crate::log::{Log, log_id};
use crate::{Options, Witness};

/// A witness with more logs than this is a public one, and nobody wants a policy that trusts them all.
const MAX_LOGS_IN_POLICY: usize = 10;

#[derive(Template)]
#[template(path = "about.html")]
struct About<'a> {
    name: &'a str,
    keys: Vec<(String, &'a VerifierKey)>,
    options: &'a Options,
    logs: i64,
    urls: Vec<String>,
    /// A file's path is nobody else's business.
    list_urls: Vec<String>,
    refresh: humantime::FormattedDuration,
    registration_ttl: humantime::FormattedDuration,
    /// Tracekit takes only an Ed25519 witness.
    tracekit_vkey: Option<String>,
    policies: Policies,
}

impl About<'_> {
    /// JSON's strings are YAML's too.
    fn quoted(text: &str) -> Value {
        text.into()
    }

    fn url(&self) -> &str {
        self.urls.first().map_or("WITNESS_URL", String::as_str)
    }
}

impl Witness {
    /// Each key that signs, with words that tell it from the others.
    pub fn labelled_keys(&self) -> Vec<(String, &VerifierKey)> {
        let keys = self.verifier_keys();
        let label = |key: &VerifierKey| {
            let algorithm = if key.kind() == KeyType::MlDsa44 {
                "ML-DSA-44"
            } else {
                "Ed25519"
            };
            let alike: Vec<_> = keys
                .iter()
                .filter(|other| other.kind() == key.kind())
                .collect();
            let age = match alike[..] {
                [_] => "",
                [.., newest] if newest == key => ", new",
                _ => ", old",
            };
            format!("{algorithm} key{age}")
        };
        keys.iter().map(|key| (label(key), key)).collect()
    }

    pub(crate) async fn about_page(&self, request: &Request) -> Response {
        let options = &self.options;
        let urls = self.addresses(request);
        let about = About {
            name: self.keyring.name(),
            keys: self.labelled_keys(),
            options,
            logs: self.metrics.logs.get(),
            list_urls: options
                .lists
                .iter()
                .filter_map(List::url)
                .map(client::redact)
                .collect(),
            refresh: humantime::format_duration(options.logs_refresh),
            registration_ttl: humantime::format_duration(options.registration.registration_ttl),
            tracekit_vkey: self
                .key_to_pin()
                .filter(|key| key.kind() == KeyType::Cosignature)
                .map(ToString::to_string),
            // The page must be there when the store is not.
            policies: self.policies(
                &self.few_public_logs().await.unwrap_or_default(),
                urls.first(),
            ),
            urls,
        };
        page::respond(about.name, &about)
    }

    async fn few_public_logs(&self) -> Result<Vec<Log>> {
        let mut logs = Vec::new();
        if let Some(survey) = self
            .survey()
            .filter(|survey| survey.public_count <= MAX_LOGS_IN_POLICY)
        {
            for origin in &survey.public {
                logs.extend(
                    self.read(log_id(origin))
                        .await?
                        .map(|known| known.log.clone()),
                );
            }
        }
        Ok(logs)
    }
}
