//! Lists of logs. A list only adds: it never changes or removes a log, and a bad one changes nothing.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_host::client::{self, Client, FetchError, Url};
use onlooker_host::files;
use onlooker_host::http::Bytes;
use onlooker_host::time::Backoff;
use onlooker_tlog::{Hash, VerifierKey, log_list};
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
        let outcome = async { self.apply(list, self.read_list(list, client).await?).await }.await;
        self.metrics.count_list_load(list, outcome.is_ok());
        outcome.with_context(|| format!("cannot use the list {list}"))
    }

    async fn read_list(&self, list: &List, client: &Client) -> Result<Bytes> {
        match list.clone() {
            List::File(path) => Ok(spawn_blocking(move || files::read(&path, MAX_BYTES as u64))
                .await??
                .into()),
            List::Url(url) => {
                let download = client.stream(&url, MAX_BYTES).await?;
                if let Some(time) = download.server_time() {
                    self.check_server_time(list, time);
                }
                Ok(download.collect().await?)
            }
        }
    }

    /// Reloads `list` for ever. After a failure it tries sooner, but never before its server allows.
    pub(crate) async fn follow_list(
        &self,
        list: &List,
        client: &Client,
        mut last_load: Result<()>,
    ) {
        let every = self.options.logs_refresh;
        let mut backoff = Backoff::new(FIRST_RETRY.min(every), every);
        loop {
            let pause = match last_load {
                Ok(()) => {
                    backoff.reset();
                    every
                }
                Err(error) => {
                    let asked = error.downcast_ref().and_then(FetchError::retry_after);
                    let pause = backoff.pause().max(asked.unwrap_or_default());
                    tracing::warn!("{error:#}; trying again in {pause:?}");
                    pause
                }
            };
            tokio::time::sleep(pause).await;
            last_load = self.load_list(list, client).await;
        }
    }

    async fn apply(&self, list: &List, text: Bytes) -> Result<()> {
        let (digest, text) = spawn_blocking(move || (Hash::of(&text).to_hex(), text)).await?;
        if self.store.facts(Fact::AppliedList).await?.contains(&digest) {
            return Ok(());
        }
        let rows = spawn_blocking(move || rows(&text)).await??;
        let mut added = rows.len();
        let mut is_final = true;
        for listed in rows.chunks(ROWS_PER_COMMIT) {
            let present = self.store.insert(listed.to_vec()).await?;
            added = added.saturating_sub(present.len());
            let present: HashMap<_, _> = present.iter().map(|row| (row.id, row)).collect();
            for listed in listed {
                if let Some(known) = present
                    .get(&listed.id)
                    .filter(|known| known.digest != listed.digest)
                {
                    is_final &= self.reconcile(known.open()?, listed.open()?, list).await?;
                }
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

    /// Compares a known log with its entry in `list`, and says whether the list is done with it.
    async fn reconcile(&self, known: Log, listed: Log, list: &List) -> Result<bool> {
        let is_new =
            |key: &&VerifierKey| !known.keys.contains(key) && !known.removed_keys.contains(key);
        let new_key = listed.keys.iter().find(is_new);
        if known.source != Source::Registration {
            if let Some(key) = new_key {
                self.keep_key_change(&known.origin, key, &list.to_string())
                    .await?;
            }
            return Ok(true);
        }
        if let Some(key) = new_key {
            self.keep_clash(&known.origin, key, &list.to_string())
                .await?;
        } else if known.keys == listed.keys && !known.follows_parent() {
            // It is no stranger, though it registered first. A registry goes on following its log.
            let vouch = |log: &mut Log| {
                if log.source == Source::Registration && log.keys == listed.keys {
                    log.source = Source::List;
                    log.expires = None;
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
