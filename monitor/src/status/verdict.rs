//! The one-word answer to "is this log honest?", which the page, the metrics and the terminal share.

use onlooker_evidence::documents::statement::{Finding, Standing};
use serde::Serialize;

use crate::status::{Quorum, Status, ThirdParty, Trouble};

/// A check is stale after this many intervals, and this much time for the polls themselves.
const STALE_INTERVALS: f64 = 3.0;
const STALE_MARGIN_S: f64 = 60.0;
/// A published copy does not say how often its monitor polls.
const STALE_COPY_S: f64 = 3600.0;
const QUORUM_STALE_S: f64 = 900.0;

/// The first that applies, so the most urgent sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Conflict,
    /// No poll has ever finished.
    Unchecked,
    /// The last poll did not finish, or finished too long ago.
    Stale,
    Warning,
    /// Nothing was found, but entries were left unread by the operator's choice.
    Partial,
    Clean,
    /// Comes before all but a conflict.
    Retired,
}

impl Verdict {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Status {
    /// With those that the statement does not list.
    pub fn count(&self, standing: Standing) -> u64 {
        let omitted = match standing {
            Standing::Conflict => self.conflicts_omitted,
            Standing::Warning => self
                .statement
                .findings_omitted
                .saturating_sub(self.conflicts_omitted),
            Standing::Acknowledged => 0,
        };
        omitted.saturating_add(self.statement.findings_that_are(standing).count() as u64)
    }

    /// The witnesses, peers and Rekor shards that are in trouble. A retired watch asks none.
    pub fn troubles(&self) -> impl Iterator<Item = (&ThirdParty, &Trouble)> {
        let asked = self
            .third_parties
            .iter()
            .filter(|_| self.statement.end.is_none());
        asked.filter_map(|party| Some((party, party.trouble.as_ref()?)))
    }

    /// Every entry that counts as read has been read since then. `None` for a log with no tree.
    pub fn all_read_since(&self) -> Option<u64> {
        Some(
            self.rereading?
                .all_read_since
                .unwrap_or(self.statement.watched_since),
        )
    }

    /// When a quorum of the pinned witnesses last cosigned a checkpoint.
    pub fn quorum_signed_at(&self) -> Option<u64> {
        self.quorum?.signed_at.or(self.history.quorum_signed_at)
    }

    /// Whether the monitor feeds witnesses, and yet has no recent quorum. Without feeding, a quiet log's cosignatures
    /// simply grow old.
    pub fn is_quorum_stale(&self, now: u64) -> bool {
        // Some witnesses put no time in a cosignature, and an empty log has nothing to cosign.
        let has_age = |quorum: Quorum| !quorum.is_met || quorum.signed_at.is_some();
        let is_renewed = self.log_size > 0
            && self
                .quorum
                .is_some_and(|quorum| quorum.is_renewed && has_age(quorum));
        let age = now.saturating_sub(
            self.quorum_signed_at()
                .unwrap_or(self.statement.watched_since),
        );
        is_renewed
            && self.statement.end.is_none()
            && age as f64 > QUORUM_STALE_S.max(self.every_s * STALE_INTERVALS)
    }

    /// When the first warning becomes a conflict, if its cause lasts.
    pub fn next_conflict_at(&self) -> Option<u64> {
        let warnings = self.statement.findings_that_are(Standing::Warning);
        warnings.filter_map(|warning| warning.conflict_at).min()
    }

    /// How much of the log the published statement speaks for.
    pub fn checked_size(&self) -> u64 {
        self.statement.trees.first().map_or(0, |tree| tree.size)
    }

    /// How many entries were read, as opposed to skipped by `--start-at` or taken by their hashes alone.
    pub fn entries_read(&self) -> u64 {
        if self.statement.records_checked {
            self.read_size.saturating_sub(self.first_read())
        } else {
            0
        }
    }

    /// The entry at which reading began.
    pub fn first_read(&self) -> u64 {
        self.statement.trees.first().map_or(0, |tree| tree.from)
    }

    pub fn has_conflict(&self) -> bool {
        self.count(Standing::Conflict) > 0
    }

    /// The conflicts that prove misbehaviour.
    pub fn proofs(&self) -> impl Iterator<Item = &Finding> {
        let conflicts = self.statement.findings_that_are(Standing::Conflict);
        conflicts.filter(|finding| finding.proof)
    }

    /// How far the monitor has done all that it is set to do.
    pub fn followed_size(&self) -> u64 {
        if self.checkpoints_only {
            self.log_size
        } else {
            self.read_size
        }
    }

    /// How many entries are known of and not yet read.
    pub fn backlog(&self) -> u64 {
        self.log_size.saturating_sub(self.followed_size())
    }

