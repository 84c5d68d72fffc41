//! A SealedRun recorder, or a folder of its bundles. Each run is a signed chain of its own, and nothing signs the list
//! of runs, so only an outside memory can tell that one was cut short or signed again.

mod anchors;
mod api;
mod folder;
mod held;
mod history;
mod identity;
mod options;
mod recorder;
mod run;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use onlooker_evidence::json::Canonical;
use onlooker_evidence::sealedrun::{Delegation, Trust};
use onlooker_evidence::trust;
use onlooker_host::files;
use onlooker_tlog::Hash;
use serde_json::json;

use self::anchors::Anchors;
use self::api::Api;
use self::history::History;
pub use self::options::SealedRunOptions;
use super::interface::{ChainKind, Kind, Source};
use super::pins::{PinChange, Pins};
use super::setup::{LogOptions, Setup};
use crate::fetch::Unreadable;
use crate::findings::{AVAILABILITY, Fault, Topic, WITNESSING};
use crate::poll::Poll;
use crate::poll::Transaction;

pub const FLAGS: &[&[&str]] = &[
    &["availability-window", "witness-since", "reread-every"],
    &["principal", "delegation", "publish-evidence"],
];
const DEFAULT_REREAD_EVERY: Duration = Duration::from_secs(86_400);
const TOKEN_VARIABLE: &str = "SEALEDRUN_API_TOKEN";
/// A recorder anchors every ten minutes.
const DEFAULT_WINDOW: Duration = Duration::from_secs(3600);
const MAX_PUBLISHED_FORK_BYTES: usize = 4 << 20;

const WITHHELD: Topic = Topic("withheld");
const UNCHECKED: Topic = Topic("unchecked");
const ANCHOR_RULES: &str = "anchor rules";

struct SealedRun {
    principal: String,
    place: Place,
    history: Arc<History>,
    /// Changes with whatever anchors are judged by.
    anchor_rules: Option<Hash>,
    given_delegations: Vec<Delegation>,
    availability_window: Duration,
    reread_every: Duration,
    publishes_evidence: bool,
}

enum Place {
    Recorder(Api),
    Folder(PathBuf),
}

pub fn open(setup: &Setup<'_>, own: &SealedRunOptions) -> Result<Source> {
    Ok(Source::Chains(Box::new(SealedRun::new(setup, own)?)))
}

impl SealedRun {
    fn new(setup: &Setup<'_>, own: &SealedRunOptions) -> Result<Self> {
        let options = setup.options;
        let principal = own
            .principal
            .clone()
            .context("--kind sealedrun needs --principal")?;
        let place = if options.log.contains("://") {
            Place::Recorder(Api(setup.log_server(Some(TOKEN_VARIABLE))?))
        } else {
            let folder = PathBuf::from(&options.log);
            ensure!(
                folder.is_dir(),
                "--log is neither a folder nor a URL that starts with https:// or http://"
            );
            Place::Folder(folder)
        };
        let given_delegations = own.delegation.iter().map(|path| {
            let delegation = Delegation::verify(files::read_text(path)?.as_bytes());
            let delegation =
                delegation.with_context(|| format!("the delegation {}", path.display()))?;
            ensure!(
                delegation.principal_id() == principal,
                "{} is of another principal",
                path.display()
            );
            Ok(delegation)
        });
        let (anchors, anchor_rules) = read_anchor_rules(options, &principal)?.unzip();
        Ok(Self {
            given_delegations: given_delegations.collect::<Result<_>>()?,
            principal,
            place,
            history: History {
                anchors,
                evidence_dir: setup.folder.join("evidence"),
            }
            .into(),
            anchor_rules,
            availability_window: options.availability_window(),
            reread_every: options.reread_every.unwrap_or(DEFAULT_REREAD_EVERY),
            publishes_evidence: own.publish_evidence,
        })
    }

    async fn read_all(&self, poll: &Poll<'_>) -> Result<()> {
        match &self.place {
            Place::Recorder(api) => self.poll_recorder(poll, api).await?,
            Place::Folder(folder) => self.poll_folder(poll, folder).await?,
        }
        poll.write(|tx| {
            identity::report_changes(tx)?;
            if poll.has_read_everything() {
                report_unchecked(tx)?;
                self.history
                    .anchors
                    .iter()
                    .try_for_each(|anchors| anchors.report_missing(tx))?;
                tx.findings.end_unseen(WITHHELD)?;
            }
            Ok(())
        })
    }

    /// The recorder is up, but does not serve `what`.
    fn withheld(&self, poll: &Poll<'_>, what: &str, problem: &Unreadable) -> Result<()> {
        poll.lacks(problem);
        let fault = Fault::new(
            AVAILABILITY,
            WITHHELD.key(what),
            format!("{what}: {}", problem.public()),
        );
        poll.write(|tx| tx.findings.lapse(fault, self.availability_window))
    }
}

