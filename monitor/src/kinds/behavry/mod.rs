//! One tenant's feed of Behavry audit anchor heads.

mod chain;
mod feed;
mod filing;
mod held;
mod history;
mod judge;
mod options;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use onlooker_evidence::anchor::{Certificate, Log, PublicKey, TrustedRoot, Validity};
use onlooker_evidence::behavry::{Keys, Receipts};
use onlooker_evidence::json::Canonical;
use onlooker_evidence::trust;
use onlooker_host::files;
use onlooker_tlog::Hash;
use serde_json::{Value, json};

use self::history::History;
pub use self::options::BehavryOptions;
use super::interface::{ChainKind, Kind, Source};
use super::pins::Pins;
use super::setup::Setup;
use crate::fetch::Remote;
use crate::findings::{AVAILABILITY, Fault, Topic, WITNESSING};
use crate::poll::Poll;
use crate::poll::Transaction;

pub const FLAGS: &[&[&str]] = &[
    &["availability-window", "witness-since", "reread-every"],
    &[
        "tenant",
        "tsa-roots",
        "rekor-key",
        "key-history",
        "quiet-window",
    ],
];
const DEFAULT_REREAD_EVERY: Duration = Duration::from_secs(86_400);
const TOKEN_VARIABLE: &str = "BEHAVRY_TOKEN";
const DEFAULT_WINDOW: Duration = Duration::from_secs(7200);
const DEFAULT_QUIET: Duration = Duration::from_secs(7 * 86_400);
/// Every poll reads this many of the newest heads again.
const RECENT_HEADS: u64 = 100;

const SIGNATURES: &str = "head signatures";
const CHAIN: &str = "head chain";
const RETENTION: &str = "head retention";
const KEY_HISTORY: &str = "key history";
const TIMESTAMPS: &str = "timestamps";
const RECEIPTS: &str = "rekor receipts";
const ACTIVITY: &str = "feed activity";

const READ_WHOLE_AT: &str = "read whole at";
const JUDGED_BY: &str = "pins of heads";

struct Behavry {
    remote: Remote,
    pinned: Keys,
    history: History,
    receipts: Receipts,
    /// Changes with `receipts`.
    receipt_rules: Hash,
    witness_since: Option<Timestamp>,
    quiet_window: Duration,
    reread_every: Duration,
    heads_dir: PathBuf,
}

/// All of it is published. `heads` are pairs of an anchor ID and a digest.
fn fault(
    rule: &'static str,
    kind: &'static str,
    heads: &[(&str, Hash)],
    detail: impl Into<String>,
) -> Fault {
    let digests: Vec<_> = heads.iter().map(|(_, digest)| digest.to_hex()).collect();
    let heads: Vec<_> = heads
        .iter()
        .map(|(id, digest)| json!({ "anchor_id": id, "digest": digest.to_hex() }))
        .collect();
    Fault::new(rule, Topic(kind).key(digests.join("/")), detail)
        .with_evidence(json!({ "kind": kind, "heads": heads }))
}

fn read_json(path: &Path) -> Result<Value> {
    trust::from_file(&files::read(path, trust::MAX_BYTES as u64)?)
        .with_context(|| path.display().to_string())
}

fn read_logs(text: &str) -> Result<Vec<Log>> {
    let logs = if text.trim_start().starts_with('{') {
        TrustedRoot::parse(&trust::from_file(text.as_bytes())?).logs
    } else {
        PublicKey::from_pem(text.as_bytes())
            .map(|key| Log::from_key(key, Validity::ALWAYS))
            .into_iter()
            .collect()
    };
    ensure!(
        !logs.is_empty(),
        "it is neither a P-256 or Ed25519 public key in PEM, nor a trusted_root.json with one"
    );
    Ok(logs)
}

pub fn open(setup: &Setup<'_>, own: &BehavryOptions) -> Result<Source> {
    Ok(Source::Chains(Box::new(Behavry::new(setup, own)?)))
}

impl Behavry {
    fn new(setup: &Setup<'_>, own: &BehavryOptions) -> Result<Self> {
        let options = setup.options;
        let tenant = own
            .tenant
            .as_ref()
            .context("--kind behavry needs --tenant")?;
        let anchor = options
            .trust
            .as_ref()
            .context("--kind behavry needs --trust, the tenant's trust anchor")?;
        let pinned =
            Keys::pin(&read_json(anchor)?, tenant).with_context(|| anchor.display().to_string())?;

        let [roots, logs] = [&own.tsa_roots, &own.rekor_key]
            .map(|path| path.as_deref().map(files::read_text).transpose());
        let (roots, logs, window) = (
            roots?,
            logs?,
            options.witness_window.unwrap_or(DEFAULT_WINDOW),
        );
        ensure!(
            logs.is_some() || options.witness_since.is_none(),
            "--witness-since needs --rekor-key"
        );
        let has_witness = logs.is_some() || roots.is_some();
        ensure!(
            has_witness || options.witness_window.is_none(),
            "--witness-window needs --rekor-key or --tsa-roots"
        );
        let tsa_roots = roots
            .as_ref()
            .map(|pem| Certificate::from_pem(pem.as_bytes()))
            .transpose();
        let receipts = Receipts {
            tsa_roots: tsa_roots.context("--tsa-roots")?.unwrap_or_default(),
            logs: logs
                .as_deref()
                .map(read_logs)
                .transpose()
                .context("--rekor-key")?
                .unwrap_or_default(),
            window: window.try_into()?,
        };
        Ok(Self {
            remote: setup.log_server(Some(TOKEN_VARIABLE))?,
            history: History::new(own.key_history.as_deref(), tenant)?,
            pinned,
            receipts,
            receipt_rules: Hash::of(format!("{roots:?} {logs:?} {window:?}")),
            witness_since: options.witness_since,
            quiet_window: own.quiet_window.unwrap_or(DEFAULT_QUIET),
            reread_every: options.reread_every.unwrap_or(DEFAULT_REREAD_EVERY),
            heads_dir: setup.folder.join("heads"),
        })
    }

