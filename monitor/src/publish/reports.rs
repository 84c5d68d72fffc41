//! Reports in Tracekit's closed format, made from a statement.

use std::path::Path;

use anyhow::Result;
use onlooker_evidence::documents::report::{Conflict, Report};
use onlooker_evidence::documents::statement::{Finding, Standing, Statement, Tree};
use onlooker_tlog::{Hash, Signer, merkle};

use super::folder;

#[derive(Debug, thiserror::Error)]
pub enum SizedError {
    #[error("this monitor has not read every record, so it vouches for no size")]
    NotRead,
    #[error("this monitor has checked the log only up to size {0}")]
    Past(u64),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Tracekit's verifier takes `checked_size` to mean that every record up to there was checked.
fn fully_read(statement: &Statement) -> Option<&Tree> {
    statement
        .trees
        .first()
        .filter(|tree| statement.records_checked && tree.from == 0)
}

fn conflict(finding: &Finding) -> Conflict {
    let mut conflict = Conflict::new(&finding.rule, &finding.detail, finding.fork.as_ref());
    conflict
        .evidence
        .insert("id".into(), finding.id.as_str().into());
    conflict.evidence.extend(
        finding
            .evidence
            .get("notes")
            .map(|notes| ("notes".into(), notes.clone())),
    );
    conflict
}

fn report(statement: &Statement, checked_size: u64, checked_root: Hash) -> Report {
    Report {
        origin: statement.origin.clone(),
        checked_size,
        checked_root,
        time: statement.checked_at.unwrap_or(0),
        conflicts: statement
            .findings_that_are(Standing::Conflict)
            .map(conflict)
            .collect(),
        rules_checked: statement.rules_checked.clone(),
    }
}

/// `report.json`. A clean one is as old as the last finished poll; one with conflicts is always fresh.
pub fn latest(statement: &Statement) -> Report {
    let (size, root) =
        fully_read(statement).map_or((0, merkle::empty_root()), |tree| (tree.size, tree.root));
    let report = report(statement, size, root);
    if report.conflicts.is_empty() {
        report
    } else {
        Report {
            time: statement.time,
            ..report
        }
    }
}

/// The signed report for tree size `size`, from a statement and the folder that it was published in.
pub fn sized(
    statement: &Statement,
    folder: &Path,
    signer: &Signer,
    size: u64,
) -> Result<Vec<u8>, SizedError> {
    let tree = fully_read(statement).ok_or(SizedError::NotRead)?;
    if size > tree.size {
        return Err(SizedError::Past(tree.size));
    }
    Ok(report(statement, size, folder::root_at(folder, tree, size)?).sign(signer))
}
