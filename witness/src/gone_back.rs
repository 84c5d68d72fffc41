//! A note that bears our own cosignature on a tree that the store has never reached proves that the store went back.
//! It is the one sign that a restored snapshot of a whole disk or cluster leaves.

use std::time::Duration;

use anyhow::{Result, bail};
use onlooker_host::alert::{Alert, Alerter, Severity};
use onlooker_host::time;
use onlooker_tlog::{Checkpoint, Hash, Note, SignedCheckpoint};

use crate::Witness;
use crate::log::{Log, Source, log_id};
use crate::store::{Fact, Untrusted};

/// How long the end of the process waits for a channel to take the alert.
const ALERT_WITHIN: Duration = Duration::from_secs(60);

impl Witness {
    /// Stops the witness for good if `note` is such a proof. A note with no line of ours costs nothing.
    pub(crate) async fn stop_if_gone_back(&self, note: &Note<'_>) -> Result<()> {
        let keys = self.keyring.verifier_keys();
        let mut key_ids = note.signatures.iter().map(|line| line.key_id);
        if !key_ids.any(|id| keys.iter().any(|key| key.id() == id)) {
            return Ok(());
        }
        // The request's own checks refuse a malformed text.
        let Ok(tree) = Checkpoint::parse(note.text) else {
            return Ok(());
        };
        let id = log_id(&tree.origin);
        let cached = self.cache.get(&id);
        if tree.size == 0 || cached.is_some_and(|known| has_reached(&known.log, &tree)) {
            return Ok(());
        }
        let verified = |key| note.signed_by(key, &tree).ok().flatten();
        let Some((line, time)) = keys
            .iter()
            .filter_map(verified)
            .max_by_key(|&(_, time)| time)
        else {
            return Ok(());
        };
        // A cosignature leaves only after its commit, so this read sees that commit, whichever replica made it.
        let known = self.read(id).await?;
        let log = known.as_ref().map(|known| &known.log);
        if log.is_some_and(|log| has_reached(log, &tree))
            || self.was_dropped(log, note, time).await?
        {
            return Ok(());
        }
        let proof = format!(
            "the store has gone back: this witness cosigned {:?} at size {} with the root {}, and the store, which holds \
             that log at size {}, has never reached that tree",
            tree.origin,
            tree.size,
            tree.root,
            log.map_or(0, Log::size)
        );
        tracing::error!(note = ?format!("{}\n{line}", note.text), "{proof}");
        self.store.mark_gone_back(proof.clone()).await;
        bail!(Untrusted::GoneBack(proof))
    }

    /// Whether a cosignature of this `time` may be from a witness that had our key before an import, and had forgotten
    /// the log on purpose. Tracekit's drops idle logs, and anyone could have registered one there to stop us with it.
    /// That origin may have been pinned or listed since, so the note must bear the log's own signature too.
    async fn was_dropped(&self, log: Option<&Log>, note: &Note<'_>, time: u64) -> Result<bool> {
        let was_kept = |log: &Log| {
            log.size() > 0
                && log.source != Source::Registration
                && SignedCheckpoint::verify(note, &log.keys, []).is_ok()
        };
        if log.is_some_and(was_kept) {
            return Ok(false);
        }
        let imports = self.store.facts(Fact::TakenOverAt).await?;
        let mut imports = imports.iter().filter_map(|at| at.parse::<u64>().ok());
        Ok(imports.any(|at| time <= at))
    }

    /// Alerts if the witness has stopped because its store went back. Such a store takes no writes, so the alert
    /// cannot wait in it.
    pub(crate) async fn alert_if_gone_back(&self, outcome: &Result<()>, alerter: &Alerter) {
        let cause = outcome
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref());
        let Some(cause @ (Untrusted::GoneBack(_) | Untrusted::Copied(_))) = cause else {
            return;
        };
        let summary = format!("the witness has stopped: {cause}");
        let alert = Alert {
            id: Hash::of(format!("{}\n{summary}", self.keyring.name())).to_hex(),
            severity: Severity::Critical,
            kind: "store gone back".into(),
            origin: self.keyring.name().into(),
            summary,
            time: time::now(),
        };
        let _ = tokio::time::timeout(ALERT_WITHIN, alerter.insist(&alert)).await;
    }
}

/// A smaller tree counts as reached, since the store keeps nothing to compare it with.
fn has_reached(log: &Log, tree: &Checkpoint) -> bool {
    log.head.as_ref().is_some_and(|head| {
        head.size > tree.size || (head.size, head.root) == (tree.size, tree.root)
    })
}