    async fn read_all(&self, poll: &Poll<'_>) -> Result<()> {
        let started = poll.clock().started();
        let mut keys = self.history.keys(poll, &self.remote, &self.pinned).await?;
        self.judge_held_again(poll, &keys.keys)?;
        let (is_whole, after) = poll.write(|tx| {
            let is_due = |read_at: u64| started.abs_diff(read_at) >= self.reread_every.as_secs();
            let is_whole = tx
                .db
                .fact::<Option<u64>>(READ_WHOLE_AT)?
                .flatten()
                .is_none_or(is_due);
            Ok((
                is_whole,
                if is_whole {
                    None
                } else {
                    held::cursor_before(tx, RECENT_HEADS)?
                },
            ))
        })?;

        // A head counts as lost only if two walks miss it.
        let (mut served, mut lost) = (HashSet::new(), Vec::new());
        let walked = async {
            for _ in 0..2 {
                self.walk(poll, &mut keys, after.clone(), &mut served)
                    .await?;
                lost = poll.write(|tx| held::not_served(tx, after.as_ref(), &served))?;
                if lost.is_empty() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let walked = walked.await;
        // The walk may have learnt of a compromise.
        let has_new_keys = self.judge_held_again(poll, &keys.keys)?;
        poll.write(|tx| chain::report_breaks(tx, walked.is_ok()))?;
        filing::write_files(poll, &self.heads_dir, is_whole).await?;
        if let Err(error) = walked {
            poll.lacks(&error.downcast()?);
            return Ok(());
        }
        poll.write(|tx| {
            chain::report_lost(tx, &lost)?;
            let due_us = Timestamp::from_second(started.try_into()?)?
                .checked_sub(self.receipts.window)?
                .as_microsecond();
            self.report_missing_receipts(tx, after.as_ref(), due_us)?;
            self.report_missing_timestamps(tx, due_us)?;
            chain::report_quiet(tx, self.quiet_window)?;
            if is_whole && !has_new_keys {
                tx.db.set_fact(READ_WHOLE_AT, &started)
            } else {
                Ok(())
            }
        })
    }

    /// If the keys or the pins have changed, what we hold is judged again, and the feed is read from its start.
    /// Says whether they have.
    fn judge_held_again(&self, poll: &Poll<'_>, keys: &Keys) -> Result<bool> {
        let pins = Pins::default()
            .with("keys", [keys.fingerprint()])
            .with("receipts", [self.receipt_rules]);
        poll.write(|tx| {
            let have_changed = pins.put_in_force(tx.db, JUDGED_BY)?.is_some();
            if have_changed {
                for digest in held::digests(tx)? {
                    self.judge_held(tx, keys, &digest)?;
                }
                tx.db.set_fact(READ_WHOLE_AT, &None::<u64>)?;
            }
            Ok(have_changed)
        })
    }
}

impl Kind for Behavry {
    fn origin(&self) -> &str {
        self.pinned.tenant()
    }

    fn rules(&self) -> Vec<&'static str> {
        let (stamps, logs) = (
            !self.receipts.tsa_roots.is_empty(),
            !self.receipts.logs.is_empty(),
        );
        let optional = [
            (TIMESTAMPS, stamps),
            (RECEIPTS, logs),
            (WITNESSING, stamps || logs),
        ];
        let optional = optional
            .into_iter()
            .filter_map(|(rule, is_on)| is_on.then_some(rule));
        [
            SIGNATURES,
            KEY_HISTORY,
            CHAIN,
            RETENTION,
            AVAILABILITY,
            ACTIVITY,
        ]
        .into_iter()
        .chain(optional)
        .collect()
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[include_str!("schema.sql")]
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.read_all(poll))
    }
}

impl ChainKind for Behavry {
    fn size(&self, tx: &Transaction<'_>) -> Result<u64> {
        held::count(tx)
    }

    fn details(&self, tx: &Transaction<'_>) -> Result<Canonical> {
        let mut details = held::describe(tx)?;
        details["key_history"] = history::describe(tx)?.into();
        Ok(Canonical::parse(&serde_json::to_vec(&details)?)?)
    }
}
