//! The about page that witness-network.org asks of its witnesses.

use askama::Template;
use onlooker_host::client;
use onlooker_tlog::{KeyType, VerifierKey};
use serde_json::Value;

use crate::lists::List;
use crate::{Options, Witness};

#[derive(Template)]
#[template(path = "about.html")]
pub struct About<'a> {
    name: &'a str,
    keys: &'a [VerifierKey],
    options: &'a Options,
    logs: i64,
    urls: Vec<String>,
    /// A file's path is nobody else's business.
    list_urls: Vec<String>,
    refresh: humantime::FormattedDuration,
    registration_ttl: humantime::FormattedDuration,
    url: String,
    vkey: String,
}

impl About<'_> {
    /// JSON's strings are YAML's too.
    fn quoted(text: &str) -> Value {
        text.into()
    }
}

impl Witness {
    /// The inside of the page, for `page::respond`.
    pub fn about(&self) -> About<'_> {
        let (options, keys) = (&self.options, self.keyring.verifier_keys());
        let urls = match &options.public_url {
            Some(url) => vec![client::redact(url).trim_end_matches('/').to_owned()],
            None => self.urls.get().cloned().unwrap_or_default(),
        };
        // During a rotation, newcomers should pin the key that stays.
        let newest = keys.iter().rfind(|key| key.kind() == KeyType::Cosignature);
        About {
            name: self.keyring.name(),
            keys,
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
            url: urls.last().cloned().unwrap_or_default(),
            urls,
            vkey: newest.map(VerifierKey::to_string).unwrap_or_default(),
        }
    }
}
