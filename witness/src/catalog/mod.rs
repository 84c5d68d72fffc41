//! The operator's changes to the set of logs. Each is a swap, so it is safe while witnesses run on the store, and each
//! can be repeated if it was cut short.

pub(crate) mod registries;

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use onlooker_host::listen::BastionAddress;
use onlooker_tlog::{KeyType, VerifierKey};
use serde::Deserialize;

use crate::clock;
use crate::decide::REPLAY_STORE_SECONDS;
use crate::log::{Log, Source, log_id};
use crate::store::{Fact, Logs, Row, Store};

/// A log that is cosigned without a break can win many swaps in a row.
const MAX_ATTEMPTS: usize = 1000;
const AMENDED_AT_ONCE: usize = 256;

/// An order that cannot be carried out, whatever the state of the database.
#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("no log has the origin {0:?}")]
    UnknownLog(String),
    #[error("the origin {0:?} is empty or holds a control character")]
    Origin(String),
    #[error("that is a witness's key, of type 0x04; give the log's own")]
    WitnessKey,
    #[error("{0:?} does not have that key")]
    NoSuchKey(String),
    #[error("{0:?} does not have that bastion")]
    NoSuchBastion(String),
    #[error("that key was removed; `add-key` restores it")]
    RemovedKey,
    #[error(
        "{0:?} is a registry, and has its log's keys: give the key to that log, or pin the registry with `add`"
    )]
    FollowsParent(String),
}

/// A key and the log that it is for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogKey {
    /// The log's verifier key
    pub vkey: VerifierKey,

    /// The first line of the log's checkpoints, if that is not the key's name
    pub origin: Option<String>,
}

impl LogKey {
    fn parts(&self) -> (&str, &VerifierKey) {
        (
            self.origin.as_deref().unwrap_or(self.vkey.name()),
            &self.vkey,
        )
    }
}

/// Calls `visit` on each of the logs.
pub async fn each_log(
    store: &dyn Store,
    which: Logs,
    mut visit: impl FnMut(Log) -> Result<()>,
) -> Result<()> {
    let mut after = None;
    while let page = store.logs(which, after).await?
        && let Some(last) = page.last()
    {
        after = Some(last.id);
        page.iter().try_for_each(|row| visit(row.open()?))?;
    }
    Ok(())
}

pub async fn find(store: &dyn Store, origin: &str) -> Result<Row> {
    Ok(store
        .get(log_id(origin))
        .await?
        .ok_or_else(|| Mistake::UnknownLog(origin.into()))?)
}

/// Applies `change` to a known log, and gives the result.
pub(crate) async fn amend(
    store: &dyn Store,
    origin: &str,
    change: impl Fn(&mut Log) -> Result<()>,
) -> Result<Log> {
    for _ in 0..MAX_ATTEMPTS {
        let row = find(store, origin).await?;
        let mut log = row.open()?;
        change(&mut log)?;
        let changed = Row::of(&log)?;
        if changed == row || store.swap(row.digest, changed).await? {
            return Ok(log);
        }
    }
    bail!("{origin:?} changed {MAX_ATTEMPTS} times while it was being amended; try again")
}

/// With its own vkey pinned by mistake, a witness would look healthy and refuse every checkpoint.
pub(crate) fn check_log_key(key: &VerifierKey) -> Result<(), Mistake> {
    if key.kind() == KeyType::Cosignature {
        Err(Mistake::WitnessKey)
    } else {
        Ok(())
    }
}

/// Adds a log on the operator's word, or vouches for a known one, unless the key was removed. It gives the log as it
/// then is, and leaves its registries to the caller.
pub(crate) async fn pin(store: &dyn Store, origin: &str, key: &VerifierKey) -> Result<Log> {
    ensure!(
        !origin.is_empty() && !origin.contains(|c| c < ' '),
        Mistake::Origin(origin.into())
    );
    check_log_key(key)?;
    let new = Row::of(&Log::new(
        origin.into(),
        vec![key.clone()],
        Source::Operator,
    ))?;
    match store
        .get(new.id)
        .await?
        .as_ref()
        .map(Row::open)
        .transpose()?
    {
        None => drop(store.insert(vec![new]).await?),
        // A key that replaces one that came by registration has a warning of its own.
        Some(known)
            if known.source != Source::Registration && !known.removed_keys.contains(key) =>
        {
            warn_of_head(&known, key);
        }
        Some(_) => {}
    }
    amend(store, origin, |log| {
        if log.removed_keys.contains(key) {
            return Ok(());
        }
        if !log.keys.contains(key) {
            // The operator's word counts for more than that of whoever registered first.
            if log.source == Source::Registration {
                log.displace_keys();
            }
            log.keys.push(key.clone());
        }
        log.source = Source::Operator;
        log.expires = None;
        Ok(())
    })
    .await
}

/// Whoever gives a known origin a new key may think that this starts a new log.
fn warn_of_head(log: &Log, key: &VerifierKey) {
    if !log.keys.contains(key)
        && let size @ 1.. = log.size()
    {
        tracing::warn!(
            origin = ?log.origin,
            "the tree of size {size} that was cosigned still binds the log under its new key. A log that starts \
             afresh needs another origin"
        );
    }
}