    /// Whether a poll read everything lately, and none has failed since. A check dated far ahead is not fresh either.
    pub fn is_fresh(&self, now: u64) -> bool {
        let limit = if self.is_from_copy {
            STALE_COPY_S
        } else {
            self.every_s * STALE_INTERVALS + STALE_MARGIN_S
        };
        let is_recent = |time: u64| now.abs_diff(time) as f64 <= limit;
        self.polls.problems.is_empty() && self.polls.checked_at.is_some_and(is_recent)
    }

    pub fn verdict(&self, now: u64) -> Verdict {
        let statement = &self.statement;
        if self.has_conflict() {
            Verdict::Conflict
        } else if statement.end.is_some() {
            Verdict::Retired
        } else if self.polls.checked_at.is_none() {
            Verdict::Unchecked
        } else if !self.is_fresh(now) {
            Verdict::Stale
        } else if self.count(Standing::Warning) > 0 {
            Verdict::Warning
        } else if !statement.records_checked || self.first_read() > 0 {
            Verdict::Partial
        } else {
            Verdict::Clean
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use onlooker_evidence::documents::statement::End;
    use onlooker_tlog::{Hash, Signer};
    use serde_json::json;

    use super::*;
    use crate::findings::{Fault, Topic};
    use crate::status::history::tests::poll;

    /// Of a log of 7 entries, checked at time 1000.
    pub fn clean_status() -> Status {
        let tree =
            json!({ "origin": "log", "path": "", "from": 0, "size": 7, "root": Hash::default() });
        let statement = json!({
            "format": "", "kind": "tracekit", "origin": "log", "watched_since": 0, "time": 1000, "checked_at": 1000,
            "records_checked": true, "rules_checked": [], "trees": [tree], "findings": [], "findings_omitted": 0,
        });
        let polls = json!({
            "watched_since": 0, "checked_at": 1000, "finished": 1, "unfinished": 0, "unfinished_in_a_row": 0, "problems": [],
        });
        let status = json!({
            "monitor": Signer::new("monitor", &[1; 32]).unwrap().vkey(), "statement": statement, "registries": 0,
            "log_size": 7, "read_size": 7, "every_s": 60, "polls": polls, "witnesses": [],
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn a_quorum_goes_stale_only_where_it_should_be_renewed() {
        let is_stale = |signed_at, is_renewed, now| {
            let mut status = clean_status();
            status.quorum = Some(Quorum {
                signed_at: Some(5000),
                is_renewed,
                required: 1,
                is_met: false,
            });
            poll(&mut status, 5000, true);
            status.quorum = Some(Quorum {
                signed_at,
                is_renewed,
                required: 1,
                is_met: false,
            });
            status.is_quorum_stale(now)
        };
        assert!(!is_stale(Some(5000), true, 5900) && is_stale(Some(5000), true, 5901));
        assert!(!is_stale(None, true, 5900) && is_stale(None, true, 5901));
        assert!(!is_stale(Some(5000), false, 90_000));
    }

    #[test]
    fn only_a_whole_and_recent_check_is_clean() {
        let after = |change: &dyn Fn(&mut Status), now| {
            let mut status = clean_status();
            change(&mut status);
            status.verdict(now)
        };
        let finding =
            |standing| Fault::new("rule", Topic("key").only(), "").finding(standing, 0, None);
        assert_eq!(
            [1240, 1241, 759].map(|now| after(&|_| {}, now)),
            [Verdict::Clean, Verdict::Stale, Verdict::Stale]
        );
        assert_eq!(
            after(&|status| status.polls.checked_at = None, 1000),
            Verdict::Unchecked
        );
        assert_eq!(
            after(&|status| status.polls.problems.push("down".into()), 1000),
            Verdict::Stale
        );
        assert_eq!(
            after(&|status| status.statement.records_checked = false, 1000),
            Verdict::Partial
        );
        assert_eq!(
            after(&|status| status.statement.trees[0].from = 1, 1000),
            Verdict::Partial
        );
        assert_eq!(
            after(
                &|status| status.statement.findings.push(finding(Standing::Warning)),
                1000
            ),
            Verdict::Warning
        );
        let retire = |status: &mut Status| {
            status.statement.end = Some(End {
                time: 1000,
                reason: "done".into(),
            })
        };
        assert_eq!(after(&retire, 1000), Verdict::Retired);
        let caught_and_retired = |status: &mut Status| {
            status.statement.findings.push(finding(Standing::Conflict));
            retire(status);
        };
        assert_eq!(after(&caught_and_retired, 9000), Verdict::Conflict);
    }
}
