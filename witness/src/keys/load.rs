//! From options to a [`Keyring`], by way of the store.
//!
//! A key may sign only on a store that holds everything it has cosigned. So a store lists its keys, and a key joins
//! that list only when it is made, or when the operator vouches for it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use onlooker_host::files;
use onlooker_tlog::VerifierKey;
use zeroize::Zeroizing;

use super::key::Key;
use super::slot::{self, Slot};
use super::{KeyOptions, Keyring, VKEY_FILE, file};

/// Whether the operator says that the store lacks nothing that these keys cosigned: by `init`, `import` or `keys add`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstUse {
    Declared,
    NotDeclared,
}

/// Keys that cannot sign yet.
pub struct LoadedKeys {
    dir: PathBuf,
    name: String,
    keys: Vec<(Key, History)>,
}

enum History {
    MayHaveSigned,
    /// `unsaved` is the text of its file, unless an earlier start got as far as writing that.
    New {
        slot: Slot,
        unsaved: Option<Zeroizing<String>>,
    },
}

impl Keyring {
    /// Opens the keys that `options` name, and makes in memory those that `dir` lacks. Writes nothing.
    pub async fn load(options: &KeyOptions, dir: &Path, name: &str) -> Result<LoadedKeys> {
        let mut loaded = LoadedKeys::given(options, dir, name).await?;
        let given_ml_dsa = loaded.keys.iter().any(|(key, _)| key.is_ml_dsa());
        let mut slots = Vec::new();
        if options.keys.is_empty() && !options.ml_dsa_44_only {
            slots.push(Slot::ED25519);
        }
        if (options.ml_dsa_44 || options.ml_dsa_44_only) && !given_ml_dsa {
            slots.push(Slot::ML_DSA_44);
        } else if !given_ml_dsa && slot::exists(&Slot::ML_DSA_44.path(dir))? {
            tracing::warn!(
                "{} does not sign without --ml-dsa-44",
                Slot::ML_DSA_44.path(dir).display()
            );
        }
        slots.iter().try_for_each(|&slot| loaded.fill(slot))?;
        for slot in slots {
            if slot::exists(&slot.next().path(dir))? {
                loaded.fill(slot.next())?;
            }
        }
        let has_ed25519 = loaded.keys.iter().any(|(key, _)| !key.is_ml_dsa());
        ensure!(
            !(has_ed25519 && options.ml_dsa_44_only),
            "--ml-dsa-44-only cannot be used with an Ed25519 --key"
        );
        // Dropping a key that logs rely on must be asked for.
        ensure!(
            has_ed25519 || options.ml_dsa_44_only || !slot::exists(&Slot::ED25519.path(dir))?,
            "DIR's Ed25519 key would stop signing: add --key DIR/witness.key to keep it, or --ml-dsa-44-only to drop it"
        );
        Ok(loaded)
    }
}

impl LoadedKeys {
    pub(super) fn none(dir: &Path, name: &str) -> Self {
        Self {
            dir: dir.into(),
            name: name.into(),
            keys: Vec::new(),
        }
    }

    /// Those of `--key`.
    pub(super) async fn given(options: &KeyOptions, dir: &Path, name: &str) -> Result<Self> {
        let mut loaded = Self::none(dir, name);
        for source in &options.keys {
            loaded.push(options.open(source, name).await?, History::MayHaveSigned)?;
        }
        Ok(loaded)
    }

    /// Whether none of the keys can ever have signed. Only then may a store be made for them unasked.
    pub fn is_new(&self) -> bool {
        self.keys
            .iter()
            .all(|(_, history)| matches!(history, History::New { .. }))
    }

    pub fn verifier_keys(&self) -> impl Iterator<Item = &VerifierKey> {
        self.keys.iter().map(|(key, _)| key.vkey())
    }

