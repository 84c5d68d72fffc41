//! Carrying out the operator's commands.

use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use onlooker_evidence::documents::statement::End;

use super::inbox::{self, Command};
use super::signing::Occasion;
use super::{Monitor, facts, take_back};
use crate::kinds::Source;
use crate::poll::Transaction;

impl Monitor {
    pub(super) fn is_retired(&self) -> bool {
        self.live.statement().end.is_some()
    }

    /// Carries out those that wait, oldest first.
    pub(super) fn take_commands(&self) -> Result<()> {
        for received in inbox::waiting(&self.config.folder) {
            let command = received.command();
            // What was submitted before a retirement must be in the final statement.
            if matches!(command, Ok(Command::Retire { .. }))
                && self.has_unread_submission.load(Ordering::Relaxed)
            {
                break;
            }
            let outcome =
                command.and_then(|command| self.writer.write(|tx| self.carry_out(tx, command)));
            self.writer.store.sync()?;
            self.publish(Occasion::Other)?;
            received.answer(outcome)?;
        }
        Ok(())
    }

    fn carry_out(&self, tx: &Transaction<'_>, command: Command) -> Result<()> {
        match command {
            Command::Acknowledge { id, reason } => tx.findings.acknowledge(&id, reason.trim()),
            Command::Resume {} => {
                take_back::resume(tx)?;
                self.wants_poll.store(true, Ordering::Relaxed);
                Ok(())
            }
            _ if self.is_retired() => {
                bail!("the log is retired; `onlooker monitor resume` undoes that")
            }
            Command::Retire { reason } => tx.db.set_fact(
                facts::END,
                &End {
                    time: tx.now,
                    reason: reason.trim().into(),
                },
            ),
            Command::Submit { notes, files } => {
                let Source::Tree(kind) = &self.source else {
                    bail!("this kind of log has no checkpoint notes")
                };
                notes.iter().try_for_each(|note| kind.submit(tx, note))?;
                files
                    .iter()
                    .try_for_each(|path| kind.submit_entries(tx, path))?;
                self.has_unread_submission.store(true, Ordering::Relaxed);
                self.wants_poll.store(true, Ordering::Relaxed);
                Ok(())
            }
        }
    }
}
