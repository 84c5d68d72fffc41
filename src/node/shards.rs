//! Following a list of logs, so that each of its shards has a monitor, a new one too.
//!
//! What a list last said is kept in its table's folder. The node runs from that, so a list that
//! cannot be read stops no monitor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use onlooker_evidence::watch::shards::{List, ListKind};
use onlooker_host::alert::{Alert, Alerter, Severity};
use onlooker_host::client::{Client, is_loopback, parse_url};
use onlooker_host::text::printable;
use onlooker_host::{files, time};
use onlooker_monitor::Options;
use onlooker_monitor::status::Status;
use onlooker_tlog::VerifierKey;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::config::{ListTable, Role, RoleOptions};
use crate::secrets;

const FILE_NAME: &str = "shards.json";
const MAX_BYTES: usize = 8 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// The operator is told once this many readings in a row have failed.
const FAILURES_TO_ALERT: u32 = 3;
/// A shard is still followed for this long after its end, so that its last entries are read.
const GRACE: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How long a shard that has left its list has to be read to its end. Its server may be gone.
const LAST_READING: Duration = Duration::from_secs(86_400);

/// What a list last said.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Saved {
    shards: Vec<Shard>,
    /// The URL of each log that we cannot read, and why.
    unreadable: BTreeMap<String, String>,
    has_been_read: bool,
    is_failing: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Shard {
    url: String,
    key: VerifierKey,
    /// Whether the list had it from the first. `start-at` is for those alone, or a new shard's first entries would be missed.
    is_original: bool,
    /// When the list was first found to lack it, in Unix seconds.
    #[serde(default)]
    unlisted_at: Option<u64>,
}

/// Where a list leaves the node blind.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Coverage {
    /// The URL of each log of the list that no monitor reads, and why.
    pub not_watched: BTreeMap<String, String>,
    /// Whether the list has yet to be read, cannot be, or has no shard, so that new shards go unnoticed.
    pub is_outdated: bool,
}

impl Shard {
    /// For a folder and a URL. The key's ID keeps two origins apart that differ only in punctuation.
    fn name(&self) -> String {
        let plain = self
            .key
            .name()
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        format!("{plain:.80}-{:08x}", u32::from_be_bytes(self.key.id()))
    }

    /// For one that the list lacks: itself, while it may have unread entries, as after an outage of the node, or has a
    /// conflict, which a list must not be able to hide.
    fn until_read(&self, table: &ListTable, now: u64) -> Option<Self> {
        let unlisted_at = self.unlisted_at.map_or(now, |time| time.min(now));
        let kept = Self {
            unlisted_at: Some(unlisted_at),
            ..self.clone()
        };
        let status = Status::read(&table.template.state.join(self.name())).ok();
        if status.as_ref().is_some_and(Status::has_conflict) {
            return Some(kept);
        }
        let checked_at = status.and_then(|status| status.polls.checked_at);
        if checked_at.is_some_and(|time| time > unlisted_at) {
            return None;
        }
        if now - unlisted_at > LAST_READING.as_secs() {
            tracing::warn!(
                "[{}] gives up on {}, which has left its list and could not be read to its end",
                table.template.table,
                printable(&self.url)
            );
            return None;
        }
        Some(kept)
    }
}

/// Whether `folder` is that of a table with a list, and so holds a folder for each shard that it ever had.
pub fn is_folder_of_list(folder: &Path) -> bool {
    folder.join(FILE_NAME).exists()
}

fn options(table: &ListTable) -> Result<&Options> {
    match &table.template.options {
        RoleOptions::Monitor(options) => Ok(options),
        RoleOptions::Witness(_) => bail!("only a monitor follows a list"),
    }
}

fn kind(table: &ListTable) -> Result<ListKind> {
    match options(table)?.watched.kind_name().as_str() {
        "rekor" => Ok(ListKind::Rekor),
        "static-ct" => Ok(ListKind::StaticCt),
        _ => bail!("`log-list` needs the kind rekor or static-ct"),
    }
}

/// `None` if the list is a file.
fn url(table: &ListTable) -> Result<Option<onlooker_host::client::Url>> {
    let source = &table.list.log_list;
    if !source.contains("://") {
        return Ok(None);
    }
    let url = parse_url(source)
        .map_err(anyhow::Error::msg)
        .context("`log-list`")?;
    ensure!(
        url.scheme() == "https" || is_loopback(&url),
        "`log-list` gives the logs' keys, so its URL must be https"
    );
    Ok(Some(url))
}

fn parse(table: &ListTable, text: &[u8]) -> Result<List> {
    List::parse(text, kind(table)?, Timestamp::now().checked_sub(GRACE)?).context("`log-list`")
}

fn read_file(table: &ListTable) -> Result<List> {
    parse(
        table,
        &files::read(table.list.log_list.as_ref(), MAX_BYTES as u64)?,
    )
}

