//! A Tracekit signer: its record log, a registry for each tenant, and its Rekor anchors.

mod records;
mod registries;
mod rekor;
pub(crate) mod takeover;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::tracekit::{is_registry_origin, open_note};
use onlooker_tlog::{Checkpoint, KeyType, NoteError, SignedCheckpoint};

use self::records::{Decoder, Records};
use self::rekor::Rekor;
use super::Source;
use super::tiled::TiledLog;
use crate::ledger::Ledger;
use crate::options::Options;
use crate::poll::Poll;
use crate::rules::keys::{ANNOUNCEMENTS, Announced, SIGNATURES};
use crate::rules::leaves::{self, LEAVES};
use crate::rules::log_chain::{LOG_CHAIN, LOG_CLOSED, LogChain};
use crate::rules::runs;
use crate::rules::signer_reports::SIGNER_REPORTS;
use crate::tree::{HashesOnly, Tree};

const RULE_TABLES: [&str; 9] = [
    "runs",
    "keys",
    "tenants",
    "owed",
    "run_hashes",
    "spans",
    "run_leaves",
    "shared_leaves",
    "lacking_leaves",
];

pub(super) struct Tracekit {
    log: TiledLog,
    announced: Announced,
    decoder: Arc<Decoder>,
    leaf_window: Duration,
    rekor: Option<Rekor>,
}

fn open_served(note: &[u8], tree: &Tree) -> Result<SignedCheckpoint> {
    let origin = Checkpoint::unverified(note)?.origin;
    ensure!(
        origin == tree.origin,
        NoteError::Origin("not the one of --log-key".into())
    );
    Ok(open_note(note, &tree.keys, &tree.policy)?)
}

impl Tracekit {
    pub fn new(options: &Options) -> Result<Self> {
        let trust = options.read_trust()?;
        let log = TiledLog::new(options, &trust, open_served)?;
        ensure!(
            log.tree.keys[0].kind() == KeyType::Ed25519,
            "a Tracekit log's --log-key is its Ed25519 key, of type 0x01"
        );
        Ok(Self {
            rekor: Rekor::new(options, &log.tree)?,
            log,
            announced: Announced {
                allowed: options.allow.iter().copied().collect(),
                trust,
            },
            decoder: Arc::default(),
            leaf_window: options.leaf_window,
        })
    }

    async fn read(&self, poll: &Poll<'_>) -> Result<()> {
        let reading = if self.log.reads_records {
            self.log.follow(poll, &mut Records::new(self, poll)).await?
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

impl Source for Tracekit {
    fn origin(&self) -> &str {
        &self.log.tree.origin
    }

    fn rules(&self) -> Vec<&'static str> {
        let mut rules = self.log.rules();
        if self.log.reads_records {
            rules.extend(
                [LOG_CHAIN, SIGNATURES, ANNOUNCEMENTS]
                    .into_iter()
                    .chain(runs::RULES)
                    .chain([LOG_CLOSED, SIGNER_REPORTS]),
            );
        }
        rules.extend(
            [LEAVES]
                .into_iter()
                .chain(self.rekor.as_ref().map(|_| rekor::ANCHORS)),
        );
        rules
    }

    fn schema(&self) -> &'static str {
        include_str!("schema.sql")
    }

    fn resume(&self, ledger: &Ledger<'_>) -> Result<()> {
        if self.log.resume(ledger)? {
            LogChain::default().save(ledger)?;
            ledger.db.execute_batch(
                &RULE_TABLES
                    .map(|table| format!("DELETE FROM {table};"))
                    .concat(),
            )?;
        }
        Ok(())
    }

    fn poll<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.read(poll))
    }

    fn waits_on_others(&self) -> bool {
        self.log.waits_on_others() || self.rekor.is_some()
    }

    fn consult<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.log
                .consult(poll, poll.write(LogChain::load)?.last_time)
                .await?;
            self.place_registry_sightings(poll).await?;
            match &self.rekor {
                Some(rekor) => rekor.scan(poll).await,
                None => Ok(()),
            }
        })
    }

    fn submit(&self, ledger: &Ledger<'_>, note: &str) -> Result<()> {
        let origin = Checkpoint::unverified(note.as_bytes())?.origin;
        let registry = is_registry_origin(&origin, self.origin())
            .then(|| self.registry(&origin))
            .transpose()?;
        self.log
            .submit(ledger, registry.as_ref().unwrap_or(&self.log.tree), note)
    }

    fn describe(&self, ledger: &Ledger<'_>, statement: &mut Statement) -> Result<()> {
        // A final statement never goes stale, so it must not be made while a leaf may yet turn out to be missing.
        let closed_at = LogChain::load(ledger)?.closed_at;
        if closed_at.is_some() && !leaves::is_any_owed(ledger)? {
            statement.closed_at_seq = closed_at;
        }
        self.log.describe(ledger, statement)
    }
}
