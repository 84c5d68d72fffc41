//! A Tracekit signer: its record log, a registry for each tenant, and its Rekor anchors.

mod closing;
mod listing;
mod options;
mod proved_records;
mod records;
mod registries;
mod rekor;
mod rules;
mod sql;
mod tail;
mod takeover;
mod tenant;
mod turns;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::tracekit::{open_note, parse_registry_origin};
use onlooker_tlog::{Checkpoint, KeyType, NoteError, PublishedKey, SignedCheckpoint};

pub use self::options::TracekitOptions;
use self::proved_records::ProvedRecords;
use self::records::{Decoder, Records};
use self::registries::registry;
use self::rekor::Rekor;
use self::rules::keys::ANNOUNCEMENTS;
use self::rules::leaves::LEAVES;
use self::rules::log_chain::LogChain;
use self::rules::lost_registries;
pub use self::tail::is_signers_store;
use self::tenant::Tenant;
pub use self::tenant::{MissingRun, missing_runs};
use super::hint::{Bundles, Sign, is_checkpoint};
use super::interface::{Kind, Source, TreeKind};
use super::pins::{PinChange, Pins};
use super::setup::Setup;
use super::tiled::{self, LogIdentity, TiledLog};
use crate::fetch::TlogTiles;
use crate::poll::{Poll, Transaction};
use crate::tree::{HashesOnly, STUCK, Tree, stored};

pub const SIGN: Sign = Sign {
    path: "checkpoint",
    is_its_file: is_checkpoint,
    bundles: Some(Bundles {
        folder: "entries",
        is_start_of_one: |start| start.starts_with(b"{\""),
    }),
};
pub const FLAGS: &[&[&str]] = &[
    tiled::FLAGS,
    &["without-records"],
    &["allow", "leaf-window", "rekor"],
    &["run-set", "tenant-salt", "expect-runs"],
];
/// The names of pins.
const ALLOWED: &str = "allowed";
const ISSUER: &str = "issuer";
const REKOR: &str = "rekor";
const RECORD_RULE: &str = "record rule";

struct Tracekit {
    log: TiledLog,
    config: rules::Config,
    decoder: Arc<Decoder>,
    leaf_window: Duration,
    rekor: Option<Rekor>,
    /// Set if only one tenant's registry is followed.
    tenant: Option<Tenant>,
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
    ensure!(
        matches!(setup.options.log_key()?, PublishedKey::Verifier(_)),
        "a Tracekit log's --log-key is its vkey, as `tracekit signer vkey` prints it; for another kind of log, give --kind"
    );
    let identity = LogIdentity::of(setup.options, PublishedKey::for_notes)?;
    let mut log = TiledLog::new(setup, &trust, identity, Arc::new(TlogTiles), open_served)?;
    log.contacts.side_tree = registry;
    log.reread.may_prune = false;
    ensure!(
        log.tree.keys[0].kind() == KeyType::Ed25519,
        "a Tracekit log's --log-key is its Ed25519 key, of type 0x01"
    );
    let tenant = Tenant::new(options, &log.tree.origin)?;
    log.reads_records &= tenant.is_none();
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
        tenant,
        folder: setup.folder.into(),
    })))
}

impl Tracekit {
    /// Reading a large log again takes long, so it is not done for a pin that cannot matter, such as the `--allow` that
    /// announces a key before its first use.
    fn changes_verdict_on_records(&self, tx: &Transaction<'_>, change: &PinChange) -> Result<bool> {
        // Witnesses count toward a certificate.
        let touches_certificates = change.touches(ISSUER)
            || change.touches(tiled::WITNESSES) && !self.config.trust.issuers.is_empty();
        let touches_announcements = change.removes(ALLOWED)
            || change.touches(ALLOWED) && tx.findings.has_any_conflict(ANNOUNCEMENTS)?;
        let touches_rules =
            touches_certificates || touches_announcements || change.touches(RECORD_RULE);
        Ok(change.touches(tiled::ORIGIN) || self.log.reads_records && touches_rules)
    }

    /// The registry that `origin` names, unless it is not this monitor's to follow.
    fn followed_registry(&self, origin: &str) -> Option<Tree> {
        let is_followed = |tree: &Tree| {
            self.tenant
                .iter()
                .all(|tenant| tenant.registry == tree.origin)
        };
        registry(&self.log.tree, origin).filter(is_followed)
    }

