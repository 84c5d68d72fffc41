//! Moving in: taking over what another witness remembers, so that its key can go on without cosigning a fork.

mod foreign;
mod litewitness;
mod omniwitness;
mod own;
mod polled;
mod tracekit;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_host::{files, time};
use onlooker_tlog::{VerifierKey, log_list};

use self::foreign::Foreign;
pub use self::own::{adopt_copy, carry_over, migrate};
use crate::catalog;
use crate::keys::{FirstUse, Keyring};
use crate::log::{Log, Source};
use crate::state::Identity;
use crate::store::{Fact, Logs, PAGE, Row, Store};

/// What a command took over.
pub struct Moved {
    pub logs: usize,
    pub keyring: Keyring,
}

/// Takes the logs and heads of the store at `path`. `lists` give keys to the logs for which it has none.
pub async fn import(identity: &Identity, path: &Path, lists: &[PathBuf]) -> Result<Moved> {
    // Everything that can be checked without a store comes first, so that a refusal leaves none behind.
    let keys = Keyring::load(&identity.keys, &identity.state.state, &identity.name).await?;
    ensure!(
        !keys.is_new(),
        "name the old witness's key with --key. To go on under a new key instead, run `onlooker witness init` first"
    );
    let vkeys: Vec<_> = keys.verifier_keys().cloned().collect();
    drop(keys);
    let mut old =
        Foreign::read(path, &vkeys).with_context(|| format!("cannot import {}", path.display()))?;
    for list in lists {
        add_keys(&mut old.logs, list)
            .with_context(|| format!("cannot use the list {}", list.display()))?;
    }
    if old.is_of_another_key {
        let known = async { identity.state.open().await?.facts(Fact::WitnessKey).await }
            .await
            .unwrap_or_default();
        ensure!(
            vkeys.iter().all(|vkey| known.contains(&vkey.to_string())),
            "{} is not the store of this --key and --name, so it does not show what that key cosigned",
            path.display()
        );
    }

    let held = identity.hold(FirstUse::Declared).await?;
    merge(&*held.store, &old.logs).await?;
    let now = vec![time::now().to_string()];
    held.store.add_facts(Fact::TakenOverAt, now).await?;
    for log in old.logs.iter().filter(|log| log.keys.is_empty()) {
        tracing::warn!(
            "{:?} keeps its head, but the old store has no key for it: import again with --logs, or run \
             `onlooker witness logs add-key`",
            log.origin
        );
    }
    polled::warn_of(&old.logs);
    // The key is tied to the store last, so an import that is cut short leaves a store on which it cannot sign.
    Ok(Moved {
        logs: old.logs.len(),
        keyring: held.activate().await?.0,
    })
}

fn add_keys(logs: &mut [Log], list: &Path) -> Result<()> {
    let mut keyless: HashMap<_, _> = logs
        .iter_mut()
        .filter(|log| log.keys.is_empty())
        .map(|log| (log.origin.clone(), log))
        .collect();
    for entry in log_list::entries(&files::read_text(list)?)? {
        let entry = entry?;
        if let Some(log) = keyless.remove(&entry.origin) {
            log.keys = vec![entry.key];
            log.qpd = Some(entry.qpd);
            log.contact = entry.contact;
            log.source = Source::List;
        }
    }
    Ok(())
}

async fn merge(store: &dyn Store, logs: &[Log]) -> Result<()> {
    let by_id: HashMap<_, _> = logs.iter().map(|log| (log.id(), log)).collect();
    let rehearse = |mut held: Log| {
        by_id
            .get(&held.id())
            .map_or(Ok(()), |old| combine(&mut held, old))
    };
    catalog::each_log(store, Logs::All, rehearse)
        .await
        .context("nothing was imported")?;
    for logs in logs.chunks(10 * PAGE) {
        for present in store
            .insert(logs.iter().map(Row::of).collect::<Result<_, _>>()?)
            .await?
        {
            let old = by_id
                .get(&present.id)
                .context("the store returned another log")?;
            let mut combined = present.open()?;
            combine(&mut combined, old)?;
            if Row::of(&combined)? != present {
                catalog::amend(store, &old.origin, |held| combine(held, old)).await?;
            }
        }
    }
    Ok(())
}

/// A log that both stores know. Two heads cannot be joined: nothing here shows that one extends the other.
fn combine(held: &mut Log, old: &Log) -> Result<()> {
    let tree = |log: &Log| {
        log.head
            .as_ref()
            .filter(|head| head.size > 0)
            .map(|head| (head.size, head.root))
    };
    match (tree(held), tree(old)) {
        (None, Some(_)) => {
            held.head.clone_from(&old.head);
            held.expires = None;
        }
        (Some(ours), Some(theirs)) => ensure!(
            ours == theirs,
            "{:?} has different heads in the two stores, of size {} here and {} there",
            old.origin,
            ours.0,
            theirs.0
        ),
        (_, None) => {}
    }
    held.bastions.extend(old.bastions.iter().cloned());
    if held.keys.is_empty() && held.removed_keys.is_empty() {
        held.keys.clone_from(&old.keys);
        if old.source == Source::List && held.sponsor.is_none() {
            held.source = old.source;
            held.qpd = old.qpd;
            held.contact.clone_from(&old.contact);
        }
    }
    Ok(())
}

/// A key that we cannot use costs the log its key, never its head.
fn log_key(origin: &str, vkey: &str) -> Option<VerifierKey> {
    vkey.parse()
        .inspect_err(|error| tracing::warn!("leaving out a key of {origin:?}: {error}"))
        .ok()
}
