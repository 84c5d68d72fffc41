//! `add-checkpoint`: parse, verify, decide, sign, commit, and only then release the cosignatures.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use onlooker_host::time::since_epoch;
use onlooker_tlog::SignedCheckpoint;

use crate::Witness;
use crate::cache::Known;
use crate::decide::{self, Consistent};
use crate::keys::Priority;
use crate::log::log_id;
use crate::refusal::Refusal;
use crate::request::AddCheckpoint;
use crate::store::{LogId, Row};

/// A lost swap means that another request got through, so more than two in a row are rare.
const MAX_ATTEMPTS: usize = 10;

/// Signature lines whose tree is durably the log's head. Only this module makes them.
pub struct Committed(String);

impl Committed {
    pub fn into_lines(self) -> String {
        self.0
    }
}

/// A log to decide on, and whether it was read from the store during this request.
struct View {
    known: Arc<Known>,
    fresh: bool,
}

impl Witness {
    pub(crate) async fn add_checkpoint(&self, body: &[u8]) -> Result<Committed, Refusal> {
        let request = AddCheckpoint::parse(body)?;
        self.stop_if_gone_back(&request.note).await?;
        let id = log_id(request.origin());
        let mut cached = self.cache.get(&id);
        for _ in 0..MAX_ATTEMPTS {
            let view = match cached.take() {
                Some(known) => View {
                    known,
                    fresh: false,
                },
                None => View {
                    known: self.read(id).await?.ok_or(Refusal::UnknownLog)?,
                    fresh: true,
                },
            };
            if let Some(committed) = self.attempt(id, &view, &request).await? {
                return Ok(committed);
            }
        }
        Err(anyhow!("a log changed {MAX_ATTEMPTS} times during one request").into())
    }

    /// `None` if `view` turns out to be stale. Every answer rests on a swap or a read made during the request.
    async fn attempt(
        &self,
        id: LogId,
        view: &View,
        request: &AddCheckpoint<'_>,
    ) -> Result<Option<Committed>, Refusal> {
        let log = &view.known.log;
        let now = since_epoch();
        let checkpoint = match SignedCheckpoint::verify(&request.note, &log.keys, []) {
            Ok(checkpoint) => checkpoint,
            Err(error) if self.is_current(id, view).await? => return Err(error.into()),
            Err(_) => return Ok(None),
        };
        match decide::decide(log, request, &checkpoint, now) {
            Ok(consistent) => self.cosign(id, view, &consistent, now).await,
            Err(refusal) if self.is_current(id, view).await? => {
                match decide::fork(log, request, &checkpoint) {
                    Some(fork) => self.keep_fork(log, &checkpoint, fork).await?,
                    None if matches!(refusal, Refusal::Inconsistent(_)) => {
                        self.metrics.failed_proofs.inc();
                    }
                    None => {}
                }
                Err(refusal)
            }
            Err(_) => Ok(None),
        }
    }

    async fn cosign(
        &self,
        id: LogId,
        view: &View,
        consistent: &Consistent<'_>,
        now: Duration,
    ) -> Result<Option<Committed>, Refusal> {
        let time = self.clock.time(&id, view.known.log.head.as_ref(), now);
        let is_stored = consistent.is_stored(time, now);
        if is_stored && !self.is_current(id, view).await? {
            return Ok(None);
        }
        let priority = if consistent.is_replay() {
            Priority::Replay
        } else {
            Priority::Growth
        };
        let lines = self
            .keyring
            .cosign(consistent.checkpoint(), time, priority)
            .await?;
        if lines.is_empty() {
            return Err(Refusal::OriginTooLong);
        }
        if !is_stored {
            let log = consistent.advanced(time, now, &lines);
            let row = Row::of(&log).map_err(anyhow::Error::from)?;
            let known = Known::new(log, &row);
            if !self.store.swap_alone(view.known.digest, row).await? {
                return Ok(None);
            }
            self.cache.put(id, known);
        }
        self.clock.record(id, time, is_stored, now)?;
        self.metrics
            .count_cosignature(is_stored, time > now.as_secs());
        self.check_cosignature_time(time, now.as_secs());
        Ok(Some(Committed(lines)))
    }

    async fn is_current(&self, id: LogId, view: &View) -> Result<bool, Refusal> {
        Ok(view.fresh
            || self
                .store
                .get(id)
                .await?
                .is_some_and(|row| row.digest == view.known.digest))
    }

    /// The log as the store has it now.
    pub(crate) async fn read(&self, id: LogId) -> anyhow::Result<Option<Arc<Known>>> {
        let Some(row) = self.store.get(id).await? else {
            return Ok(None);
        };
        let known = Known::open(&row).inspect_err(|damage| self.halt(damage))?;
        self.cache.put(id, known.clone());
        Ok(Some(known))
    }
}