    async fn read_all(&self, poll: &Poll<'_>) -> Result<()> {
        let problems = self.read_handed_in(poll).await?;
        if self.is_read_to_its_end(poll).await? {
            self.log.forget_served();
            return Ok(());
        }
        let mut records = Records::new(&self.log.tree, &self.decoder, &self.config, poll);
        let reading = match self.log.reads_records {
            true => self.log.follow(poll, &mut records).await?,
            false => self.log.follow(poll, &mut HashesOnly).await?,
        };
        let Some(reading) = reading else {
            // What the operator's files lack matters only when the log does not serve it either.
            problems
                .into_iter()
                .for_each(|problem| poll.unfinished(problem));
            return Ok(());
        };
        let may_be_forked =
            !self.log.is_served() && poll.write(|tx| tx.findings.has_proved_fork())?;
        if reading.is_forked || may_be_forked {
            // Its registries and anchors are of the other history too, and would only show the same fork again.
            return poll.write(|tx| tx.findings.end_unseen(STUCK));
        }
        if self.log.reads_records {
            records.retry_bad_signatures().await?;
        }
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
        names.extend(self.tenant.iter().flat_map(Tenant::rules));
        names.extend(self.rekor.as_ref().map(|_| rekor::ANCHORS));
        names
    }

    fn migrations(&self) -> &'static [&'static str] {
        sql::MIGRATIONS
    }

    fn pins(&self) -> Pins {
        let issuers = self.config.trust.issuers.iter();
        self.log
            .pins()
            .with(ALLOWED, &self.config.allowed)
            .with(
                ISSUER,
                issuers.map(|issuer| format!("{} {}", issuer.vkey, issuer.issuance_log_vkey)),
            )
            .with(REKOR, self.rekor.as_ref().map(|rekor| rekor.fingerprint))
            .with(RECORD_RULE, rules::names())
    }

    fn judge_again(&self, tx: &Transaction<'_>, change: &PinChange) -> Result<()> {
        if change.touches(REKOR) {
            sql::forget_anchors(tx.db)?;
            tx.findings.reconsider(rekor::ANCHORS)?;
        }
        let is_switched = self.log.judge_again(tx)?;
        if is_switched || self.changes_verdict_on_records(tx, change)? {
            stored::rewind(tx)?;
            sql::forget_records(tx.db)?;
            tx.findings.reconsider(ANNOUNCEMENTS)?;
        }
        Ok(())
    }

    fn inherits_folder(&self) -> bool {
        takeover::is_possible(&self.folder)
    }

    fn start(&self, tx: &Transaction<'_>) -> Result<()> {
        if self.inherits_folder() {
            takeover::import(tx, &self.folder, self)?;
        }
        tenant::start(tx, self.tenant.as_ref())
    }

    fn started(&self) -> Result<()> {
        if self.inherits_folder() {
            takeover::finish(&self.folder)
        } else {
            Ok(())
        }
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        match &self.tenant {
            Some(tenant) => Box::pin(tenant.poll(poll, self.read_all(poll))),
            None => Box::pin(self.read_all(poll)),
        }
    }
}

impl TreeKind for Tracekit {
    fn log(&self) -> &TiledLog {
        &self.log
    }

    fn waits_on_others(&self) -> bool {
        self.log.waits_on_others() || self.rekor.is_some()
    }

    fn consult<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.log
                .consult(poll, poll.write(LogChain::load)?.last_time)
                .await?;
            self.compare_registry_notes(poll).await?;
            if let Some(rekor) = &self.rekor {
                rekor.scan(poll).await?;
            }
            self.log.hand_over(poll, Arc::new(ProvedRecords)).await
        })
    }

    fn submit(&self, tx: &Transaction<'_>, note: &str) -> Result<()> {
        let origin = Checkpoint::unverified(note.as_bytes())?.origin;
        let is_registry = parse_registry_origin(&origin).is_some();
        match self.followed_registry(&origin) {
            Some(registry) => registry.submit(tx, note),
            // The same bundle's note of the record log may show a fork, so the submission is not refused.
            None if is_registry => {
                tracing::warn!(
                    "the submitted note of {origin:?} is not compared: it is another tenant's registry"
                );
                Ok(())
            }
            None => self.log.tree.submit(tx, note),
        }
    }

    fn submit_entries(&self, tx: &Transaction<'_>, path: &Path) -> Result<()> {
        if path.is_dir() {
            self.submit(tx, &tail::note_of_store(path)?)?;
        }
        if self.log.reads_records {
            sql::add_handed_in(tx.db, path)
        } else {
            Ok(())
        }
    }

    fn describe(&self, tx: &Transaction<'_>, statement: &mut Statement) -> Result<()> {
        statement.closed_at_seq = self.closed_at(tx)?;
        let standing = lost_registries::Standing::load(tx)?;
        statement
            .trees
            .iter_mut()
            .skip(1)
            .for_each(|registry| registry.lost = standing.is_lost(&registry.origin));
        Ok(())
    }
}
