//! Turning the store into a signed statement, a report and a status, and putting them in their files.

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use onlooker_evidence::documents::report::{self, Report};
use onlooker_evidence::documents::statement::{self, End, Finding, Standing, Statement};
use onlooker_evidence::json::Canonical;
use onlooker_host::files::{create_dir, read};
use onlooker_tlog::{Checkpoint, Hash, Signer};

use super::config::Config;
use super::facts;
use super::key::{self, KeyConfig};
use crate::kinds::Source;
use crate::poll::{Transaction, Writer};
use crate::publish::writing::{Durability, replace, replace_both};
use crate::publish::{Signed, folder, reports};
use crate::status::{History, Polls, Status};
use crate::store::files;
use crate::threads::blocking;
use crate::tree::stored::{self, StoredTree};
use crate::tree::{third_parties, witnessing};

pub(super) struct Signing<'a> {
    pub config: &'a Config,
    pub source: &'a Source,
    pub writer: &'a Writer,
    pub signer: &'a Signer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// A poll has read everything, and has yet to ask third parties.
    ReadEverything,
    FinishedPoll,
    Other,
}

/// A statement that is not signed yet.
pub(super) struct Draft {
    statement: Statement,
    details: Option<Canonical>,
    status: Status,
    /// Whether it says more than a fresher time. A time that is lost in a power cut harms nobody, so needs no fsync.
    pub has_news: bool,
}

