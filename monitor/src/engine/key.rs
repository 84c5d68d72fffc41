//! The monitor's signing key. A key and its store belong together: a key that lost its store would sign clean reports on
//! a log that it had caught.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use onlooker_host::files::{create_secret, parent, read, read_text, sync_dir, write_atomic};
use onlooker_tlog::{Hash, Signer, VerifierKey};

use crate::store::{Store, files};

/// The fact that holds the hash of a seed, stored before its file is written.
pub(super) const KEY_MADE_HERE: &str = "key made here";

#[derive(Default)]
pub struct KeyConfig {
    /// `None` for the file in the monitor's folder.
    pub file: Option<PathBuf>,
    /// For a new vkey.
    pub name: Option<String>,
    /// The day on which the operator declared that the key has never reported on this log.
    pub first_use: Option<Date>,
}

impl KeyConfig {
    pub fn path(&self, folder: &Path) -> PathBuf {
        self.file.clone().unwrap_or_else(|| folder.join(files::KEY))
    }

    /// Checks `--name`, and the file of `--key` unless it is yet to be made.
    pub fn check(&self) -> Result<()> {
        let seed = self
            .file
            .as_deref()
            .filter(|path| path.exists())
            .map(read_seed)
            .transpose()?;
        self.named_signer(&seed.unwrap_or_default()).map(drop)
    }

    /// The signer behind `vkey`, if the key file is its key.
    pub(super) fn signer_of(&self, folder: &Path, vkey: &VerifierKey) -> Result<Signer> {
        let path = self.path(folder);
        let signer_at = |path: &Path| anyhow::Ok(Signer::new(vkey.name(), &read_seed(path)?)?);
        // A rotation puts its key in place only once the store names it.
        if signer_at(&staged_path(&path)).is_ok_and(|staged| staged.vkey() == vkey) {
            fs::rename(staged_path(&path), &path)
                .with_context(|| format!("cannot replace {}", path.display()))?;
            sync_dir(parent(&path))?;
        }
        let signer = signer_at(&path)?;
        ensure!(
            signer.vkey() == vkey,
            "{} is not the key of this monitor, {vkey}",
            path.display()
        );
        Ok(signer)
    }

    /// Refuses a key that exists already, for a folder with no state, unless the operator declared its first use today.
    pub(super) fn check_first_use(&self, folder: &Path, now: u64) -> Result<()> {
        // Wide enough for any time zone's today.
        const LEEWAY_S: u64 = 26 * 3600;
        let now = Timestamp::from_second(now.try_into()?)?;
        let noon = self
            .first_use
            .and_then(|day| TimeZone::UTC.to_timestamp(day.at(12, 0, 0, 0)).ok());
        let is_declared =
            noon.is_some_and(|noon| noon.as_second().abs_diff(now.as_second()) <= LEEWAY_S);
        let path = self.path(folder);
        if path.try_exists()? && !is_declared {
            bail!(
                "the key {} exists, but its state in {} does not. Restore the store, or make one from what the monitor published with \
                 `onlooker monitor recover`: without it, this key would sign clean \
                 reports on a log that it had caught. If the key has never reported on this log, pass --first-use {}",
                path.display(),
                folder.join(files::STORE).display(),
                TimeZone::UTC.to_datetime(now).date()
            );
        }
        Ok(())
    }

    /// The signer for a store that serves no key yet. A start that failed may have left that store, so it shows no first
    /// use by itself. A key that `is_inherited` comes with another monitor's state.
    pub(super) fn first_signer(
        &self,
        folder: &Path,
        store: &Store,
        is_inherited: bool,
        now: u64,
    ) -> Result<Signer> {
        let path = self.path(folder);
        let has_vkey = folder.join(files::VKEY).try_exists()?;
        if path.try_exists()? {
            let made_here = store.write(|db| db.fact(KEY_MADE_HERE))?;
            if !is_inherited && made_here != Some(Hash::of(read_seed(&path)?)) {
                self.check_first_use(folder, now)?;
            }
        } else if !has_vkey {
            let seed = new_seed()?;
            self.named_signer(&seed)?;
            store.write(|db| db.set_fact(KEY_MADE_HERE, &Hash::of(seed)))?;
            store.sync()?;
            create_secret(&path, &seed)?;
        }
        // A folder that already has a vkey keeps it, name and all, since verifiers may have pinned it.
        if has_vkey {
            self.signer_of(folder, &read_vkey(folder)?)
        } else {
            self.named_signer(&read_seed(&path)?)
        }
    }

    fn named_signer(&self, seed: &[u8; 32]) -> Result<Signer> {
        // A verifier shows each monitor by its name, so the default one differs with the key.
        let public = Hash::of(Signer::new("unnamed", seed)?.vkey().public());
        let default = format!("onlooker-monitor-{}", hex::encode(&public.0[..4]));
        Signer::new(self.name.as_deref().unwrap_or(&default), seed).context("--name")
    }
}

/// Where the next key waits during a rotation.
pub(super) fn staged_path(key: &Path) -> PathBuf {
    key.with_added_extension("next")
}

pub(super) fn new_seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    aws_lc_rs::rand::fill(&mut seed).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(seed)
}

pub(super) fn read_seed(path: &Path) -> Result<[u8; 32]> {
    let length = |bytes: Vec<u8>| {
        anyhow!(
            "{} holds {} bytes, not a raw 32-byte Ed25519 seed",
            path.display(),
            bytes.len()
        )
    };
    read(path, 1 << 16)?.try_into().map_err(length)
}

pub(super) fn read_vkey(folder: &Path) -> Result<VerifierKey> {
    let path = folder.join(files::VKEY);
    read_text(&path)?
        .parse()
        .with_context(|| format!("{} is damaged", path.display()))
}

/// Puts `vkey` into `folder`, unless it is there.
pub(super) fn write_vkey(folder: &Path, vkey: &VerifierKey) -> Result<()> {
    if read_vkey(folder).is_ok_and(|written| written == *vkey) {
        return Ok(());
    }
    write_atomic(&folder.join(files::VKEY), format!("{vkey}\n").as_bytes())
}
