//! Opening a monitor's folder. A key and its store belong together: a key that lost its store would sign clean reports
//! on a log that it had caught.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use onlooker_evidence::documents::report::utc;
use onlooker_host::files::{self, DirLock};
use onlooker_host::time::now;
use onlooker_tlog::{Hash, Signer, VerifierKey};
use serde::{Deserialize, Serialize};

use crate::alerts::Alerts;
use crate::clock::Clock;
use crate::options::{Kind, Options};
use crate::source::{Source, takeover};
use crate::store::{self, Store};

pub const VKEY_FILE: &str = "monitor.vkey";
const KEY_FILE: &str = "monitor.key";
const DEFAULT_NAME: &str = "onlooker-monitor";
const IDENTITY: &str = "identity";
/// The hash of a seed, stored before its file is written.
const KEY_MADE_HERE: &str = "key made here";

pub struct State {
    pub store: Store,
    pub signer: Signer,
    _lock: DirLock,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    kind: String,
    origin: String,
    vkey: VerifierKey,
}

fn key_path(dir: &Path, key: Option<&Path>) -> PathBuf {
    key.map_or_else(|| dir.join(KEY_FILE), Into::into)
}

fn read_seed(path: &Path) -> Result<[u8; 32]> {
    let length = |bytes: Vec<u8>| {
        anyhow!(
            "{} holds {} bytes, not a raw 32-byte Ed25519 seed",
            path.display(),
            bytes.len()
        )
    };
    files::read(path, 1 << 16)?.try_into().map_err(length)
}

fn read_vkey(dir: &Path) -> Result<VerifierKey> {
    let path = dir.join(VKEY_FILE);
    files::read_text(&path)?
        .parse()
        .with_context(|| format!("{} is damaged", path.display()))
}

/// The signer behind `vkey`, if the key file is its key.
fn signer_of(vkey: &VerifierKey, key_path: &Path) -> Result<Signer> {
    let signer = Signer::new(vkey.name(), &read_seed(key_path)?)?;
    ensure!(
        signer.vkey() == vkey,
        "{} is not the key of this monitor, {vkey}",
        key_path.display()
    );
    Ok(signer)
}

/// Checks `--name`, and the file of `--key` unless it is yet to be made.
pub(crate) fn check_key(options: &Options) -> Result<()> {
    let seed = options
        .key
        .as_deref()
        .filter(|path| path.exists())
        .map(read_seed)
        .transpose()?;
    named_signer(options, &seed.unwrap_or_default()).map(drop)
}

/// For signing beside a monitor that may be running.
pub fn read_signer(dir: &Path, key: Option<&Path>) -> Result<Signer> {
    signer_of(&read_vkey(dir)?, &key_path(dir, key))
}

impl State {
    pub fn open(options: &Options, source: &dyn Source, alerts: Alerts) -> Result<Self> {
        let dir = options.state.as_path();
        let lock = DirLock::acquire(dir)?;
        let (key_path, store_path) = (
            key_path(dir, options.key.as_deref()),
            dir.join(store::FILE_NAME),
        );
        let is_new = !store_path.try_exists()?;
        let inherits = options.kind == Kind::Tracekit && takeover::is_possible(dir);
        if is_new && !inherits {
            check_first_use(options, &key_path, &store_path)?;
        }
        let store = Store::open(&store_path, is_new, alerts)?;
        if store
            .write(Clock::default(), |ledger| ledger.fact::<Identity>(IDENTITY))?
            .is_none()
        {
            provide_key(options, &store, &key_path, inherits)?;
        }
        let signer = store.write(Clock::default(), |ledger| {
            let signer = match ledger.fact::<Identity>(IDENTITY)? {
                Some(Identity { kind, origin, vkey }) => {
                    let ours =
                        (kind.as_str(), origin.as_str()) == (&options.kind.name(), source.origin());
                    ensure!(
                        ours,
                        "{} holds the state of another log: {origin:?}, of kind {kind}",
                        dir.display()
                    );
                    signer_of(&vkey, &key_path)?
                }
                None => {
                    let signer = first_signer(options, &key_path)?;
                    ledger.db.execute_batch(source.schema())?;
                    let (kind, origin) = (options.kind.name(), source.origin().into());
                    ledger.set_fact(
                        IDENTITY,
                        &Identity {
                            kind,
                            origin,
                            vkey: signer.vkey().clone(),
                        },
                    )?;
                    signer
                }
            };
            if inherits {
                takeover::import(ledger, dir, options)?;
            }
            source.resume(ledger)?;
            Ok(signer)
        })?;
        store.sync()?;
        if inherits {
            takeover::finish(dir)?;
        }
        if read_vkey(dir).ok().as_ref() != Some(signer.vkey()) {
            files::write_atomic(
                &dir.join(VKEY_FILE),
                format!("{}\n", signer.vkey()).as_bytes(),
            )?;
        }
        Ok(Self {
            store,
            signer,
            _lock: lock,
        })
    }
}

fn check_first_use(options: &Options, key_path: &Path, store_path: &Path) -> Result<()> {
    // Wide enough for any time zone's today.
    const LEEWAY: Duration = Duration::from_secs(26 * 3600);
    let declared = options
        .first_use
        .is_some_and(|noon| noon.elapsed().unwrap_or_else(|ahead| ahead.duration()) <= LEEWAY);
    let today: String = utc(now())
        .chars()
        .take_while(|&character| character != 'T')
        .collect();
    if key_path.try_exists()? && !declared {
        bail!(
            "the key {} exists, but its state in {} does not. Restore the store: without it, this key would sign clean \
             reports on a log that it had caught. If the key has never reported on this log, pass --first-use {today}",
            key_path.display(),
            store_path.display()
        );
    }
    Ok(())
}

/// For a store that serves no key yet. A start that failed may have left it, so it shows no first use by itself.
fn provide_key(options: &Options, store: &Store, key_path: &Path, inherits: bool) -> Result<()> {
    if key_path.try_exists()? {
        let made_here = store.write(Clock::default(), |ledger| ledger.fact(KEY_MADE_HERE))?;
        if !inherits && made_here != Some(Hash::of(read_seed(key_path)?)) {
            check_first_use(options, key_path, &options.state.join(store::FILE_NAME))?;
        }
    } else if !options.state.join(VKEY_FILE).try_exists()? {
        let mut seed = [0; 32];
        aws_lc_rs::rand::fill(&mut seed)
            .map_err(|_| anyhow!("the system gives no random numbers"))?;
        named_signer(options, &seed)?;
        store.write(Clock::default(), |ledger| {
            ledger.set_fact(KEY_MADE_HERE, &Hash::of(seed))
        })?;
        store.sync()?;
        files::create_secret(key_path, &seed)?;
    }
    Ok(())
}

fn named_signer(options: &Options, seed: &[u8; 32]) -> Result<Signer> {
    Signer::new(options.name.as_deref().unwrap_or(DEFAULT_NAME), seed).context("--name")
}

/// A folder that already has a vkey keeps it, name and all, since verifiers may have pinned it.
fn first_signer(options: &Options, key_path: &Path) -> Result<Signer> {
    if options.state.join(VKEY_FILE).try_exists()? {
        return signer_of(&read_vkey(&options.state)?, key_path);
    }
    named_signer(options, &read_seed(key_path)?)
}