impl Signing<'_> {
    pub fn draft(&self, last: Option<&Statement>) -> Result<Draft> {
        self.writer.take_news();
        self.writer.write(|tx| {
            let (mut statement, details) = self.statement(tx)?;
            let status = self.status(tx, &mut statement)?;
            let digest = details.as_ref().map(|details| Hash::of(details.as_bytes()));
            let has_news = last.is_none_or(|last| !differ_only_in_time(last, &statement))
                || digest != tx.db.fact(facts::DETAILS_DIGEST)?;
            digest
                .iter()
                .try_for_each(|digest| tx.db.set_fact(facts::DETAILS_DIGEST, digest))?;
            Ok(Draft {
                statement,
                details,
                status,
                has_news,
            })
        })
    }

    /// Unless a poll has just read everything or there is a conflict, `report.json` stays as it was, which is
    /// `last_report`; if that is `None` and there was one, it is made again.
    pub fn publish(
        &self,
        draft: Draft,
        occasion: Occasion,
        last_report: Option<Bytes>,
    ) -> Result<(Signed, Status)> {
        let Self {
            config,
            writer,
            signer,
            ..
        } = self;
        let Draft {
            statement,
            details,
            status,
            has_news,
        } = draft;
        let public = config.public_folder();
        if has_news {
            writer.store.sync()?;
        }
        create_dir(&public)?;
        writer.write(|tx| folder::write_trees(tx, &public))?;
        // The statement may be the only copy of a fork's evidence, so a power cut must leave the old one or the new.
        let durability = if has_news {
            Durability::Full
        } else {
            Durability::OldOrNew
        };
        blocking(|| {
            let statement_json = Bytes::from(match &details {
                Some(details) => statement.sign_with_details(details, signer),
                None => statement.sign(signer),
            });
            replace(
                &public.join(statement::FILE_NAME),
                &statement_json,
                durability,
            )?;
            let was_ever_in_conflict = statement.findings.iter().any(was_conflict);
            let has_had_report =
                statement.checked_at.is_some() || public.join(report::FILE_NAME).exists();
            let report = (occasion != Occasion::Other
                || was_ever_in_conflict
                || last_report.is_none() && has_had_report)
                .then(|| match details {
                    // Tracekit's format of a report needs a tree.
                    Some(_) => statement_json.clone(),
                    None => reports::latest(&statement).sign(signer).into(),
                });
            if let Some(report) = &report {
                let [first, second] =
                    [&public, &config.folder].map(|place| place.join(report::FILE_NAME));
                replace_both(&first, &second, report, durability)?;
            }
            key::write_vkey(&public, signer.vkey())?;
            status.write(&config.folder)?;
            Ok((
                Signed {
                    statement: statement.into(),
                    statement_json,
                    report_json: report.or(last_report),
                    encoded: Default::default(),
                },
                status,
            ))
        })
    }

    /// The report in the folder, unless it has to be made again: it is missing, damaged or of an earlier key or origin, or
    /// it has a conflict that may since have been withdrawn.
    pub fn last_report(&self) -> Option<Bytes> {
        let [public, private] = [self.config.public_folder(), self.config.folder.clone()]
            .map(|place| folder::read(&place, report::FILE_NAME).ok().flatten());
        let origin = self.source.kind().origin();
        let is_fit = |document: &Vec<u8>| match self.source {
            Source::Tree(_) => Report::open(document, self.signer.vkey())
                .is_ok_and(|report| report.origin == origin && report.conflicts.is_empty()),
            Source::Chains(_) => Statement::open_without_details(document, self.signer.vkey())
                .is_ok_and(|report| {
                    report
                        .findings_that_are(Standing::Conflict)
                        .next()
                        .is_none()
                }),
        };
        public
            .filter(|public| private.as_ref() == Some(public) && is_fit(public))
            .map(Into::into)
    }

    /// The details come apart from it, since they can be large.
    fn statement(&self, tx: &Transaction<'_>) -> Result<(Statement, Option<Canonical>)> {
        let polls: Polls = tx.db.fact(facts::POLLS)?.unwrap_or_default();
        let (findings, findings_omitted) = tx.findings.list()?;
        let todays_rules = || {
            self.source
                .kind()
                .rules()
                .into_iter()
                .map(Into::into)
                .collect()
        };
        let mut rules_checked: Vec<String> = tx.db.fact(facts::RULES)?.unwrap_or_else(todays_rules);
        let end: Option<End> = tx.db.fact(facts::END)?;
        // A final statement is the same bytes each time that it is signed.
        let acknowledged_at = findings
            .iter()
            .filter_map(|finding| Some(finding.acknowledgement.as_ref()?.time));
        let time = end
            .as_ref()
            .map_or(tx.now, |end| acknowledged_at.fold(end.time, u64::max));
        // A conflict outlives the flag that turned its rule on.
        for conflict in findings
            .iter()
            .filter(|finding| finding.standing == Standing::Conflict)
        {
            if !rules_checked.contains(&conflict.rule) {
                rules_checked.push(conflict.rule.clone());
            }
        }
        if findings
            .iter()
            .any(|finding| finding.standing == Standing::Conflict)
        {
            stored::vouch(tx)?;
        }
        let mut statement = Statement {
            format: statement::FORMAT.into(),
            kind: self.config.kind.clone(),
            origin: self.source.kind().origin().into(),
            former_origins: stored::former_origins(tx)?
                .into_iter()
                .filter(|former| former != self.source.kind().origin())
                .collect(),
            watched_since: polls.watched_since,
            time,
            checked_at: polls.checked_at,
            records_checked: true,
            rules_checked,
            trees: Vec::new(),
            findings,
            findings_omitted,
            end,
            closed_at_seq: None,
            details: serde_json::Value::Null,
        };
        match self.source {
            Source::Chains(kind) => Ok((statement, Some(kind.details(tx)?))),
            Source::Tree(kind) => {
                kind.log().describe(tx, &mut statement)?;
                kind.describe(tx, &mut statement)?;
                statement.closed_at_seq =
                    statement.closed_at_seq.or(tx.db.fact(facts::CLOSED_AT)?);
                statement
                    .closed_at_seq
                    .iter()
                    .try_for_each(|seq| tx.db.set_fact(facts::CLOSED_AT, seq))?;
                Ok((statement, None))
            }
        }
    }

    /// `statement` is left as it was. It is lent so that its registries need not be copied.
    fn status(&self, tx: &Transaction<'_>, statement: &mut Statement) -> Result<Status> {
        let registries = statement.trees.split_off(statement.trees.len().min(1));
        let listed = statement.findings_that_are(Standing::Conflict).count();
        let mut status = Status {
            monitor: self.signer.vkey().clone(),
            statement: statement.clone(),
            registries: registries.len() as u64,
            log_size: 0,
            read_size: 0,
            checkpoints_only: matches!(self.source, Source::Tree(kind) if kind.log().tree.skips_entries),
            every_s: self.config.every.as_secs_f64(),
            polls: tx.db.fact(facts::POLLS)?.unwrap_or_default(),
            publish_failure: tx.db.fact(facts::PUBLISH_FAILURE)?.flatten(),
            witnesses: witnessing::statuses(tx)?,
            third_parties: third_parties::list(tx)?,
            log_key: None,
            quorum: None,
            rereading: None,
            conflicts_omitted: tx.findings.count_conflicts()?.saturating_sub(listed as u64),
            history: Default::default(),
            is_from_copy: false,
        };
        match self.source {
            Source::Chains(kind) => {
                status.read_size = kind.size(tx)?;
                status.log_size = status.read_size;
                if status.read_size > 0 {
                    tx.db.set_fact(facts::HAS_READ, &true)?;
                }
            }
            Source::Tree(kind) => {
                let log = kind.log();
                let stored = StoredTree::find(tx, kind.origin())?;
                status.read_size = stored.as_ref().map_or(0, |tree| tree.read);
                status.log_size = stored.as_ref().map_or(0, |tree| tree.head.size);
                status.log_key = log.tree.keys.first().cloned();
                status.quorum = log.quorum(stored.as_ref());
                status.rereading = Some(log.reread.status(tx)?);
            }
        }
        status.history = History::updated(tx, &status)?.into();
        statement.trees.extend(registries);
        Ok(status)
    }
}

