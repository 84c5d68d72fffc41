//! Carrying out the operator's orders.

use anyhow::Result;
use onlooker_evidence::documents::statement::End;
use onlooker_host::time::now;

use super::{END, Monitor};
use crate::inbox::{self, Order};
use crate::ledger::Ledger;

impl Monitor {
    pub(super) fn is_retired(&self) -> bool {
        self.latest().statement.end.is_some()
    }

    /// Says whether an order brought a note to check.
    pub(super) fn take_orders(&self) -> Result<bool> {
        let mut brought_note = false;
        for received in inbox::waiting(&self.options.state) {
            let outcome = received.order().and_then(|order| {
                brought_note |= matches!(order, Order::Submit { .. });
                self.write(|ledger| self.carry_out(ledger, order))
            });
            self.publish(false)?;
            received.answer(outcome)?;
        }
        Ok(brought_note)
    }

    fn carry_out(&self, ledger: &Ledger<'_>, order: Order) -> Result<()> {
        match order {
            Order::Acknowledge { id, reason } => ledger.acknowledge(&id, reason.trim()),
            _ if self.is_retired() => anyhow::bail!("the log is retired"),
            Order::Retire { reason } => ledger.set_fact(
                END,
                &End {
                    time: now(),
                    reason: reason.trim().into(),
                },
            ),
            Order::Submit { notes } => notes
                .iter()
                .try_for_each(|note| self.source.submit(ledger, note)),
        }
    }
}
