//! One tenant's feed of Behavry audit anchor heads.

mod export;
mod feed;
mod key_history;
mod options;
mod rules;
mod sql;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use onlooker_evidence::behavry::Keys;
use onlooker_evidence::json::Canonical;
use onlooker_tlog::Hash;

use self::feed::{Cursor, Feed};
use self::key_history::KeyHistory;
pub use self::options::BehavryOptions;
use self::options::{read_json, read_key_history};
use self::rules::{chain, heads, keys, witnessing};
use super::interface::{ChainKind, Kind, Source};
use super::pins::{PinChange, Pins};
use super::setup::Setup;
use crate::findings::{AVAILABILITY, WITNESSING};
use crate::poll::{Poll, Transaction};

pub const FLAGS: &[&[&str]] = &[
    &["witness-since", "reread-every"],
    &[
        "tenant",
        "tsa-roots",
        "rekor-key",
        "key-history",
        "quiet-window",
    ],
];
const TOKEN_VARIABLE: &str = "BEHAVRY_TOKEN";
const DEFAULT_REREAD_EVERY: Duration = Duration::from_secs(86_400);
const DEFAULT_QUIET: Duration = Duration::from_secs(7 * 86_400);
/// Every poll reads this many of the newest heads again.
const RECENT_HEADS: u64 = 100;

/// The names of the operator's pins.
const KEY_PINS: &str = "keys";
const RECEIPT_PINS: &str = "receipts";
/// The fact that holds the keys that the stored heads were judged under, which the server can change too.
const JUDGED_UNDER: &str = "pins of heads";
/// The fact that holds when the feed was last read from its start.
const READ_WHOLE_AT: &str = "read whole at";

struct Behavry {
    feed: Feed,
    pins: Pins,
    witness_since: Option<Timestamp>,
    quiet_window: Duration,
    reread_every: Duration,
    heads_dir: PathBuf,
}

pub fn open(setup: &Setup<'_>, own: &BehavryOptions) -> Result<Source> {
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
    let given_history = own
        .key_history
        .as_deref()
        .map(read_key_history)
        .transpose()?;
    let (receipts, receipt_pins) = own.read_receipts(options)?;
    let pins = Pins::default()
        .with(KEY_PINS, [pinned.fingerprint()])
        .with(
            KEY_PINS,
            given_history.map(|history| Hash::of(history.to_string())),
        )
        .with(RECEIPT_PINS, [receipt_pins]);
    Ok(Source::Chains(Box::new(Behavry {
        feed: Feed {
            server: setup.log_server(Some(TOKEN_VARIABLE))?,
            key_history: KeyHistory {
                pinned,
                file: own.key_history.clone(),
            },
            receipts,
        },
        pins,
        witness_since: options.witness_since,
        quiet_window: own.quiet_window.unwrap_or(DEFAULT_QUIET),
        reread_every: options.reread_every.unwrap_or(DEFAULT_REREAD_EVERY),
        heads_dir: setup.folder.join("heads"),
    })))
}

impl Behavry {
    async fn read_feed(&self, poll: &Poll<'_>) -> Result<()> {
        let feed = &self.feed;
        let mut current = feed.key_history.read(poll, &feed.server).await?;
        poll.write(|tx| self.judge_under(tx, &current.keys))?;
        let is_whole = poll.write(|tx| self.is_whole_reading_due(tx))?;
        let recent = poll.write(|tx| sql::start_before_newest(tx.db, RECENT_HEADS))?;
        let from = recent
            .filter(|_| !is_whole)
            .and_then(|start| Cursor::parse(&start));
        let from = from.unwrap_or(Cursor::START);

        let lost = feed.read(poll, &mut current, &from).await;
        // The walk may have learnt of a compromise.
        let has_new_keys = poll.write(|tx| self.judge_under(tx, &current.keys))?;
        poll.write(|tx| chain::report_breaks(tx, lost.is_ok()))?;
        export::write_files(poll, &self.heads_dir, is_whole).await?;
        match lost {
            Ok(lost) => poll.write(|tx| {
                lost.iter()
                    .try_for_each(|head| chain::report_lost(tx, head))?;
                if is_whole && !has_new_keys {
                    tx.db.set_fact(READ_WHOLE_AT, &tx.clock.started())?;
                }
                self.report_what_is_overdue(tx, from.time)
            }),
            Err(error) => {
                poll.lacks(&error.downcast()?);
                Ok(())
            }
        }
    }

