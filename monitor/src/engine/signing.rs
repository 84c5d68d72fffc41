//! Turning the store into a signed statement, a report and a status, and putting them in their files.

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use onlooker_evidence::documents::report;
use onlooker_evidence::documents::statement::{self, Standing, Statement};
use onlooker_evidence::json::Canonical;
use onlooker_host::files::{create_dir, read, write_atomic};
use onlooker_tlog::Signer;

use super::config::Config;
use super::facts;
use super::key::{self, KeyConfig};
use crate::kinds::Source;
use crate::poll::{Transaction, Writer};
use crate::publish::{Signed, folder, reports};
use crate::status::{Polls, Status};
use crate::store::files;
use crate::threads::blocking;
use crate::tree::stored::{self, StoredTree};
use crate::tree::witnessing;

pub(super) struct Signing<'a> {
    pub config: &'a Config,
    pub source: &'a Source,
    pub writer: &'a Writer,
    pub signer: &'a Signer,
}

impl Signing<'_> {
    /// `finished` says that a poll has just read everything. Without that or a conflict, `report.json` stays as it was,
    /// which is `last_report`.
    pub fn publish(&self, finished: bool, last_report: Option<Bytes>) -> Result<(Signed, Status)> {
        let Self {
            config,
            writer,
            signer,
            ..
        } = self;
        let public = config.public_folder();
        writer.take_news();
        let (statement, details, status) = writer.write(|tx| {
            let (mut statement, details) = self.statement(tx)?;
            let status = self.status(tx, &mut statement)?;
            Ok((statement, details, status))
        })?;
        writer.store.sync()?;

        let was_emptied = !public.join(files::VKEY).exists();
        create_dir(&public)?;
        writer.write(|tx| folder::write_trees(tx, &public, was_emptied))?;
        blocking(|| {
            let statement_json = Bytes::from(match &details {
                Some(details) => statement.sign_with_details(details, signer),
                None => statement.sign(signer),
            });
            write_atomic(&public.join(statement::FILE_NAME), &statement_json)?;
            let was_ever_in_conflict = statement
                .findings
                .iter()
                .any(|finding| finding.standing != Standing::Warning);
            let report = (finished || was_ever_in_conflict).then(|| match details {
                // Tracekit's format of a report needs a tree.
                Some(_) => statement_json.clone(),
                None => reports::latest(&statement).sign(signer).into(),
            });
            if let Some(report) = &report {
                for place in [&public, &config.folder] {
                    write_atomic(&place.join(report::FILE_NAME), report)?;
                }
            }
            key::write_vkey(&public, signer.vkey())?;
            status.write(&config.folder)?;
            Ok((
                Signed {
                    statement: statement.into(),
                    statement_json,
                    report_json: report.or(last_report),
                },
                status,
            ))
        })
    }

    /// The details come apart from it, since they can be large.
    fn statement(&self, tx: &Transaction<'_>) -> Result<(Statement, Option<Canonical>)> {
        let polls: Polls = tx.db.fact(facts::POLLS)?.unwrap_or_default();
        let (findings, findings_omitted) = tx.findings.list()?;
        let mut rules_checked: Vec<String> = self
            .source
            .kind()
            .rules()
            .into_iter()
            .map(Into::into)
            .collect();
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
            former_origins: Vec::new(),
            watched_since: polls.watched_since,
            time: tx.now,
            checked_at: polls.checked_at,
            records_checked: true,
            rules_checked,
            trees: Vec::new(),
            findings,
            findings_omitted,
            end: tx.db.fact(facts::END)?,
            closed_at_seq: None,
            details: serde_json::Value::Null,
        };
        match self.source {
            Source::Chains(kind) => Ok((statement, Some(kind.details(tx)?))),
            Source::Tree(kind) => {
                kind.log().describe(tx, &mut statement)?;
                kind.describe(tx, &mut statement)?;
                Ok((statement, None))
            }
        }
    }

    /// `statement` is left as it was. It is lent so that its registries need not be copied.
    fn status(&self, tx: &Transaction<'_>, statement: &mut Statement) -> Result<Status> {
        let registries = statement.trees.split_off(statement.trees.len().min(1));
        let (read_size, log_size) = match self.source {
            Source::Chains(kind) => kind.size(tx).map(|size| (size, size))?,
            Source::Tree(kind) => StoredTree::find(tx, kind.origin())?
                .map_or((0, 0), |tree| (tree.read, tree.head.size)),
        };
        let status = Status {
            monitor: self.signer.vkey().clone(),
            statement: statement.clone(),
            registries: registries.len() as u64,
            log_size,
            read_size,
            every_s: self.config.every.as_secs_f64(),
            polls: tx.db.fact(facts::POLLS)?.unwrap_or_default(),
            publish_failure: tx.db.fact(facts::PUBLISH_FAILURE)?.flatten(),
            witnesses: witnessing::statuses(tx)?,
        };
        statement.trees.extend(registries);
        Ok(status)
    }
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
