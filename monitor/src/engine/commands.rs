//! Carrying out the operator's commands.

use anyhow::Result;
use onlooker_evidence::documents::statement::End;

use super::inbox::{self, Command};
use super::{Monitor, facts};
use crate::kinds::Source;
use crate::poll::Transaction;

impl Monitor {
    pub(super) fn is_retired(&self) -> bool {
        self.live.statement().end.is_some()
    }

    /// Says whether a command brought a note to check.
    pub(super) fn take_commands(&self) -> Result<bool> {
        let mut brought_note = false;
        for received in inbox::waiting(&self.config.folder) {
            let outcome = received.command().and_then(|command| {
                brought_note |= matches!(command, Command::Submit { .. });
                self.writer.write(|tx| self.carry_out(tx, command))
            });
            self.publish(false)?;
            received.answer(outcome)?;
        }
        Ok(brought_note)
    }

    fn carry_out(&self, tx: &Transaction<'_>, command: Command) -> Result<()> {
        match command {
            Command::Acknowledge { id, reason } => tx.findings.acknowledge(&id, reason.trim()),
            _ if self.is_retired() => anyhow::bail!("the log is retired"),
            Command::Retire { reason } => tx.db.set_fact(
                facts::END,
                &End {
                    time: tx.now,
                    reason: reason.trim().into(),
                },
            ),
            Command::Submit { notes } => match &self.source {
                Source::Tree(kind) => notes.iter().try_for_each(|note| kind.submit(tx, note)),
                Source::Chains(_) => anyhow::bail!("this kind of log has no checkpoint notes"),
            },
        }
    }
}
