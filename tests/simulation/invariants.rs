//! What must be true of the monitor in every run.
//!
//! 1. An honest log never gets proof against it, and gets a conflict only for a cause that lasted. After the commands
//!    that `status` prints, it is clean, and its bundles pass `verify --strict --monitors`.
//! 2. Misbehaviour that the monitor was shown is a conflict within its window, and stays one.
//! 3. An old folder and a fresh one agree on all that both have seen.
//! 4. Every fork that the monitor reports passes `check-fork`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use onlooker_evidence::documents::statement::{self, Finding, Standing, Statement};
use onlooker_evidence::json;
use onlooker_evidence::tracekit::is_registry_origin;
use onlooker_evidence::verify::forks;
use onlooker_monitor::inbox::Command;
use onlooker_monitor::status::{Action, Status, Verdict};

use crate::auditor::describe;
use crate::events::SETTINGS;
use crate::life::Life;
use crate::misbehaviour::{
    ANNOUNCEMENTS, AVAILABILITY_WINDOW, LEAF_WINDOW, LOG_CHAIN, Misbehaviour, SIGNATURES,
};
use crate::network::Trouble;
use crate::operator::Setting;
use crate::support::in_process::{DAY, HOUR, MINUTE};
use crate::support::monitor::{AVAILABILITY, CONSISTENCY, LEAVES, ORIGIN};
use crate::support::signer_store::write_store;

const WITNESSING: &str = "timely witnessing";
/// An operator gets so many turns at `status`, a day apart if it can only wait.
const TURNS_AT_STATUS: usize = 5;

/// What the simulation knows to be so.
#[derive(Default)]
pub struct Knowledge {
    pub misbehaviour: Option<Misbehaviour>,
    pub was_cosigned_late: bool,
    pub was_retired: bool,
    /// The ids of the findings from before the misbehaviour.
    earlier: BTreeSet<String>,
    /// The ids of the conflicts that it got.
    caught: Vec<String>,
    /// How many records the two histories of a fork share.
    common_size: u64,
    /// Since when the monitor has had cause to think that data is kept back, and the same of its backup.
    troubled_since: Option<u64>,
    troubled_since_in_backup: Option<u64>,
    /// The longest that this has lasted.
    longest_trouble: u64,
}

impl Knowledge {
    pub fn begin(&mut self, misbehaviour: Misbehaviour, before: &Statement, common_size: u64) {
        self.misbehaviour = Some(misbehaviour);
        self.common_size = common_size;
        let earlier = before.findings.iter().map(|finding| finding.id.clone());
        self.earlier = earlier.collect();
    }

    /// Remembers the conflicts that the misbehaviour has got, and says whether there is any.
    pub fn take_as_caught(&mut self, statement: &Statement) -> bool {
        let rules = self.misbehaviour.unwrap().rules();
        let conflicts = statement.findings_that_are(Standing::Conflict);
        self.caught = conflicts
            .filter(|conflict| rules.contains(&conflict.rule.as_str()))
            .map(|conflict| conflict.id.clone())
            .filter(|id| !self.earlier.contains(id))
            .collect();
        !self.caught.is_empty()
    }

    pub fn add_to_trouble(&mut self, seconds: u64) {
        self.troubled_since = self.troubled_since.map(|since| since - seconds);
    }

    pub fn back_up(&mut self) {
        self.troubled_since_in_backup = self.troubled_since;
    }

    pub fn restore(&mut self) {
        let both = [self.troubled_since, self.troubled_since_in_backup];
        self.troubled_since = both.into_iter().flatten().min();
    }
}

/// After every poll.
impl Life {
    pub fn check_poll(&mut self, status: &Status) -> Result<()> {
        let is_troubled = self.note_trouble();
        if !is_troubled && status.polls.problems.is_empty() && status.statement.end.is_none() {
            self.known.troubled_since = None;
        }
        let findings = &status.statement.findings;
        match self.known.misbehaviour {
            None => findings
                .iter()
                .try_for_each(|finding| self.check_against_honest_log(finding, status)),
            Some(misbehaviour) => {
                self.check_still_caught(&status.statement)?;
                if misbehaviour.is_fork() {
                    self.check_forks(findings)?;
                }
                Ok(())
            }
        }
    }

    /// Says whether the monitor, if it polled now, would have cause to think that data is kept back.
    pub fn note_trouble(&mut self) -> bool {
        let now = self.machine.now();
        let trouble = self.network().trouble;
        let is_troubled =
            trouble.is_some_and(Trouble::looks_like_withholding) || self.signer.erased.is_some();
        if is_troubled {
            let since = *self.known.troubled_since.get_or_insert(now);
            self.known.longest_trouble = self.known.longest_trouble.max(now - since);
        }
        is_troubled
    }

