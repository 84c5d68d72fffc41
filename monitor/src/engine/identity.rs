//! Opening a monitor's store, which serves one log and one key.

use anyhow::{Context, Result, ensure};
use onlooker_tlog::{Signer, VerifierKey};
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::key;
use crate::kinds::Source;
use crate::store::{Store, files};

const IDENTITY: &str = "identity";

#[derive(Serialize, Deserialize)]
struct Identity {
    kind: String,
    origin: String,
    /// The monitor's own.
    vkey: VerifierKey,
}

pub(super) fn open_store(config: &Config, source: &Source, now: u64) -> Result<(Store, Signer)> {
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
    let signer = match store.write(|db| db.fact::<Identity>(IDENTITY))? {
        Some(Identity {
            kind: kind_name,
            origin,
            vkey,
        }) => {
            let is_ours = kind_name == config.kind && origin == kind.origin();
            ensure!(
                is_ours,
                "{} holds the state of another log: {origin:?}, of kind {kind_name}",
                folder.display()
            );
            key.signer_of(folder, &vkey)?
        }
        None => {
            let signer = key.first_signer(folder, &store, kind.inherits_folder(), now)?;
            let identity = Identity {
                kind: config.kind.clone(),
                origin: kind.origin().into(),
                vkey: signer.vkey().clone(),
            };
            store.write(|db| db.set_fact(IDENTITY, &identity))?;
            signer
        }
    };
    store
        .migrate_kind(kind.migrations())
        .with_context(|| format!("cannot use the store {}", path.display()))?;
    store.sync()?;
    key::write_vkey(folder, signer.vkey())?;
    Ok((store, signer))
}
