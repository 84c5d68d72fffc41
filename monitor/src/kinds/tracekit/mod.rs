//! A Tracekit signer: its record log, a registry for each tenant, and its Rekor anchors.

mod options;
mod records;
mod registries;
mod rekor;
mod rules;
mod sql;
mod takeover;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::tracekit::{is_registry_origin, open_note};
use onlooker_tlog::{Checkpoint, KeyType, NoteError, SignedCheckpoint};

pub use self::options::TracekitOptions;
use self::records::{Decoder, Records};
use self::rekor::Rekor;
use self::rules::leaves::{self, LEAVES};
use self::rules::log_chain::LogChain;
use super::interface::{Kind, Source, TreeKind};
use super::pins::{PinChange, Pins};
use super::setup::Setup;
use super::tiled::{self, TiledLog};
use crate::poll::{Poll, Transaction};
use crate::tree::{HashesOnly, Tree};

pub const FLAGS: &[&[&str]] = &[tiled::FLAGS, &["allow", "leaf-window", "rekor"]];

struct Tracekit {
    log: TiledLog,
    config: rules::Config,
    decoder: Arc<Decoder>,
    leaf_window: Duration,
    rekor: Option<Rekor>,
    folder: PathBuf,
}

fn open_served(note: &[u8], tree: &Tree) -> Result<SignedCheckpoint> {
    let origin = Checkpoint::unverified(note)?.origin;
    ensure!(
        origin == tree.origin,
        NoteError::Origin("not the one of --log-key".into())
    );
    Ok(open_note(note, &tree.keys, &tree.policy)?)
}

pub fn open(setup: &Setup<'_>, options: &TracekitOptions) -> Result<Source> {
    let trust = setup.options.read_trust()?;
    let log = TiledLog::new(setup, &trust, open_served)?;
    ensure!(
        log.tree.keys[0].kind() == KeyType::Ed25519,
        "a Tracekit log's --log-key is its Ed25519 key, of type 0x01"
    );
    let allowed = options.allow.iter().copied().collect();
    Ok(Source::Tree(Box::new(Tracekit {
        rekor: Rekor::new(options, &log.tree, setup.networks.for_others())?,
        config: rules::Config {
            allowed,
            trust,
            witnessing: log.witnessing.clone(),
        },
        log,
        decoder: Arc::default(),
        leaf_window: options.leaf_window(),
        folder: setup.folder.into(),
    })))
}

impl Tracekit {
    async fn read_all(&self, poll: &Poll<'_>) -> Result<()> {
        let reading = if self.log.reads_records {
            self.log
                .follow(
                    poll,
                    &mut Records::new(&self.log.tree, &self.decoder, &self.config, poll),
                )
                .await?
        } else {
            self.log.follow(poll, &mut HashesOnly).await?
        };
        let Some(reading) = reading else {
            return Ok(());
        };
        if reading.entries_not_found && self.log.reads_records {
            poll.unfinished(
                "a signer serves records only with `metrics.serve_records: true` in signer.yaml; \
                 set that, or watch it with --without-records",
            );
        }
        self.read_registries(poll, &reading).await?;
        match &self.rekor {
            Some(rekor) => rekor.check_anchors(poll, &self.log.tree).await,
            None => Ok(()),
        }
    }
}

impl Kind for Tracekit {
    fn origin(&self) -> &str {
        &self.log.tree.origin
    }

    fn rules(&self) -> Vec<&'static str> {
        let mut names = self.log.rules();
        if self.log.reads_records {
            names.extend(rules::names());
        } else {
            names.push(LEAVES);
        }
        names.extend(self.rekor.as_ref().map(|_| rekor::ANCHORS));
        names
    }

    fn migrations(&self) -> &'static [&'static str] {
        sql::MIGRATIONS
    }

    fn pins(&self) -> Pins {
        self.log.pins()
    }

    fn judge_again(&self, tx: &Transaction<'_>, _change: &PinChange) -> Result<()> {
        if self.log.judge_again(tx)? {
            sql::forget_records(tx.db)
        } else {
            Ok(())
        }
    }

    fn inherits_folder(&self) -> bool {
        takeover::is_possible(&self.folder)
    }

    fn start(&self, tx: &Transaction<'_>) -> Result<()> {
        if self.inherits_folder() {
            takeover::import(tx, &self.folder, self)
        } else {
            Ok(())
        }
    }

    fn started(&self) -> Result<()> {
        if self.inherits_folder() {
            takeover::finish(&self.folder)
        } else {
            Ok(())
        }
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.read_all(poll))
    }
}

impl TreeKind for Tracekit {
    fn log(&self) -> &TiledLog {
        &self.log
    }

    fn waits_on_others(&self) -> bool {
        self.log.has_contacts() || self.rekor.is_some()
    }

    fn consult<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.log
                .consult(poll, poll.write(LogChain::load)?.last_time)
                .await?;
            self.compare_registry_notes(poll).await?;
            match &self.rekor {
                Some(rekor) => rekor.scan(poll).await,
                None => Ok(()),
            }
        })
    }

    fn submit(&self, tx: &Transaction<'_>, note: &str) -> Result<()> {
        let origin = Checkpoint::unverified(note.as_bytes())?.origin;
        let registry = is_registry_origin(&origin, self.origin())
            .then(|| self.registry(&origin))
            .transpose()?;
        registry.as_ref().unwrap_or(&self.log.tree).submit(tx, note)
    }

    fn describe(&self, tx: &Transaction<'_>, statement: &mut Statement) -> Result<()> {
        // A final statement never goes stale, so it must not be made while a leaf may yet turn out to be missing.
        let closed_at = LogChain::load(tx)?.closed_at;
        if closed_at.is_some() && !leaves::is_any_owed(tx)? {
            statement.closed_at_seq = closed_at;
        }
        Ok(())
    }
}