/// A fresher cosignature on the same checkpoint counts as a time.
fn differ_only_in_time(old: &Statement, new: &Statement) -> bool {
    let timeless = |statement: &Statement| {
        let mut main = statement.trees.first().cloned();
        let note = main.as_mut().and_then(|tree| tree.note.take());
        let head = note.and_then(|note| Checkpoint::unverified(note.as_bytes()).ok());
        let rest = Statement {
            format: statement.format.clone(),
            kind: statement.kind.clone(),
            origin: statement.origin.clone(),
            former_origins: statement.former_origins.clone(),
            time: 0,
            checked_at: statement.checked_at.map(|_| 0),
            rules_checked: statement.rules_checked.clone(),
            trees: main.into_iter().collect(),
            findings: statement.findings.clone(),
            end: statement.end.clone(),
            details: serde_json::Value::Null,
            ..*statement
        };
        (head, rest)
    };
    old.trees.get(1..) == new.trees.get(1..) && timeless(old) == timeless(new)
}

fn was_conflict(finding: &Finding) -> bool {
    finding.standing == Standing::Conflict
        || finding
            .acknowledgement
            .as_ref()
            .is_some_and(|accepted| !accepted.of_warning)
}

/// The signed report for one tree size, from a monitor's folder, whether or not the monitor is running.
/// With no `size`, it is for all that the monitor has checked.
pub fn sized_report(folder: &Path, key_file: Option<&Path>, size: Option<u64>) -> Result<Vec<u8>> {
    let key = KeyConfig {
        file: key_file.map(Into::into),
        ..KeyConfig::default()
    };
    let signer = key.signer_of(folder, &key::read_vkey(folder)?)?;
    let public = folder.join(files::PUBLIC);
    let path = public.join(statement::FILE_NAME);
    let statement =
        Statement::open_without_details(&read(&path, statement::MAX_BYTES as u64)?, signer.vkey());
    let statement = statement.with_context(|| format!("{} is damaged", path.display()))?;
    let size = size
        .or(statement.trees.first().map(|tree| tree.size))
        .unwrap_or(0);
    Ok(reports::sized(&statement, &public, &signer, size)?)
}