/// Pins a log, and sets what else is given. Its registries get the same quota.
pub async fn add(
    store: &dyn Store,
    key: &LogKey,
    qpd: Option<NonZeroU32>,
    contact: Option<&str>,
) -> Result<Log> {
    let (origin, key) = key.parts();
    let log = pin(store, origin, key).await?;
    ensure!(log.keys.contains(key), Mistake::RemovedKey);
    registries::share_keys(store, &log).await?;
    if let Some(qpd) = qpd {
        amend_with_registries(store, origin, |log| log.qpd = Some(qpd.get())).await?;
    }
    amend(store, origin, |log| {
        contact.inspect(|contact| (*contact).clone_into(&mut log.contact));
        Ok(())
    })
    .await
}

/// A log's registries are paused and resumed with it.
pub async fn set_paused(store: &dyn Store, origin: &str, paused: bool) -> Result<Log> {
    amend_with_registries(store, origin, |log| log.set_paused(paused)).await
}

async fn amend_with_registries(
    store: &dyn Store,
    origin: &str,
    change: impl Fn(&mut Log) + Sync,
) -> Result<Log> {
    let change = |log: &mut Log| {
        change(log);
        Ok(())
    };
    let log = amend(store, origin, change).await?;
    registries::amend_each(store, &log, change).await?;
    Ok(log)
}

pub async fn add_key(store: &dyn Store, key: &LogKey) -> Result<Log> {
    let (origin, key) = key.parts();
    check_log_key(key)?;
    warn_of_head(&find(store, origin).await?.open()?, key);
    amend_keys(store, origin, |log| {
        ensure!(
            !log.follows_parent() || log.removed_keys.contains(key),
            Mistake::FollowsParent(origin.into())
        );
        log.removed_keys.retain(|removed| removed != key);
        if !log.keys.contains(key) {
            log.keys.push(key.clone());
        }
        Ok(())
    })
    .await
}

/// The head stays, even when no key is left.
pub async fn remove_key(store: &dyn Store, key: &LogKey) -> Result<Log> {
    let (origin, key) = key.parts();
    amend_keys(store, origin, |log| {
        if !log.removed_keys.contains(key) {
            ensure!(log.keys.contains(key), Mistake::NoSuchKey(origin.into()));
            log.keys.retain(|own| own != key);
            log.removed_keys.push(key.clone());
        }
        Ok(())
    })
    .await
}

async fn amend_keys(
    store: &dyn Store,
    origin: &str,
    change: impl Fn(&mut Log) -> Result<()>,
) -> Result<Log> {
    let log = amend(store, origin, change).await?;
    registries::share_keys(store, &log).await?;
    Ok(log)
}

/// Running witnesses dial the bastion within seconds.
pub async fn add_bastion(store: &dyn Store, origin: &str, bastion: &BastionAddress) -> Result<Log> {
    find(store, origin).await?;
    store
        .add_facts(Fact::GivenBastion, vec![origin.into()])
        .await?;
    amend(store, origin, |log| {
        log.bastions.insert(bastion.to_string());
        Ok(())
    })
    .await
}

pub async fn remove_bastion(
    store: &dyn Store,
    origin: &str,
    bastion: &BastionAddress,
) -> Result<Log> {
    amend(store, origin, |log| {
        // With none left, the order may be a repeat. Otherwise it may be a slip that leaves the bastion in use.
        ensure!(
            log.bastions.remove(&bastion.to_string()) || log.bastions.is_empty(),
            Mistake::NoSuchBastion(origin.into())
        );
        Ok(())
    })
    .await
}

/// Lets the logs that were cosigned while the clock was over a minute ahead go back to `now`, and counts them.
pub async fn reset_times(store: &dyn Store, dir: &Path, now: u64) -> Result<usize> {
    clock::reset(dir, now)?;
    let mut ahead = Vec::new();
    let find = |log: Log| {
        ahead.extend(
            log.head
                .filter(|head| head.time > now.saturating_add(REPLAY_STORE_SECONDS))
                .map(|_| log.origin),
        );
        Ok(())
    };
    each_log(store, Logs::All, find).await?;
    let reset = |log: &mut Log| {
        if let Some(head) = &mut log.head {
            head.time = head.time.min(now);
            head.ahead = true;
        }
        Ok(())
    };
    amend_all(store, &ahead, reset).await?;
    Ok(ahead.len())
}

/// Many at once, so that they share commits. One that has lapsed meanwhile is passed over.
async fn amend_all(
    store: &dyn Store,
    origins: &[String],
    change: impl Fn(&mut Log) -> Result<()> + Sync,
) -> Result<()> {
    for some in origins.chunks(AMENDED_AT_ONCE) {
        for outcome in join_all(some.iter().map(|origin| amend(store, origin, &change))).await {
            match outcome {
                Err(error) if !matches!(error.downcast_ref(), Some(Mistake::UnknownLog(_))) => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    Ok(())
}