fn read_anchor_rules(options: &LogOptions, principal: &str) -> Result<Option<(Anchors, Hash)>> {
    let (window, since) = (options.witness_window, options.witness_since);
    let text = options
        .trust
        .as_ref()
        .map(|path| files::read(path, trust::MAX_BYTES as u64))
        .transpose()?;
    let trust = text
        .as_deref()
        .map(Trust::parse)
        .transpose()
        .context("--trust")?
        .unwrap_or_default();
    let is_pinned =
        trust.principals.is_empty() || trust.principals.iter().any(|pinned| pinned == principal);
    ensure!(
        is_pinned,
        "--principal is not among the `principals` of --trust"
    );
    if trust.witnesses.is_empty() {
        ensure!(
            window.is_none() && since.is_none(),
            "--witness-window and --witness-since need `witnesses` in --trust"
        );
        return Ok(None);
    }
    let (window, since) = (
        window.unwrap_or(DEFAULT_WINDOW),
        since.unwrap_or(Timestamp::MIN),
    );
    let fingerprint = Hash::of_parts(&[since.to_string().as_bytes(), &text.unwrap_or_default()]);
    Ok(Some((
        Anchors {
            witnesses: trust.witnesses,
            window,
            since,
        },
        fingerprint,
    )))
}

fn report_unchecked(tx: &Transaction<'_>) -> Result<()> {
    let names = tx
        .db
        .rows("SELECT name FROM readings WHERE NOT checked", [], |row| {
            row.get::<_, String>(0)
        })?;
    if let Some(first) = names.first() {
        let detail = format!(
            "{} run(s) or bundle(s), such as {first}, are not checked: we lack the delegation (see --delegation), or \
             they are another principal's imports, or of a later format",
            names.len()
        );
        let evidence =
            json!({ "kind": "not_checked", "count": names.len(), "ids": names.chunks(20).next() });
        tx.findings.warning(
            Fault::new(history::SIGNATURES, UNCHECKED.only(), detail).with_evidence(evidence),
            None,
        )?;
    }
    tx.findings.end_unseen(UNCHECKED)
}

fn published_forks(
    tx: &Transaction<'_>,
) -> Result<BTreeMap<String, onlooker_evidence::sealedrun::Fork>> {
    let sql = "SELECT finding, proof FROM forks WHERE rowid IN (
                   SELECT id FROM (SELECT rowid AS id, sum(octet_length(proof)) OVER (ORDER BY rowid) AS bytes FROM forks)
                   WHERE bytes <= ?)";
    let proofs = tx.db.rows(sql, [MAX_PUBLISHED_FORK_BYTES], |row| {
        <(String, String)>::try_from(row)
    })?;
    proofs
        .into_iter()
        .map(|(finding, proof)| Ok((finding, serde_json::from_str(&proof)?)))
        .collect()
}

impl Kind for SealedRun {
    fn origin(&self) -> &str {
        &self.principal
    }

    fn rules(&self) -> Vec<&'static str> {
        use history::{CHAIN, CONSISTENCY, RETENTION, SIGNATURES};
        let anchors = self
            .history
            .anchors
            .iter()
            .flat_map(|_| [anchors::RECEIPTS, WITNESSING]);
        [
            identity::IDENTITY,
            SIGNATURES,
            CHAIN,
            CONSISTENCY,
            RETENTION,
            AVAILABILITY,
        ]
        .into_iter()
        .chain(anchors)
        .collect()
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("schema.sql")]
    }

    fn pins(&self) -> Pins {
        Pins::default().with(ANCHOR_RULES, self.anchor_rules)
    }

    fn judge_again(&self, tx: &Transaction<'_>, change: &PinChange) -> Result<()> {
        if change.touches(ANCHOR_RULES) {
            // Everything is read again, for its anchors.
            tx.db
                .execute_batch("DELETE FROM readings; DELETE FROM unanchored")?;
        }
        Ok(())
    }

    fn start(&self, tx: &Transaction<'_>) -> Result<()> {
        self.given_delegations
            .iter()
            .try_for_each(|delegation| identity::keep(tx, delegation).map(drop))
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.read_all(poll))
    }
}

impl ChainKind for SealedRun {
    fn size(&self, tx: &Transaction<'_>) -> Result<u64> {
        Ok(tx
            .db
            .row("SELECT rowid FROM records ORDER BY 1 DESC", [], |row| {
                row.get(0)
            })?
            .unwrap_or(0))
    }

    /// The runs and the forks, written straight from the store: as values they would take ten times the memory.
    fn details(&self, tx: &Transaction<'_>) -> Result<Canonical> {
        let mut text = b"{".to_vec();
        if self.publishes_evidence {
            write!(
                text,
                r#""forks":{},"#,
                serde_json::to_string(&published_forks(tx)?)?
            )?;
        }
        text.extend(br#""runs":"#);
        held::write_seen_runs(tx, &mut text)?;
        text.push(b'}');
        Ok(Canonical::parse(&text)?)
    }
}
