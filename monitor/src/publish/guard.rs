//! Whether one statement may replace another. A monitor that was restored from a backup, or that lost its state, must
//! not erase what it once published.

use anyhow::{Result, bail, ensure};
use onlooker_evidence::documents::statement::{Finding, Standing, Statement};

use crate::findings::MAX_LISTED;

/// A warning may end with its cause. Every other finding may only move forward.
pub(super) fn check(theirs: &Statement, ours: &Statement) -> Result<()> {
    ensure!(
        theirs.origin == ours.origin,
        "the statement that is there is of another log, {:?}",
        theirs.origin
    );
    ensure!(
        theirs.end.is_none() || ours.end.is_some(),
        "the statement that is there is final: the log was retired"
    );
    for old in theirs
        .findings
        .iter()
        .filter(|finding| finding.lasting || finding.standing != Standing::Warning)
    {
        let kept = ours
            .findings
            .iter()
            .any(|new| new.id == old.id && rank(new) >= rank(old));
        if !kept && !is_crowded_out(old, ours) {
            let what = match old.standing {
                Standing::Warning => "lasting warning",
                Standing::Conflict => "conflict",
                Standing::Acknowledged => "acknowledgement of",
            };
            bail!(
                "the statement that is there holds the {what} {} ({}), which this monitor lacks, so it stays. Restore the \
                 state that made it",
                old.id,
                old.rule
            );
        }
    }
    Ok(())
}

/// A finding's stages, in the order in which it can pass through them.
fn rank(finding: &Finding) -> u8 {
    match finding.standing {
        Standing::Warning => 0,
        Standing::Conflict if !finding.proof => 1,
        Standing::Acknowledged => 2,
        Standing::Conflict => 3,
    }
}

/// Whether our list is full of findings like it.
fn is_crowded_out(old: &Finding, ours: &Statement) -> bool {
    let alike = ours
        .findings
        .iter()
        .filter(|new| new.rule == old.rule && rank(new) == rank(old))
        .count();
    old.standing != Standing::Acknowledged
        && ours.findings_omitted > 0
        && alike as u64 >= MAX_LISTED
}

#[cfg(test)]
mod tests {
    use onlooker_evidence::documents::statement::End;

    use super::*;
    use crate::findings::{Fault, Topic};

    fn holding(findings: impl IntoIterator<Item = (u64, (Standing, bool))>) -> Statement {
        let finding = |(key, (standing, proof)): (u64, _)| {
            Fault::new("rule", Topic("test").key(key), "").into_finding(standing, proof, 0, None)
        };
        let statement = serde_json::json!({
            "format": "", "kind": "", "origin": "log", "watched_since": 0, "time": 0, "records_checked": true,
            "rules_checked": [], "trees": [], "findings_omitted": 0,
            "findings": findings.into_iter().map(finding).collect::<Vec<_>>(),
        });
        serde_json::from_value(statement).unwrap()
    }

    #[test]
    fn a_finding_only_moves_forward() {
        use Standing::*;
        let stages = [
            None,
            Some((Warning, false)),
            Some((Conflict, false)),
            Some((Acknowledged, false)),
            Some((Conflict, true)),
        ];
        let statements = stages.map(|stage| holding(stage.map(|stage| (0, stage))));
        for (before, theirs) in statements.iter().enumerate() {
            for (after, ours) in statements.iter().enumerate() {
                assert_eq!(
                    check(theirs, ours).is_ok(),
                    before < 2 || after >= before,
                    "{before} to {after}"
                );
            }
        }
    }

    #[test]
    fn a_lasting_warning_and_a_retirement_stay() {
        let (clean, mut warned) = (holding([]), holding([(0, (Standing::Warning, false))]));
        warned.findings[0].lasting = true;
        let retired = Statement {
            end: Some(End {
                time: 0,
                reason: "done".into(),
            }),
            ..clean.clone()
        };
        for theirs in [warned, retired] {
            assert!(check(&theirs, &theirs).is_ok() && check(&theirs, &clean).is_err());
        }
    }

    #[test]
    fn a_conflict_may_leave_only_a_list_that_is_full() {
        let conflicts = |keys: std::ops::Range<u64>| Statement {
            findings_omitted: 1,
            ..holding(keys.map(|key| (key, (Standing::Conflict, false))))
        };
        assert!(check(&conflicts(0..1), &conflicts(1..MAX_LISTED + 1)).is_ok());
        assert!(check(&conflicts(0..1), &conflicts(1..MAX_LISTED)).is_err());
    }
}
