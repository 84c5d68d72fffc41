//! Turning the store into a signed statement, a report and a status, and putting them in their files.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use onlooker_evidence::documents::report;
use onlooker_evidence::documents::statement::{self, Standing, Statement};
use onlooker_host::files;
use onlooker_host::time::now;
use tokio::task::block_in_place;

use super::copying::PUBLISH_FAILURE;
use super::{END, POLLS};
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::options::Options;
use crate::rules::witnessing;
use crate::source::Source;
use crate::state::{State, VKEY_FILE};
use crate::status::{Polls, Status};
use crate::tree::stored::{self, StoredTree};
use crate::{public, reports};

#[derive(Clone)]
pub(crate) struct Published {
    /// Without its details, which can be large.
    pub statement: Arc<Statement>,
    pub status: Status,
    /// The two files, so that whoever serves or copies them gets the pair that goes with `statement`.
    pub statement_json: Bytes,
    pub report_json: Option<Bytes>,
}

/// `finished` says that a poll has just read everything. Without that or a conflict, `report.json` stays as it was,
/// which is `last_report`.
pub(super) fn publish(
    options: &Options,
    source: &dyn Source,
    state: &State,
    finished: bool,
    last_report: Option<Bytes>,
) -> Result<Published> {
    let State { store, signer, .. } = state;
    let (dir, folder) = (&options.state, options.state.join(public::FOLDER));
    store.take_news();
    let ((statement, status), details) = store.write(Clock::default(), |ledger| {
        Ok((
            describe(ledger, options, source, state)?,
            source.details(ledger)?,
        ))
    })?;
    store.sync()?;

    let emptied = !folder.join(VKEY_FILE).exists();
    files::create_dir(&folder)?;
    store.write(Clock::default(), |ledger| {
        public::write_trees(ledger, &folder, emptied)
    })?;
    block_in_place(|| {
        let statement_json = Bytes::from(match &details {
            Some(details) => statement.sign_with_details(details, signer),
            None => statement.sign(signer),
        });
        files::write_atomic(&folder.join(statement::FILE_NAME), &statement_json)?;
        let was_ever_in_conflict = statement
            .findings
            .iter()
            .any(|finding| finding.standing != Standing::Warning);
        let report = (finished || was_ever_in_conflict).then(|| match details {
            Some(_) => statement_json.clone(),
            None => reports::latest(&statement).sign(signer).into(),
        });
        if let Some(report) = &report {
            [&folder, dir].iter().try_for_each(|place| {
                files::write_atomic(&place.join(report::FILE_NAME), report)
            })?;
        }
        if emptied {
            files::write_atomic(
                &folder.join(VKEY_FILE),
                format!("{}\n", signer.vkey()).as_bytes(),
            )?;
        }
        status.write(dir)?;
        Ok(Published {
            statement: statement.into(),
            status,
            statement_json,
            report_json: report.or(last_report),
        })
    })
}

fn describe(
    ledger: &Ledger<'_>,
    options: &Options,
    source: &dyn Source,
    state: &State,
) -> Result<(Statement, Status)> {
    let polls: Polls = ledger.fact(POLLS)?.unwrap_or_default();
    let (findings, findings_omitted) = ledger.findings()?;
    let mut rules_checked: Vec<String> = source.rules().into_iter().map(Into::into).collect();
    // A finding outlives the flag that turned its rule on.
    for finding in &findings {
        if finding.standing == Standing::Conflict && !rules_checked.contains(&finding.rule) {
            rules_checked.push(finding.rule.clone());
        }
    }
    if findings
        .iter()
        .any(|finding| finding.standing == Standing::Conflict)
    {
        stored::vouch(ledger)?;
    }
    let mut statement = Statement {
        format: statement::FORMAT.into(),
        kind: options.kind.name(),
        origin: source.origin().into(),
        watched_since: polls.watched_since,
        time: now(),
        checked_at: polls.checked_at,
        records_checked: true,
        rules_checked,
        trees: Vec::new(),
        findings,
        findings_omitted,
        end: ledger.fact(END)?,
        closed_at_seq: None,
        details: serde_json::Value::Null,
    };
    source.describe(ledger, &mut statement)?;

    let trees = std::mem::take(&mut statement.trees);
    let main = StoredTree::find(ledger, source.origin())?;
    let size = source.size(ledger)?;
    let status = Status {
        monitor: state.signer.vkey().clone(),
        statement: Statement {
            trees: trees.iter().take(1).cloned().collect(),
            ..statement.clone()
        },
        registries: trees.len().saturating_sub(1) as u64,
        log_size: main.as_ref().map_or(size, |tree| tree.head.size),
        read_size: main.map_or(size, |tree| tree.read),
        every_s: options.every.as_secs_f64(),
        polls,
        publish_failure: ledger
            .fact(PUBLISH_FAILURE)?
            .flatten()
            .filter(|_| options.copy.publish.is_some()),
        witnesses: witnessing::statuses(ledger)?,
    };
    Ok((Statement { trees, ..statement }, status))
}
