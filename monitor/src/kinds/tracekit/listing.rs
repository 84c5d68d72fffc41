//! Finding new registries in the signer's list of logs. The list is unsigned, so a registry whose note ever opened is
//! followed whether or not it is still listed.

use std::collections::BTreeSet;

use anyhow::Result;
use onlooker_evidence::tracekit::is_registry_origin;
use onlooker_host::alert::Severity;
use onlooker_tlog::{Hash, log_list};

use super::{Tracekit, sql};
use crate::fetch::Unreadable;
use crate::findings::{AVAILABILITY, Fault};
use crate::kinds::tiled::Reading;
use crate::poll::{Poll, Transaction};
use crate::tree::STUCK;
use crate::tree::stored::{self, StoredTree};

const LIST: &str = "logs/v0";
const MAX_REGISTRIES: usize = 200_000;
/// The list is held in memory. Each registry takes a record, so only a log that has many may have a long one.
const LIST_BYTES_PER_RECORD: u64 = 512;
const LIST_BYTES_ALWAYS_TAKEN: u64 = 24 << 20;
const MAX_LIST_BYTES: u64 = 96 << 20;
/// From here on, the operator is told of each further `TOLD_EVERY` registries.
const TOLD_FROM: usize = 150_000;
const TOLD_EVERY: usize = 10_000;
/// The names of what is remembered.
const KNOWN_LIST: &str = "known list";
const TOLD_AT: &str = "registries told at";

impl Tracekit {
    /// The origins of the registries that the log lists and the store lacks.
    pub(super) async fn new_registries(
        &self,
        poll: &Poll<'_>,
        reading: &Reading,
    ) -> Result<BTreeSet<String>> {
        if let Some(tenant) = &self.tenant {
            let is_new = poll
                .write(|tx| StoredTree::find(tx, &tenant.registry))?
                .is_none();
            return Ok(is_new
                .then(|| tenant.registry.clone())
                .into_iter()
                .collect());
        }
        let log = &self.log.tree;
        let limit = reading
            .read
            .saturating_mul(LIST_BYTES_PER_RECORD)
            .clamp(LIST_BYTES_ALWAYS_TAKEN, MAX_LIST_BYTES);
        let problem = match log.remote.get(LIST, limit.try_into()?).await {
            Ok(list) => match poll.write(|tx| take_list(tx, &list, &log.origin))? {
                Ok(new) => return Ok(new),
                Err(problem) => problem,
            },
            Err(problem) => problem,
        };
        if reading.serves_entries {
            let detail = format!("the list of registries: {}", problem.public());
            let fault = Fault::new(AVAILABILITY, STUCK.key(LIST), detail);
            poll.write(|tx| tx.findings.lapse(fault, log.availability_window))?;
        }
        log.give_up(poll, problem.into(), false)
            .map(|()| BTreeSet::new())
    }
}

/// A list that had nothing new is not parsed again.
fn take_list(
    tx: &Transaction<'_>,
    list: &[u8],
    log: &str,
) -> Result<Result<BTreeSet<String>, Unreadable>> {
    let digest = Some(Hash::of(list));
    if sql::rule_state::<Option<Hash>>(tx.db, KNOWN_LIST)? == digest {
        return Ok(Ok(BTreeSet::new()));
    }
    let known = stored::side_origins(tx)?.into_iter().collect();
    let new = new_in(list, log, &known);
    if let Ok(new) = &new {
        tell_if_near_the_limit(tx, known.len() + new.len())?;
        if new.is_empty() {
            sql::put_rule_state(tx.db, KNOWN_LIST, &digest)?;
        }
    }
    Ok(new)
}

fn new_in(
    list: &[u8],
    log: &str,
    known: &BTreeSet<String>,
) -> Result<BTreeSet<String>, Unreadable> {
    let malformed =
        |line: usize| Unreadable::Wrong(format!("{LIST} is not a list of logs at line {line}"));
    let text = str::from_utf8(list).map_err(|_| malformed(1))?;
    let mut new = BTreeSet::new();
    for listed in log_list::entries(text).map_err(|error| malformed(error.line))? {
        let origin = listed.map_err(|error| malformed(error.line))?.origin;
        if is_registry_origin(&origin, log) && !known.contains(&origin) {
            new.insert(origin);
        }
        if known.len() + new.len() > MAX_REGISTRIES {
            return Err(Unreadable::Wrong(format!(
                "{LIST} names more than {MAX_REGISTRIES} registries"
            )));
        }
    }
    Ok(new)
}

/// The limit is ours and says nothing of the log, so this is an alert and no finding.
fn tell_if_near_the_limit(tx: &Transaction<'_>, count: usize) -> Result<()> {
    let step = count - count % TOLD_EVERY;
    if step < TOLD_FROM || step <= sql::rule_state(tx.db, TOLD_AT)? {
        return Ok(());
    }
    sql::put_rule_state(tx.db, TOLD_AT, &step)?;
    let summary = format!(
        "the log has {count} registries, and a monitor follows {MAX_REGISTRIES} at most: put new tenants on another signer"
    );
    tx.findings.alert(
        format!("registries-{step}"),
        Severity::Warning,
        "monitor limits",
        summary,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::poll::testing::TestStore;

    #[test]
    fn the_operator_is_told_once_of_each_step_toward_the_limit() {
        let mut store = TestStore::new(sql::MIGRATIONS);
        let told = [149_999, 150_000, 159_999, 160_001, 160_002].map(|count| {
            store.poll_after(1, |tx| {
                tell_if_near_the_limit(tx, count)?;
                Ok(tx.findings.have_changed())
            })
        });
        assert_eq!(told, [false, true, false, true, false]);
    }
}