    /// Checks the keys against those that a store lists, and returns the ones that it must add before [`activate`].
    /// New keys are saved first, so that a store never lists a key that a crash has lost.
    ///
    /// [`activate`]: Self::activate
    pub fn admit(&self, known: &[String], first_use: FirstUse) -> Result<Vec<String>> {
        let known: Vec<VerifierKey> = known
            .iter()
            .map(|vkey| vkey.parse())
            .collect::<Result<_, _>>()
            .context("the store's keys are damaged")?;
        if let Some(other) = known.iter().find(|vkey| vkey.name() != self.name) {
            bail!(
                "this is the store of {:?}, and --name is {:?}",
                other.name(),
                self.name
            );
        }
        let strangers: Vec<_> = self
            .keys
            .iter()
            .filter(|(key, _)| !known.contains(key.vkey()))
            .collect();
        for (key, history) in &strangers {
            match history {
                History::MayHaveSigned => ensure!(
                    first_use == FirstUse::Declared,
                    "the store does not know the key {}, so it may lack what that key cosigned. If the key has never \
                     cosigned, run `onlooker witness keys add`; if it has, `onlooker witness import` its old store",
                    key.label()
                ),
                History::New { slot, .. } => ensure!(
                    slot.is_next || known.iter().all(|vkey| vkey.kind() != slot.kind),
                    "{} is missing, and the store already has such a key. Restore the file, copy it from another \
                     replica, or name the key with --key",
                    slot.path(&self.dir).display()
                ),
            }
        }
        for (_, history) in &strangers {
            if let History::New {
                slot,
                unsaved: Some(text),
            } = history
            {
                files::create_secret(&slot.unused_path(&self.dir), text.as_bytes())?;
            }
        }
        Ok(strangers
            .iter()
            .map(|(key, _)| key.vkey().to_string())
            .collect())
    }

    /// Puts new keys in their places and publishes the vkeys. The store must hold what [`Self::admit`] returned.
    pub fn activate(self) -> Result<Keyring> {
        self.put_in_place()?;
        let path = self.dir.join(VKEY_FILE);
        let lines: String = self
            .verifier_keys()
            .map(|vkey| format!("{vkey}\n"))
            .collect();
        if fs::read(&path)
            .ok()
            .is_none_or(|published| published != lines.as_bytes())
        {
            files::write_atomic(&path, lines.as_bytes())?;
        }
        Ok(Keyring::new(
            self.name,
            self.keys.into_iter().map(|(key, _)| key).collect(),
        ))
    }

    pub(super) fn put_in_place(&self) -> Result<()> {
        for (_, history) in &self.keys {
            if let History::New { slot, .. } = history {
                slot::rename(
                    &self.dir,
                    &slot.unused_path(&self.dir),
                    &slot.path(&self.dir),
                )?;
            }
        }
        Ok(())
    }

    /// Adds the key of `slot`, or a new one if it is empty.
    pub(super) fn fill(&mut self, slot: Slot) -> Result<()> {
        let path = slot.path(&self.dir);
        let unused = slot.unused_path(&self.dir);
        let (key, history) = if slot::exists(&path)? {
            (file::read(&path, &self.name)?, History::MayHaveSigned)
        } else if slot::exists(&unused)? {
            (
                file::read(&unused, &self.name)?,
                History::New {
                    slot,
                    unsaved: None,
                },
            )
        } else {
            let (key, text) = file::generate(&self.name, slot.kind)
                .context("cannot make a key for this --name")?;
            (
                key,
                History::New {
                    slot,
                    unsaved: Some(text),
                },
            )
        };
        ensure!(
            key.vkey().kind() == slot.kind,
            "{} holds a key of the wrong algorithm",
            path.display()
        );
        self.push(key, history)
    }

    fn push(&mut self, key: Key, history: History) -> Result<()> {
        // Verifiers refuse a note with two lines under one key ID.
        ensure!(
            self.verifier_keys()
                .all(|held| held.id() != key.vkey().id()),
            "the key {} is given twice",
            key.label()
        );
        self.keys.push((key, history));
        Ok(())
    }
}
