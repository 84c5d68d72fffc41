//! What a monitor's store is bound to: the monitor's own key, and one log.
//!
//! A folder that has read nothing is bound to no log, so a first try with a wrong flag does no harm. After that the log
//! may change its key or its origin, but only with a note that extends the history in the store.

use anyhow::{Context, Result, bail};
use onlooker_host::alert::Severity;
use onlooker_tlog::{Signer, VerifierKey};
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::{facts, key};
use crate::kinds::Source;
use crate::poll::{Transaction, Writer};
use crate::status::Polls;
use crate::store::{Db, Store, files};
use crate::tree::stored::{self, StoredTree};
use crate::tree::{Tree, pending};

const IDENTITY: &str = "identity";

#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    pub kind: String,
    pub origin: String,
    /// The monitor's own key, and those that it had before.
    pub vkey: VerifierKey,
    #[serde(default)]
    pub former_vkeys: Vec<VerifierKey>,
}

impl Identity {
    pub fn load(db: Db<'_>) -> Result<Option<Self>> {
        db.fact(IDENTITY)
    }

    pub fn save(&self, db: Db<'_>) -> Result<()> {
        db.set_fact(IDENTITY, self)
    }

    /// Every key that its statements may bear, today's first.
    pub fn vkeys(&self) -> Vec<VerifierKey> {
        [&self.vkey]
            .into_iter()
            .chain(&self.former_vkeys)
            .cloned()
            .collect()
    }
}

/// Opens the store, or makes it and the key.
pub(super) fn open_store(
    config: &Config,
    source: &Source,
    now: u64,
) -> Result<(Store, Signer, Identity)> {
    let Config { folder, key, .. } = config;
    let kind = source.kind();
    let path = folder.join(files::STORE);
    let store = if path.try_exists()? {
        Store::open(&path)?
    } else {
        if !kind.inherits_folder() {
            key.check_first_use(folder, now)?;
        }
        Store::create(&path)?
    };
    if let Some(identity) = store.write(Identity::load)? {
        return Ok((store, key.signer_of(folder, &identity.vkey)?, identity));
    }
    let signer = key.first_signer(folder, &store, kind.inherits_folder(), now)?;
    let vkey = signer.vkey().clone();
    let identity = Identity {
        kind: config.kind.clone(),
        origin: kind.origin().into(),
        vkey,
        former_vkeys: Vec::new(),
    };
    store.write(|db| identity.save(db))?;
    Ok((store, signer, identity))
}

/// Binds the store to the log of today's flags, or refuses them and changes nothing.
pub(super) async fn bind(
    writer: &Writer,
    config: &Config,
    source: &Source,
    identity: Identity,
) -> Result<()> {
    let origin = source.kind().origin();
    let log = match source {
        Source::Tree(kind) => Some(kind.log()),
        Source::Chains(_) => None,
    };
    let (stored, has_read) = writer.write(|tx| {
        Ok((
            StoredTree::find(tx, &identity.origin)?,
            has_read_anything(tx)?,
        ))
    })?;
    let is_same_log = identity.kind == config.kind
        && identity.origin == origin
        && log
            .zip(stored.as_ref())
            .is_none_or(|(log, stored)| log.tree.open(stored.note.as_bytes()).is_ok());
    let starts_as_asked = log
        .zip(stored.as_ref())
        .is_none_or(|(log, stored)| log.starts_as_asked(stored));
    if is_same_log && (has_read || starts_as_asked) {
        return Ok(());
    }
    if !has_read {
        return writer.write(|tx| {
            Store::start_over(tx.db, &[key::KEY_MADE_HERE])?;
            stored.iter().try_for_each(|stored| {
                pending::keep_unverified(tx, origin, &stored.note, "the log")
            })?;
            Identity {
                kind: config.kind.clone(),
                origin: origin.into(),
                ..identity
            }
            .save(tx.db)
        });
    }

    let refusal = format!(
        "{} holds the state of another log, or of this one under another key: {:?}, of kind {}",
        config.folder.display(),
        identity.origin,
        identity.kind
    );
    let Some((log, stored)) = log.zip(stored).filter(|_| identity.kind == config.kind) else {
        bail!(refusal)
    };
    if writer
        .write(|tx| tx.db.fact::<serde_json::Value>(facts::END))?
        .is_some()
    {
        bail!(
            "{refusal}. Its watch is retired, so it takes no new key or origin. To go on, run `onlooker monitor resume`, and start it once with the earlier key"
        );
    }
    let hint = "A new key or origin is taken once the log serves a note under it that extends the history in this folder";
    follow_change(writer, &log.tree, stored, identity)
        .await
        .context(format!("{refusal}. {hint}"))
}

fn has_read_anything(tx: &Transaction<'_>) -> Result<bool> {
    let polls: Polls = tx.db.fact(facts::POLLS)?.unwrap_or_default();
    Ok(polls.checked_at.is_some()
        || tx.db.fact(facts::HAS_READ)? == Some(true)
        || stored::has_any_entry(tx)?
        || tx.findings.has_any_that_stays()?)
}

async fn follow_change(
    writer: &Writer,
    tree: &Tree,
    mut stored: StoredTree,
    identity: Identity,
) -> Result<()> {
    let served = tree.fetch_continuation(&stored).await?;
    writer.write(|tx| {
        stored.set_head(tx, &served.checkpoint, served.note)?;
        if identity.origin != tree.origin {
            stored::rename(tx, &identity.origin, &tree.origin)?;
            stored::add_former_origin(tx, &identity.origin)?;
        }
        let summary = format!(
            "the log is followed under the origin {} and the key {} from now on",
            tree.origin, tree.keys[0]
        );
        tx.findings.alert(
            format!("log-key-{}", tx.now),
            Severity::Info,
            "log key",
            summary,
        )?;
        Identity {
            origin: tree.origin.clone(),
            ..identity
        }
        .save(tx.db)
    })
}
