//! The operator's changes to the set of logs. Each is a swap, so it is safe while witnesses run on the store.

use anyhow::{Context, Result, bail, ensure};
use onlooker_tlog::VerifierKey;

use crate::decide::REPLAY_STORE_SECONDS;
use crate::log::{Log, Source, log_id};
use crate::store::{LogId, Logs, Row, Store};

/// A log that is cosigned without a break can win many swaps in a row.
const MAX_ATTEMPTS: usize = 1000;

/// Calls `visit` on each of the logs.
pub async fn each_log(store: &dyn Store, which: Logs, mut visit: impl FnMut(Log) -> Result<()>) -> Result<()> {
    let mut after = None;
    while let page = store.logs(which, after).await?
        && let Some(last) = page.last()
    {
        after = Some(last.id);
        page.iter().try_for_each(|row| visit(row.open()?))?;
    }
    Ok(())
}

/// Applies `change` to a known log, and gives the result.
pub async fn amend(store: &dyn Store, origin: &str, change: impl Fn(&mut Log) -> Result<()>) -> Result<Log> {
    for _ in 0..MAX_ATTEMPTS {
        let row = store.get(log_id(origin)).await?.with_context(|| format!("no log has the origin {origin:?}"))?;
        let mut log = row.open()?;
        change(&mut log)?;
        let changed = Row::of(&log)?;
        if changed == row || store.swap(row.digest, changed).await? {
            return Ok(log);
        }
    }
    bail!("{origin:?} changed {MAX_ATTEMPTS} times while it was being amended; try again")
}

/// Adds a log on the operator's word, or vouches for a known one. It gives the log as it then is.
pub async fn pin(store: &dyn Store, origin: &str, key: &VerifierKey) -> Result<Log> {
    ensure!(
        !origin.is_empty() && !origin.contains(|c| c < ' '),
        "the origin {origin:?} is empty or holds a control character"
    );
    let new = Log::new(origin.into(), vec![key.clone()], Source::Operator);
    let before = match store.get(new.id()).await? {
        Some(row) => Some(row),
        None => store.insert(vec![Row::of(&new)?]).await?.pop(),
    };
    let Some(before) = before else { return Ok(new) };
    let log = amend(store, origin, |log| {
        // The operator's word counts for more than that of whoever registered first.
        if log.source == Source::Registration && !log.keys.contains(key) {
            log.removed_keys.append(&mut log.keys);
        }
        if !log.keys.contains(key) && !log.removed_keys.contains(key) {
            log.keys.push(key.clone());
        }
        (log.source, log.expires) = (Source::Operator, None);
        Ok(())
    });
    let log = log.await?;
    if log.keys != before.open()?.keys {
        share_keys(store, &log).await?;
    }
    Ok(log)
}

/// A log's registries are paused and resumed with it.
pub async fn set_paused(store: &dyn Store, origin: &str, paused: bool) -> Result<()> {
    amend_with_registries(store, origin, |log| {
        log.paused = paused;
        // A registration that lapsed would take its pause with it.
        log.expires = log.expires.filter(|_| !paused);
    })
    .await
}

/// Each of a log's registries gets the same quota.
pub async fn set_quota(store: &dyn Store, origin: &str, qpd: u32) -> Result<()> {
    amend_with_registries(store, origin, |log| log.qpd = Some(qpd)).await
}

async fn amend_with_registries(store: &dyn Store, origin: &str, change: impl Fn(&mut Log)) -> Result<()> {
    let change = |log: &mut Log| {
        change(log);
        Ok(())
    };
    for registry in registries(store, amend(store, origin, change).await?.id()).await? {
        amend(store, &registry.origin, change).await?;
    }
    Ok(())
}

/// Lets the logs that were cosigned while the clock was over a minute ahead go back to `now`, and counts them.
pub async fn reset_times(store: &dyn Store, now: u64) -> Result<usize> {
    let mut ahead = Vec::new();
    let find = |log: Log| {
        ahead.extend(log.head.filter(|head| head.time > now.saturating_add(REPLAY_STORE_SECONDS)).map(|_| log.origin));
        Ok(())
    };
    each_log(store, Logs::All, find).await?;
    let reset = |log: &mut Log| {
        log.head.iter_mut().for_each(|head| head.time = head.time.min(now));
        Ok(())
    };
    for origin in &ahead {
        amend(store, origin, reset).await?;
    }
    Ok(ahead.len())
}

pub async fn add_key(store: &dyn Store, origin: &str, key: &VerifierKey) -> Result<()> {
    let log = amend(store, origin, |log| {
        log.removed_keys.retain(|removed| removed != key);
        if !log.keys.contains(key) {
            log.keys.push(key.clone());
        }
        Ok(())
    });
    share_keys(store, &log.await?).await
}

/// The head stays, even when no key is left.
pub async fn remove_key(store: &dyn Store, origin: &str, key: &VerifierKey) -> Result<()> {
    let log = amend(store, origin, |log| {
        if !log.removed_keys.contains(key) {
            ensure!(log.keys.contains(key), "{origin:?} does not have that key");
            log.keys.retain(|own| own != key);
            log.removed_keys.push(key.clone());
        }
        Ok(())
    });
    share_keys(store, &log.await?).await
}

/// A registry is signed with its log's keys under its own name, so it follows the log's changes of key.
async fn share_keys(store: &dyn Store, log: &Log) -> Result<()> {
    let follow = |registry: &mut Log| {
        registry.keys = log.keys.iter().map(|key| key.renamed(&registry.origin)).collect::<Result<_, _>>()?;
        registry.keys.retain(|key| !registry.removed_keys.contains(key));
        Ok(())
    };
    for registry in registries(store, log.id()).await? {
        amend(store, &registry.origin, follow).await?;
    }
    Ok(())
}

/// Those that came by `/register` and that the operator has not pinned since.
async fn registries(store: &dyn Store, parent: LogId) -> Result<Vec<Log>> {
    let mut found = Vec::new();
    let keep = |log: Log| {
        found.extend((log.id() != parent && log.source == Source::Registration).then_some(log));
        Ok(())
    };
    each_log(store, Logs::SponsoredBy(parent), keep).await?;
    Ok(found)
}
