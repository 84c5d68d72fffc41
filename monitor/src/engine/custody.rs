//! The commands for a monitor that is stopped: a new key for its store, and a new store for its key.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement::Statement;
use onlooker_host::alert::{AlertOptions, Alerter};
use onlooker_host::client::{Client, ClientOptions};
use onlooker_host::files::{DirLock, create_secret};
use onlooker_tlog::{Signer, VerifierKey};

use super::identity::Identity;
use super::key::{self, KeyConfig};
use super::{facts, take_back};
use crate::clock::WallClock;
use crate::findings::Alerts;
use crate::poll::Writer;
use crate::publish::{Target, guard};
use crate::status::Polls;
use crate::store::{Store, files};

/// Gives the monitor of `folder` a new key, and keeps all that it knows. The new key is the one in `new_key` if that is
/// given. Otherwise it is made, and takes the old one's place in `key_file`. The old key is not needed.
pub fn rotate_key(
    folder: &Path,
    key_file: Option<&Path>,
    new_key: Option<&Path>,
    name: Option<&str>,
) -> Result<VerifierKey> {
    ensure!(
        folder.join(files::STORE).try_exists()?,
        "no monitor has run in {}",
        folder.display()
    );
    let _lock = DirLock::acquire(folder).context("stop the monitor first")?;
    let store = Store::open(&folder.join(files::STORE))?;
    let mut identity = store
        .write(Identity::load)?
        .context("this monitor has no key yet")?;
    let config = KeyConfig {
        file: new_key.or(key_file).map(Into::into),
        ..KeyConfig::default()
    };
    // Until the store names the new key, a kill leaves the old one in force. After that, the next start moves it in.
    let seed_file = new_key.map_or_else(|| key::staged_path(&config.path(folder)), Into::into);
    if !seed_file.try_exists()? {
        create_secret(&seed_file, &key::new_seed()?)?;
    }
    let seed = key::read_seed(&seed_file)?;
    let signer = Signer::new(name.unwrap_or(identity.vkey.name()), &seed).context("--name")?;
    let is_used = identity
        .vkeys()
        .iter()
        .any(|used| used.public() == signer.vkey().public());
    ensure!(
        !is_used,
        "{} holds a key that this monitor has used; give a new one",
        seed_file.display()
    );

    identity
        .former_vkeys
        .push(std::mem::replace(&mut identity.vkey, signer.vkey().clone()));
    store.write(|db| identity.save(db))?;
    store.sync()?;
    config.signer_of(folder, &identity.vkey)?;
    key::write_vkey(folder, &identity.vkey)?;
    Ok(identity.vkey)
}

/// Makes a store in `folder` from the monitor's key and what it published at `place`. Gives the statement there.
pub async fn recover(
    folder: &Path,
    key: &KeyConfig,
    place: &Target,
    clock: Arc<dyn WallClock>,
) -> Result<Statement> {
    let _lock = DirLock::acquire(folder).context("stop the monitor first")?;
    let path = folder.join(files::STORE);
    let store_is_there = || {
        format!(
            "{} exists. If it is damaged, move it away with its -wal and .mark files",
            path.display()
        )
    };
    let vkey = place
        .read(files::VKEY)
        .await?
        .0
        .with_context(|| format!("there is no {} there", files::VKEY))?;
    let vkey: VerifierKey = String::from_utf8_lossy(&vkey)
        .parse()
        .with_context(|| format!("the {} there", files::VKEY))?;
    key.signer_of(folder, &vkey)?;
    let document = guard::statement_at(place)
        .await?
        .context("there is no statement there")?;
    let signed = guard::open_own(&document, std::slice::from_ref(&vkey))
        .context("the statement there is not this key's")?;

    // It is opened if an earlier try was cut short.
    let store = if path.try_exists()? {
        Store::open(&path).with_context(store_is_there)?
    } else {
        Store::create(&path)?
    };
    ensure!(
        store.write(Identity::load)?.is_none(),
        "{}. If it is only old, just start the monitor",
        store_is_there()
    );
    let alerter = Alerter::new(
        &AlertOptions::default(),
        &Client::new(&ClientOptions::default())?,
    )?;
    let writer = Writer::new(store, Alerts::new(&signed.origin, alerter), clock);
    writer.write(|tx| {
        tx.db.set_fact(
            facts::POLLS,
            &Polls {
                watched_since: signed.watched_since,
                ..Polls::default()
            },
        )
    })?;
    take_back::everything(&writer, &signed.origin, &signed, place).await?;
    let identity = Identity {
        kind: signed.kind.clone(),
        origin: signed.origin.clone(),
        vkey,
        former_vkeys: Vec::new(),
    };
    writer.store.write(|db| identity.save(db))?;
    writer.store.sync()?;
    key::write_vkey(folder, &identity.vkey)?;
    Ok(signed)
}