/// Checks what can be without asking anyone.
pub fn check(table: &ListTable) -> Result<()> {
    kind(table)?;
    ensure!(
        !table.list.log_list_every.is_zero(),
        "`log-list-every` must be more than zero"
    );
    if url(table)?.is_none() {
        read_file(table)?;
    }
    Ok(())
}

impl Saved {
    fn path(table: &ListTable) -> PathBuf {
        table.template.state.join(FILE_NAME)
    }

    fn read(table: &ListTable) -> Result<Self> {
        let path = Self::path(table);
        if !path.try_exists()? {
            return Ok(Self::default());
        }
        let saved = serde_json::from_slice(&files::read(&path, MAX_BYTES as u64)?);
        saved.with_context(|| {
            format!(
                "{} is damaged; remove it, and it is made anew",
                path.display()
            )
        })
    }

    fn after(&self, table: &ListTable, list: List) -> Self {
        let is_original = |key: &VerifierKey| {
            !self.has_been_read
                || self
                    .shards
                    .iter()
                    .any(|known| known.key == *key && known.is_original)
        };
        let listed = list.shards.iter().map(|shard| Shard {
            is_original: is_original(&shard.key),
            url: shard.url.clone(),
            key: shard.key.clone(),
            unlisted_at: None,
        });
        let ending = self
            .shards
            .iter()
            .filter(|known| list.shards.iter().all(|shard| shard.key != known.key))
            .filter_map(|known| known.until_read(table, time::now()));
        Self {
            shards: listed.chain(ending).collect(),
            unreadable: list
                .unreadable
                .into_iter()
                .map(|log| (log.url, log.reason.into()))
                .collect(),
            has_been_read: true,
            is_failing: list.shards.is_empty(),
        }
    }
}

/// The monitors of the shards that the list last had, and what they leave out.
pub fn roles(table: &ListTable) -> Result<(Vec<Role>, Coverage)> {
    let saved = Saved::read(table)?;
    let role = |shard: &Shard| {
        table.role(
            &shard.name(),
            &shard.url,
            &shard.key.to_string(),
            !shard.is_original,
        )
    };
    let roles = saved.shards.iter().map(role).collect::<Result<_>>()?;
    let is_outdated = saved.is_failing || !saved.has_been_read;
    Ok((
        roles,
        Coverage {
            not_watched: saved.unreadable,
            is_outdated,
        },
    ))
}

/// Reads the list for ever, and notifies `changed` whenever [`roles`] would give something else.
pub async fn follow(table: ListTable, alerter: Alerter, changed: Arc<Notify>) {
    let name = &table.template.table;
    let mut failures = 0;
    loop {
        match refresh(&table, &changed).await {
            Ok(()) => failures = 0,
            Err(error) => {
                failures += 1;
                tracing::warn!("[{name}]: {}", printable(&secrets::describe(&error)));
            }
        }
        if failures == FAILURES_TO_ALERT {
            let failing = Saved::read(&table).map(|saved| Saved {
                is_failing: true,
                ..saved
            });
            if let Err(error) = failing.and_then(|saved| save(&table, &saved, &changed)) {
                tracing::warn!("[{name}]: {error:#}");
            }
            let time = time::now();
            let alert = Alert {
                id: format!("{name} list {time}"),
                severity: Severity::Warning,
                kind: "log list".into(),
                origin: format!("[{name}]"),
                summary:
                    "its list cannot be read or has no shard, so new shards go unnoticed; the node's log says why"
                        .into(),
                time,
            };
            // Trying for as long as it takes would keep the list from being read.
            let _ = tokio::time::timeout(RETRY_AFTER, alerter.insist(&alert)).await;
        }
        let every = table.list.log_list_every;
        tokio::time::sleep(if failures == 0 {
            every
        } else {
            every.min(RETRY_AFTER)
        })
        .await;
    }
}

async fn refresh(table: &ListTable, changed: &Notify) -> Result<()> {
    let list = match url(table)? {
        Some(url) => {
            let client = Client::new(&options(table)?.client)?.anonymous();
            parse(
                table,
                &client.get(&url, MAX_BYTES).await.context("`log-list`")?,
            )?
        }
        None => read_file(table)?,
    };
    let before = Saved::read(table)?;
    let saved = before.after(table, list);
    for (url, reason) in saved
        .unreadable
        .iter()
        .filter(|(url, _)| !before.unreadable.contains_key(*url))
    {
        tracing::warn!(
            "[{}] does not watch {}: {reason}",
            table.template.table,
            printable(url)
        );
    }
    if saved != before {
        save(table, &saved, changed)?;
    }
    // A list that is never updated comes to this, as its shards end one by one.
    ensure!(
        !saved.is_failing,
        "`log-list` has no shard that is in use and can be read; is it out of date?"
    );
    Ok(())
}

fn save(table: &ListTable, saved: &Saved, changed: &Notify) -> Result<()> {
    files::create_dir(&table.template.state)?;
    files::write_atomic(&Saved::path(table), &serde_json::to_vec(saved)?)?;
    changed.notify_one();
    Ok(())
}