    fn is_whole_reading_due(&self, tx: &Transaction<'_>) -> Result<bool> {
        let read_at = tx.db.fact::<Option<u64>>(READ_WHOLE_AT)?.flatten();
        Ok(read_at.is_none_or(|read_at| {
            tx.clock.started().abs_diff(read_at) >= self.reread_every.as_secs()
        }))
    }

    /// If these are other keys than before, the stored heads are judged again, and the feed is read from its start.
    /// Says whether they are.
    fn judge_under(&self, tx: &Transaction<'_>, keys: &Keys) -> Result<bool> {
        let pins = Pins::default().with(KEY_PINS, [keys.fingerprint()]);
        let have_changed = pins.put_in_force(tx.db, JUDGED_UNDER)?.is_some();
        if have_changed {
            heads::judge_stored(tx, keys, &self.feed.receipts)?;
            tx.db.forget_fact(READ_WHOLE_AT)?;
        }
        Ok(have_changed)
    }

    /// The feed has been read from `read_after` to its end.
    fn report_what_is_overdue(&self, tx: &Transaction<'_>, read_after: Timestamp) -> Result<()> {
        let receipts = &self.feed.receipts;
        let due =
            Timestamp::from_second(tx.clock.started().try_into()?)?.checked_sub(receipts.window)?;
        if let Some(since) = self.witness_since {
            witnessing::require_receipts(tx, since, read_after, due)?;
        }
        witnessing::report_stopped_receipts(tx, self.witness_since.is_some(), due)?;
        // With no root pinned, no token is ever due.
        let stamp_due = if receipts.tsa_roots.is_empty() {
            Timestamp::MIN
        } else {
            due
        };
        witnessing::report_missing_timestamps(tx, stamp_due)?;
        chain::report_quiet(tx, self.quiet_window)
    }
}

impl Kind for Behavry {
    fn origin(&self) -> &str {
        self.feed.key_history.pinned.tenant()
    }

    fn rules(&self) -> Vec<&'static str> {
        let has_roots = !self.feed.receipts.tsa_roots.is_empty();
        let has_logs = !self.feed.receipts.logs.is_empty();
        let mut rules = vec![
            heads::SIGNATURES,
            keys::KEY_HISTORY,
            chain::CHAIN,
            chain::RETENTION,
            AVAILABILITY,
            chain::ACTIVITY,
        ];
        rules.extend(has_roots.then_some(heads::TIMESTAMPS));
        rules.extend(has_logs.then_some(heads::RECEIPTS));
        rules.extend((has_roots || has_logs).then_some(WITNESSING));
        rules
    }

    fn migrations(&self) -> &'static [&'static str] {
        sql::MIGRATIONS
    }

    fn pins(&self) -> Pins {
        self.pins.clone()
    }

    fn judge_again(&self, tx: &Transaction<'_>, change: &PinChange) -> Result<()> {
        // Only the operator's pins count here, or the server could end its conflicts by rotating a key.
        for (pins, rules) in [
            (
                KEY_PINS,
                [heads::SIGNATURES, keys::KEY_HISTORY, chain::CHAIN],
            ),
            (
                RECEIPT_PINS,
                [heads::TIMESTAMPS, heads::RECEIPTS, WITNESSING],
            ),
        ] {
            if change.replaces(pins) {
                rules
                    .into_iter()
                    .try_for_each(|rule| tx.findings.reconsider(rule))?;
            }
        }
        tx.db.forget_fact(JUDGED_UNDER)
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.read_feed(poll))
    }
}

impl ChainKind for Behavry {
    fn size(&self, tx: &Transaction<'_>) -> Result<u64> {
        sql::count(tx.db)
    }

    fn details(&self, tx: &Transaction<'_>) -> Result<Canonical> {
        let mut details = sql::describe(tx.db)?;
        details["key_history"] = keys::describe(tx)?.into();
        Ok(Canonical::parse(&serde_json::to_vec(&details)?)?)
    }
}