    fn check_against_honest_log(&self, finding: &Finding, status: &Status) -> Result<()> {
        let Finding { rule, detail, .. } = finding;
        ensure!(
            !finding.proof,
            "invariant 1: proof against an honest log: {rule}: {detail}"
        );
        let has_cause = match rule.as_str() {
            AVAILABILITY | SIGNATURES | LOG_CHAIN => {
                self.known.longest_trouble >= AVAILABILITY_WINDOW
            }
            LEAVES => self.known.longest_trouble >= LEAF_WINDOW,
            WITNESSING => self.known.was_cosigned_late,
            ANNOUNCEMENTS => !self.has_judged_under_every_pin(status),
            _ => false,
        };
        ensure!(
            finding.standing != Standing::Conflict || has_cause,
            "invariant 1: a conflict without a cause: {rule}: {detail}"
        );
        Ok(())
    }

    fn has_judged_under_every_pin(&self, status: &Status) -> bool {
        let operator = &self.operator;
        operator.has(Setting::PinnedIssuer)
            && operator.has(Setting::PinnedWitness)
            && !operator.has(Setting::WithoutRecords)
            && operator.allowed == self.signer.announced
            && self.network().trouble.is_none()
            && status.polls.problems.is_empty()
            && status.statement.end.is_none()
    }

    fn check_still_caught(&self, statement: &Statement) -> Result<()> {
        for id in &self.known.caught {
            let mut conflicts = statement.findings_that_are(Standing::Conflict);
            ensure!(
                conflicts.any(|conflict| conflict.id == *id),
                "invariant 2: {:?} is no longer a conflict",
                self.known.misbehaviour.unwrap()
            );
        }
        Ok(())
    }

    /// Only the fork is proof, and what is said of the place where the histories part is true.
    fn check_forks(&self, findings: &[Finding]) -> Result<()> {
        for finding in findings.iter().filter(|finding| finding.proof) {
            let Finding { rule, detail, .. } = finding;
            ensure!(
                rule == CONSISTENCY,
                "invariant 2: a history of a fork is accused of more: {rule}: {detail}"
            );
            let of_records = |origin: &str| !origin.contains("/registry/");
            if let Some(parting) = &finding.parting
                && of_records(&parting.origin)
            {
                let common_size = self.known.common_size;
                ensure!(
                    parting.agreed == common_size || parting.agreed < common_size && !parting.exact,
                    "invariant 4: the histories part after {common_size} entries: {parting:?}"
                );
            }
        }
        Ok(())
    }
}

/// At the end of a run.
impl Life {
    pub fn check_end_of_honest_log(&mut self) -> Result<()> {
        self.calm_down()?;
        // Otherwise the operator acknowledges the keys that it never pinned.
        if self.rng.bool() {
            self.update_flags();
            self.set(Setting::PinnedWitness, true);
            self.set(Setting::PinnedIssuer, true);
        }
        self.machine.wait(MINUTE);
        self.write_audited_run(0);
        self.follow_status_until(Verdict::Clean)?;
        self.check_fresh_folder_agrees()?;
        if self.chance(25) {
            self.close_log()?;
        }
        self.check_bundles_pass()
    }

    pub fn check_end_of_misbehaving_log(&mut self) -> Result<()> {
        let misbehaviour = self.known.misbehaviour.unwrap();
        self.calm_down()?;
        self.machine.wait(MINUTE);
        self.poll()?;
        if misbehaviour.is_fork() {
            self.check_fork_evidence()?;
        }
        self.check_fresh_folder_agrees()?;
        let monitor = self.running().vkey();
        let verdict =
            self.bundles[0].verify(monitor, self.operator.public(), self.machine.now())?;
        ensure!(
            verdict.has_failure(),
            "invariant 2: a bundle does not fail after {misbehaviour:?}:\n{}",
            describe(&verdict)
        );
        Ok(())
    }

    fn follow_status_until(&mut self, wanted: Verdict) -> Result<()> {
        for _ in 0..TURNS_AT_STATUS {
            self.poll()?;
            if self.status().verdict(self.machine.now()) == wanted {
                return Ok(());
            }
            let has_acted = self.follow_status(&[Action::Acknowledge, Action::Retire]);
            self.machine
                .wait(if has_acted { MINUTE } else { DAY + HOUR });
        }
        self.poll()?;
        let status = self.status();
        let verdict = status.verdict(self.machine.now());
        if verdict == wanted {
            return Ok(());
        }
        let open = status.statement.findings.iter();
        let open = open.filter(|finding| !finding.is_history());
        bail!(
            "invariant 1: after the commands that status prints, it is {verdict:?}: {:?} {:?}",
            open.map(|finding| &finding.detail).collect::<Vec<_>>(),
            status.polls.problems
        )
    }

