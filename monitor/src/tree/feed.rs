//! Submitting the checkpoint that we have checked to a witness (c2sp.org/tlog-witness), for a log that does not.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use onlooker_tlog::encoding::decimal;
use onlooker_tlog::{KeyType, SignedCheckpoint};

use super::gossip::Contact;
use super::stored::StoredTree;
use super::third_parties::Standing;
use super::{Stop, Tree};
use crate::fetch::Reply;
use crate::poll::Poll;

const MAX_REPLY_BYTES: usize = 64 << 10;
/// A first guess, one after a 409, and one more should another feeder get in between.
const ATTEMPTS: usize = 3;
/// A quiet log's cosignature is renewed this often at most.
const RENEW_AFTER_S: u64 = 60;

impl Tree {
    /// Gives the size that the witness holds, or `None` if we have no checked checkpoint for it.
    pub(super) async fn feed(
        &self,
        poll: &Poll<'_>,
        witness: &Contact,
        standing: &mut Standing,
    ) -> Result<Option<u64>> {
        let stored = poll.write(|tx| StoredTree::find(tx, &self.origin))?;
        let Some(stored) =
            stored.filter(|stored| self.skips_entries || stored.read == stored.head.size)
        else {
            return Ok(None);
        };
        // Witnesses cap a request below the size of an SLH-DSA line.
        let log_keys = || self.keys.iter().filter(|key| key.kind() != KeyType::SlhDsa);
        let open =
            |note: &[u8]| SignedCheckpoint::open(note, &self.origin, log_keys(), [&witness.key]);
        let head = open(stored.note.as_bytes())?;
        let now = poll.clock().started();
        let is_recent = |time: u64| now.abs_diff(time) < RENEW_AFTER_S;
        if head
            .cosignatures()
            .iter()
            .any(|own| is_recent(own.time) || is_recent(standing.fed_at))
        {
            return Ok(Some(head.size));
        }
        // What it held last time may be past the head of a store that was restored.
        standing.fed_size = standing.fed_size.min(head.size);
        for _ in 0..ATTEMPTS {
            if standing.fed_size > head.size {
                return Ok(Some(standing.fed_size));
            }
            let request = self
                .request(poll, &stored, standing.fed_size, &head)
                .await?;
            let Reply { status, body } = witness
                .remote
                .post("add-checkpoint", request, MAX_REPLY_BYTES)
                .await?;
            if status == 409 {
                let size = str::from_utf8(&body)
                    .ok()
                    .and_then(|size| decimal(size.trim_end()));
                standing.fed_size = size.context("its 409 gives no size")?;
                continue;
            }
            standing.disputes_history = status == 422 || standing.disputes_history && status != 200;
            ensure!(
                status == 200,
                "it answers the checkpoint of size {} with {status}",
                head.size
            );
            let note = [head.log_note().as_bytes(), &body].concat();
            ensure!(
                !open(&note)?.cosignatures().is_empty(),
                "its answer holds no cosignature by the pinned key"
            );
            standing.fed_size = head.size;
            standing.fed_at = now;
            poll.write(|tx| {
                // Another witness may have answered in the meantime.
                let mut stored = StoredTree::find(tx, &self.origin)?.context("the tree is gone")?;
                self.add_cosignatures(tx, &mut stored, &self.open(&note)?)
            })?;
            return Ok(Some(head.size));
        }
        bail!("its size keeps changing")
    }

    async fn request(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        old_size: u64,
        head: &SignedCheckpoint,
    ) -> Result<String> {
        let mut request = format!("old {old_size}\n");
        match self
            .consistency_proof(poll, stored, old_size, head.size)
            .await
        {
            Ok(proof) => proof
                .iter()
                .try_for_each(|hash| writeln!(request, "{hash}"))?,
            Err(Stop::Failed(error)) => return Err(error),
            Err(_) => bail!("we have no proof from its size, {old_size}"),
        }
        Ok(format!("{request}\n{}", head.log_note()))
    }
}
