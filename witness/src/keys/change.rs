//! Changing a witness's keys. Each change takes effect at its next start.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_host::files;
use onlooker_tlog::VerifierKey;

use super::slot::{self, Slot};
use super::{FirstUse, KeyOptions, LoadedKeys, VKEY_FILE, file};
use crate::store::{Fact, Store};

const SLOTS: [Slot; 2] = [Slot::ED25519, Slot::ML_DSA_44];

/// Begins an overlap: makes a successor to each of the keys in `dir`, and gives their vkeys.
pub async fn rotate(dir: &Path, store: &dyn Store) -> Result<Vec<String>> {
    let mut successors = LoadedKeys::none(dir, &name_in(store).await?);
    let mut has_key = false;
    for slot in SLOTS {
        if slot::exists(&slot.path(dir))? {
            has_key = true;
            if !slot::exists(&slot.next().path(dir))? {
                successors.fill(slot.next())?;
            }
        }
    }
    ensure!(
        has_key,
        "{} holds no key. To rotate a --key, run `onlooker witness keys add`",
        dir.display()
    );
    ensure!(
        successors.verifier_keys().count() > 0,
        "a rotation is under way: `onlooker witness keys retire` ends it"
    );
    enrol(successors, store).await
}

/// Lets keys that have never cosigned sign on `store`, and gives their vkeys.
pub async fn add(options: &KeyOptions, dir: &Path, store: &dyn Store) -> Result<Vec<String>> {
    ensure!(!options.keys.is_empty(), "name the key with --key");
    enrol(
        LoadedKeys::given(options, dir, &name_in(store).await?).await?,
        store,
    )
    .await
}

/// Ends an overlap: each successor takes its predecessor's place. Gives the vkeys of the retired keys.
pub fn retire(dir: &Path) -> Result<Vec<String>> {
    let signing = files::read_text(&dir.join(VKEY_FILE))?;
    let signing: Vec<VerifierKey> = signing
        .lines()
        .map(str::parse)
        .collect::<Result<_, _>>()
        .context(VKEY_FILE)?;
    let name = signing
        .first()
        .with_context(|| format!("{VKEY_FILE} is empty"))?
        .name();
    let mut retiring = Vec::new();
    for slot in SLOTS {
        if slot::exists(&slot.next().path(dir))? {
            let old = file::read(&slot.path(dir), name)?;
            let new = file::read(&slot.next().path(dir), name)?;
            ensure!(
                signing.contains(new.vkey()) || !signing.contains(old.vkey()),
                "the new key {} has not signed beside the old one yet: start the witness again first",
                new.label()
            );
            retiring.push((slot, old.vkey().clone()));
        }
    }
    ensure!(
        !retiring.is_empty(),
        "no rotation is under way: `onlooker witness keys rotate` begins one"
    );
    for (slot, vkey) in &retiring {
        let kept = dir.join(format!("retired-{}.key", hex::encode(vkey.id())));
        // A link and not a move, so that a crash never leaves the slot empty.
        match fs::hard_link(slot.path(dir), &kept) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            linked => linked.with_context(|| format!("cannot create {}", kept.display()))?,
        }
        slot::rename(dir, &slot.next().path(dir), &slot.path(dir))?;
    }
    Ok(retiring.iter().map(|(_, vkey)| vkey.to_string()).collect())
}

async fn enrol(keys: LoadedKeys, store: &dyn Store) -> Result<Vec<String>> {
    let new = keys.admit(&store.facts(Fact::WitnessKey).await?, FirstUse::Declared)?;
    store.add_facts(Fact::WitnessKey, new).await?;
    keys.put_in_place()?;
    Ok(keys.verifier_keys().map(ToString::to_string).collect())
}

async fn name_in(store: &dyn Store) -> Result<String> {
    let known = store.facts(Fact::WitnessKey).await?;
    let vkey: VerifierKey = known
        .first()
        .context("the store has no key yet: run `onlooker witness init`")?
        .parse()?;
    Ok(vkey.name().into())
}
