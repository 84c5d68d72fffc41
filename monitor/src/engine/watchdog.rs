//! Giving up on a poll that gets nowhere. The client refuses a reply that is too slow, but one just fast enough can last
//! for hours. So what counts here is not bytes, but whether any of them turned out to be signed.

use std::time::Duration;

use anyhow::Result;

use crate::fetch::Pace;
use crate::findings::{AVAILABILITY, Fault, Topic};
use crate::poll::Poll;
use crate::poll::Transaction;

/// The fact that counts the polls in a row that were given up.
const GIVEN_UP: &str = "given up";
const WARNING: Topic = Topic(GIVEN_UP);
const TICK: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 10;

pub(super) struct Watchdog {
    polls_given_up: u32,
    limit: Duration,
    has_run_out: bool,
}

impl Watchdog {
    /// It doubles with each poll that is given up, so that a large reply gets through a slow link in the end.
    pub fn load(tx: &Transaction<'_>, first: Duration) -> Result<Self> {
        let polls_given_up: u32 = tx.db.fact(GIVEN_UP)?.unwrap_or(0);
        Ok(Self {
            polls_given_up,
            limit: first * (1 << polls_given_up.min(MAX_DOUBLINGS)),
            has_run_out: false,
        })
    }

    /// Runs `work` for as long as `poll` [advances](Poll::advanced).
    pub async fn guard(
        &mut self,
        poll: &Poll<'_>,
        pace: &Pace,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let waiting = async {
            // Ticks are counted, since our own work holds them up and is not the log's doing.
            let mut waited = Duration::ZERO;
            loop {
                tokio::time::sleep(TICK).await;
                if poll.take_advance() {
                    waited = Duration::ZERO;
                } else if pace.held_back().is_zero() {
                    // A rate limit has bounds of its own.
                    waited += TICK;
                }
                if waited > self.limit {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => return outcome,
            () = waiting => {}
        }
        self.has_run_out = true;
        poll.unfinished(format!(
            "{}; if the link is this slow, raise --progress-timeout",
            self.problem()
        ));
        poll.write(|tx| {
            tx.db
                .set_fact(GIVEN_UP, &self.polls_given_up.saturating_add(1))?;
            // Never a conflict: a slow link looks the same, and a log that is down gives none either.
            tx.findings.warning(
                Fault::new(AVAILABILITY, WARNING.only(), self.problem()),
                None,
            )
        })
    }

    /// For the end of the poll.
    pub fn settle(&self, tx: &Transaction<'_>) -> Result<()> {
        if self.polls_given_up > 0 && !self.has_run_out {
            tx.db.set_fact(GIVEN_UP, &0)?;
            tx.findings.end_unseen(WARNING)?;
        }
        Ok(())
    }

    fn problem(&self) -> String {
        format!(
            "the log sent nothing that could be checked for {}",
            humantime::format_duration(self.limit)
        )
    }
}
