//! Submitting the checkpoint that we have checked to a witness (c2sp.org/tlog-witness), for a log that does not.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use onlooker_tlog::encoding::decimal;
use onlooker_tlog::{KeyType, SignedCheckpoint};

use super::gossip::Contact;
use super::head::with_cosignatures;
use super::stored::StoredTree;
use super::{Stop, Tree};
use crate::fetch::Reply;
use crate::poll::Poll;

const MAX_REPLY_BYTES: usize = 64 << 10;
/// A first guess, one after a 409, and one more should another feeder get in between.
const ATTEMPTS: usize = 3;

pub struct Fed {
    pub witness: Contact,
    /// The size that we believe it holds.
    pub size: AtomicU64,
}

impl Tree {
    pub(super) async fn feed(&self, poll: &Poll<'_>, fed: &Fed) -> Result<()> {
        let stored = poll.write(|tx| StoredTree::find(tx, &self.origin))?;
        let Some(stored) = stored.filter(|stored| stored.read == stored.head.size) else {
            return Ok(());
        };
        // Witnesses cap a request below the size of an SLH-DSA line.
        let log_keys = || self.keys.iter().filter(|key| key.kind() != KeyType::SlhDsa);
        let open = |note: &[u8]| {
            SignedCheckpoint::open(note, &self.origin, log_keys(), [&fed.witness.key])
        };
        let head = open(stored.note.as_bytes())?;
        if !head.cosignatures().is_empty() {
            return Ok(());
        }
        for _ in 0..ATTEMPTS {
            let old_size = fed.size.swap(0, Ordering::Relaxed);
            if old_size > head.size {
                return Ok(());
            }
            let mut request = format!("old {old_size}\n");
            match self
                .consistency_proof(poll, &stored, old_size, head.size)
                .await
            {
                Ok(proof) => proof
                    .iter()
                    .try_for_each(|hash| writeln!(request, "{hash}"))?,
                Err(Stop::Failed(error)) => return Err(error),
                Err(_) => bail!("we have no proof from its size, {old_size}"),
            }
            write!(request, "\n{}", head.log_note())?;
            let Reply {
                status,
                body: reply,
                ..
            } = fed
                .witness
                .remote
                .post("add-checkpoint", request, MAX_REPLY_BYTES)
                .await?;
            if status == 409 {
                let size = str::from_utf8(&reply)
                    .ok()
                    .and_then(|size| decimal(size.trim_end()));
                fed.size
                    .store(size.context("its 409 gives no size")?, Ordering::Relaxed);
                continue;
            }
            ensure!(
                status == 200,
                "it answers the checkpoint of size {} with {status}",
                head.size
            );
            let note = [head.log_note().as_bytes(), &reply].concat();
            let cosigned = open(&note)?;
            ensure!(
                !cosigned.cosignatures().is_empty(),
                "its answer holds no cosignature by the pinned key"
            );
            fed.size.store(head.size, Ordering::Relaxed);
            return poll.write(|tx| {
                // Another witness may have answered in the meantime.
                let mut stored = StoredTree::find(tx, &self.origin)?.context("the tree is gone")?;
                stored.set_head(tx, &head, with_cosignatures(stored.note.clone(), &cosigned))?;
                self.credit_witnesses(tx, &self.open(&note)?, false)
            });
        }
        bail!("its size keeps changing")
    }
}
