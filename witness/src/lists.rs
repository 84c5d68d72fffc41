//! Lists of logs. A list only adds: it never changes or removes a log, and a bad one changes nothing.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_host::client::{self, Client, Url};
use onlooker_host::files;
use onlooker_host::http::Bytes;
use onlooker_host::time::Backoff;
use onlooker_tlog::{Hash, log_list};
use tokio::task::spawn_blocking;

use crate::log::{Log, Source};
use crate::store::{Fact, Row};
use crate::{Witness, catalog};

/// Room for two million logs.
const MAX_BYTES: usize = 256 << 20;
/// Checkpoints wait behind a transaction, so a long list is added in several.
const ROWS_PER_COMMIT: usize = 10_000;
const FIRST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum List {
    File(PathBuf),
    Url(Url),
}

impl FromStr for List {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            client::parse_url(text).map(Self::Url)
        } else {
            Ok(Self::File(text.into()))
        }
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => client::redact(url).fmt(f),
        }
    }
}

impl List {
    pub fn url(&self) -> Option<&Url> {
        if let Self::Url(url) = self {
            Some(url)
        } else {
            None
        }
    }

    /// Reads and parses a file, and changes nothing. A URL is not fetched.
    pub fn check(&self) -> Result<()> {
        let Self::File(path) = self else {
            return Ok(());
        };
        rows(&files::read(path, MAX_BYTES as u64)?)
            .map(drop)
            .with_context(|| format!("cannot use the list {self}"))
    }

    async fn read(&self, client: &Client) -> Result<Bytes> {
        match self.clone() {
            Self::File(path) => Ok(spawn_blocking(move || files::read(&path, MAX_BYTES as u64))
                .await??
                .into()),
            Self::Url(url) => Ok(client.get(&url, MAX_BYTES).await?),
        }
    }
}

fn rows(list: &[u8]) -> Result<Vec<Row>> {
    let entries = log_list::entries(str::from_utf8(list).context("it is not UTF-8 text")?)?;
    let rows = entries.map(|entry| {
        let log_list::ListedLog {
            key,
            origin,
            qpd,
            contact,
        } = entry?;
        Ok(Row::of(&Log {
            qpd: Some(qpd),
            contact,
            ..Log::new(origin, vec![key], Source::List)
        })?)
    });
    rows.collect()
}

impl Witness {
    pub(crate) async fn load_list(&self, list: &List, client: &Client) -> Result<()> {
        let outcome = async { self.apply(list, list.read(client).await?).await }.await;
        self.metrics.count_list_load(list, outcome.is_ok());
        outcome.with_context(|| format!("cannot use the list {list}"))
    }

    /// Reloads `list` for ever, and sooner after a failure.
    pub(crate) async fn follow_list(&self, list: &List, client: &Client, mut is_loaded: bool) {
        let every = self.options.logs_refresh;
        let mut backoff = Backoff::new(FIRST_RETRY.min(every), every);
        loop {
            if is_loaded {
                backoff.reset();
            }
            tokio::time::sleep(if is_loaded { every } else { backoff.pause() }).await;
            is_loaded = self
                .load_list(list, client)
                .await
                .inspect_err(|error| tracing::warn!("{error:#}"))
                .is_ok();
        }
    }

    async fn apply(&self, list: &List, text: Bytes) -> Result<()> {
        let (digest, text) = spawn_blocking(move || (Hash::of(&text).to_hex(), text)).await?;
        if self.store.facts(Fact::AppliedList).await?.contains(&digest) {
            return Ok(());
        }
        let rows = spawn_blocking(move || rows(&text)).await??;
        let (mut added, mut is_final) = (rows.len(), true);
        for listed in rows.chunks(ROWS_PER_COMMIT) {
            let present = self.store.insert(listed.to_vec()).await?;
            added = added.saturating_sub(present.len());
            let mut registered: HashMap<_, _> = present
                .into_iter()
                .filter(|row| row.sponsor.is_some())
                .map(|row| (row.id, row))
                .collect();
            for (known, listed) in listed
                .iter()
                .filter_map(|listed| Some((registered.remove(&listed.id)?, listed)))
            {
                is_final &= self.reconcile(known.open()?, listed.open()?, list).await?;
            }
        }
        if is_final {
            self.store
                .add_facts(Fact::AppliedList, vec![digest])
                .await?;
        }
        if added > 0 {
            tracing::info!("added {added} logs from {list}");
        }
        Ok(())
    }

    /// Compares a log that came by registration with its entry in `list`, and says whether the list is done with it.
    async fn reconcile(&self, known: Log, listed: Log, list: &List) -> Result<bool> {
        if known.source != Source::Registration {
            return Ok(true);
        }
        if let Some(key) = listed
            .keys
            .iter()
            .find(|key| !known.keys.contains(key) && !known.removed_keys.contains(key))
        {
            self.keep_clash(&known.origin, key, &list.to_string())
                .await?;
        } else if known.keys == listed.keys && !known.follows_parent() {
            // It is no stranger, though it registered first. A registry goes on following its log.
            let vouch = |log: &mut Log| {
                if log.source == Source::Registration && log.keys == listed.keys {
                    (log.source, log.expires) = (Source::List, None);
                }
                Ok(())
            };
            return Ok(catalog::amend(&*self.store, &known.origin, vouch)
                .await?
                .expires
                .is_none());
        }
        // If the registration lapses, the list has the log to add after all.
        Ok(known.expires.is_none())
    }
}