    /// The signer's port shuts before its last records are written, so the operator hands in its store.
    fn close_log(&mut self) -> Result<()> {
        self.tell("the log is closed");
        self.network().trouble = Some(Trouble::Outage(503));
        self.write_audited_run(0);
        self.write(|signer| signer.log.close());
        let store = self.operator.path("signer");
        write_store(&self.signer.published, &store);
        self.operator.give(&Command::Submit {
            notes: vec![self.signer.published.records.note()],
            files: vec![store],
        });
        self.follow_status_until(Verdict::Retired)?;
        self.machine.wait(3000 * DAY);
        let setting = self.pick(&SETTINGS);
        self.set(setting, !self.operator.has(setting));
        self.poll()
    }

    /// The oldest bundle and one other, against the public folder or its copy.
    fn check_bundles_pass(&mut self) -> Result<()> {
        let other = self.rng.usize(..self.bundles.len());
        let folders = [self.operator.public(), self.operator.site()];
        let folder = &folders[usize::from(self.operator.publishes && self.rng.bool())];
        for index in [0, other] {
            let monitor = self.running().vkey();
            let bundle = &self.bundles[index];
            // An origin may have come and gone while the monitor could not follow the log.
            let origin = bundle.published.origin().to_owned();
            if ![ORIGIN, &self.signer.origin].contains(&origin.as_str())
                && !self.statement().former_origins.contains(&origin)
            {
                continue;
            }
            let verdict = bundle.verify(monitor, folder.clone(), self.machine.now())?;
            // The acknowledgement of an erased registry has a cause that goes on.
            let may_warn = self.signer.erased.is_some();
            // A run-set has warnings of its own, such as that the log goes on after it.
            let (_, code) = verdict.conclusion(!may_warn && !bundle.is_run_set);
            let monitor_warns = describe(&verdict).contains("[WARN] monitor");
            ensure!(
                code == 0
                    && (may_warn || !monitor_warns)
                    && verdict.assurance().contains("+monitored"),
                "invariant 1: bundle {index} does not pass: {}",
                describe(&verdict)
            );
        }
        Ok(())
    }

    fn check_fresh_folder_agrees(&mut self) -> Result<()> {
        let fresh = self.machine.open(self.operator.flags_for_fresh_folder());
        let fresh = fresh.context("a fresh monitor does not start")?;
        self.machine.poll(&fresh);
        let fresh = fresh.live().statement();
        let old = self.statement();
        let misbehaviour = self.known.misbehaviour;
        // The two have not seen the same of such a log.
        if misbehaviour.is_some_and(|misbehaviour| {
            misbehaviour.is_fork() || misbehaviour == Misbehaviour::RecordEditedAfterItWasRead
        }) {
            return Ok(());
        }
        for tree in &fresh.trees {
            let same = old.trees.iter().find(|other| other.path == tree.path);
            ensure!(
                same.is_some_and(|same| (same.size, same.root) == (tree.size, tree.root)),
                "invariant 3: a fresh folder has {tree:?}, and the old one {same:?}"
            );
        }
        // Lapses depend on when a monitor looked. All other findings follow from the records and the pins.
        let follows_from_records = |finding: &&Finding| {
            finding.proof || [ANNOUNCEMENTS, "signer reports"].contains(&finding.rule.as_str())
        };
        let lacks = |statement: &Statement, finding: &Finding| {
            statement
                .findings
                .iter()
                .all(|other| other.id != finding.id)
        };
        for finding in fresh.findings.iter().filter(follows_from_records) {
            let Finding { rule, detail, .. } = finding;
            ensure!(
                !lacks(&old, finding),
                "invariant 3: only a fresh folder has {rule}: {detail}"
            );
        }
        for finding in old.findings.iter().filter(follows_from_records) {
            let Finding { rule, detail, .. } = finding;
            // While it read no records, the old folder saw this in the leaves. Proof stays.
            let is_of_hashes =
                misbehaviour == Some(Misbehaviour::RunRegisteredTwice) && rule == LEAVES;
            ensure!(
                !lacks(&fresh, finding)
                    || finding.standing == Standing::Acknowledged
                    || is_of_hashes,
                "invariant 3: only the old folder has {rule}: {detail}"
            );
        }
        Ok(())
    }

    /// As `onlooker check-fork` would, on the published statement and with the log's key alone.
    fn check_fork_evidence(&self) -> Result<()> {
        let statement = self.statement();
        for finding in statement.findings.iter().filter(|finding| finding.proof) {
            ensure!(
                finding.fork.is_some(),
                "invariant 4: a fork has no evidence: {}",
                finding.detail
            );
        }
        let keys = [self.signer.vkey(), self.signer.vkey().renamed(ORIGIN)?];
        let keys = keys.map(|key| key.to_string().parse().unwrap());
        let document = fs::read(self.operator.public().join(statement::FILE_NAME))?;
        let mut proved = 0;
        for accusation in forks::accusations(json::view(&document)?) {
            forks::confirm(accusation, &keys, &[], is_registry_origin)
                .context("invariant 4: check-fork does not confirm a fork")?;
            proved += 1;
        }
        ensure!(proved > 0, "invariant 4: check-fork finds no evidence");
        Ok(())
    }
}
