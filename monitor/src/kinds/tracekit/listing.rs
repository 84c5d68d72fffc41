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
/// The list is held in memory. Each registry takes a record, so only a log that has many may list more than this.
const REGISTRIES_ALWAYS_TAKEN: usize = 50_000;
const LIST_BYTES_PER_REGISTRY: usize = 504;
/// From here on, the operator is told of each further `TOLD_EVERY` registries.
const TOLD_FROM: usize = 150_000;
const TOLD_EVERY: usize = 10_000;
/// The names of what is remembered.
const KNOWN_LIST: &str = "known list";
const TOLD_AT: &str = "registries told at";

/// Why a list is not taken.
enum Refusal {
    TooLong(Unreadable),
    Unreadable(Unreadable),
}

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
        let most = usize::try_from(reading.read.saturating_mul(2))?
            .clamp(REGISTRIES_ALWAYS_TAKEN, MAX_REGISTRIES);
        let refusal = match log.remote.get(LIST, most * LIST_BYTES_PER_REGISTRY).await {
            Ok(list) => match poll.write(|tx| take_list(tx, &list, &log.origin, most))? {
                Ok(new) => return Ok(new),
                Err(refusal) => refusal,
            },
            Err(problem) if problem.is_too_large() => Refusal::TooLong(problem),
            Err(problem) => Refusal::Unreadable(problem),
        };
        let (problem, is_our_limit) = match refusal {
            Refusal::TooLong(problem) => (problem, most == MAX_REGISTRIES),
            Refusal::Unreadable(problem) => (problem, false),
        };
        if reading.serves_entries && !is_our_limit {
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
    most: usize,
) -> Result<Result<BTreeSet<String>, Refusal>> {
    let digest = Some(Hash::of(list));
    if sql::rule_state::<Option<Hash>>(tx.db, KNOWN_LIST)? == digest {
        return Ok(Ok(BTreeSet::new()));
    }
    let known = stored::side_origins(tx)?.into_iter().collect();
    let new = new_in(list, log, &known, most);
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
    most: usize,
) -> Result<BTreeSet<String>, Refusal> {
    let malformed = |line: usize| {
        let problem = format!("{LIST} is not a list of logs at line {line}");
        Refusal::Unreadable(Unreadable::Wrong(problem))
    };
    let text = str::from_utf8(list).map_err(|_| malformed(1))?;
    let mut new = BTreeSet::new();
    for listed in log_list::entries(text).map_err(|error| malformed(error.line))? {
        let origin = listed.map_err(|error| malformed(error.line))?.origin;
        if is_registry_origin(&origin, log) && !known.contains(&origin) {
            new.insert(origin);
        }
        if known.len() + new.len() > most && !new.is_empty() {
            let problem = format!("{LIST} names more than {most} registries");
            return Err(Refusal::TooLong(Unreadable::Wrong(problem)));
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
