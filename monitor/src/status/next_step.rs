//! What the operator should do next: about each finding, and about the watch as a whole.

use std::path::Path;

use onlooker_evidence::documents::statement::{self, Finding, Parting, Standing};
use onlooker_evidence::tracekit::is_registry_origin;
use onlooker_host::text::printable;
use serde::{Deserialize, Serialize};

use super::Status;
use super::words::{counted, number};
use crate::findings::{AVAILABILITY, CONSISTENCY, WITNESSING};
use crate::store::files::PUBLIC;

/// True of anyone who runs the command as it is printed.
const REASON: &str = "Reviewed by the operator";

/// One thing to do, or the news that there is nothing to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextStep {
    /// The id of the finding, or `None` for a step about the whole watch.
    pub finding: Option<String>,
    pub action: Action,
    pub text: String,
    /// The words of the command, from `onlooker` on. Empty if there is none.
    pub command: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Acknowledge,
    /// End the cause, which lies outside the monitor.
    Repair,
    /// Tell others of proof, which never goes away.
    Escalate,
    Retire,
    /// Only if the watch was retired by mistake.
    Resume,
    Nothing,
}

impl Status {
    /// One step for each listed finding, in the statement's order, then those for the whole watch. `folder` is the
    /// monitor's, as the commands are to name it.
    pub fn next_steps(&self, folder: &Path, now: u64) -> Vec<NextStep> {
        let findings = self.statement.findings.iter();
        findings
            .map(|finding| self.step_for(finding, folder))
            .chain(self.step_for_watch(folder, now))
            .collect()
    }

    pub(super) fn step_for(&self, finding: &Finding, folder: &Path) -> NextStep {
        let advice = advice(finding);
        let is_over = finding.ended_at.is_some() || finding.lasting;
        let (action, text) = match finding.standing {
            Standing::Conflict if finding.proof => (
                Action::Escalate,
                "This is proof, and it stays. Keep the monitor's folder, tell the log's operator and its users, and \
                 have the operator start a new log."
                    .into(),
            ),
            Standing::Acknowledged if finding.is_history() => {
                (Action::Nothing, "Nothing. This is history.".into())
            }
            Standing::Acknowledged => (
                Action::Repair,
                format!("{advice} Verifiers are warned of this until its cause is over."),
            ),
            Standing::Warning if !is_over => (
                Action::Repair,
                format!("{advice} The warning ends when its cause does."),
            ),
            _ if finding.needs_repair && !is_over => (
                Action::Repair,
                format!("{advice} It can be acknowledged once the monitor has verified the data."),
            ),
            Standing::Warning | Standing::Conflict => {
                let when = if is_over {
                    "Once you know why it happened, acknowledge it."
                } else {
                    "If the cause cannot be ended, or once it is, acknowledge it."
                };
                let text = format!("{advice} {when} Your reason is published.");
                (Action::Acknowledge, text)
            }
        };
        let command = match (action, Accused::of(finding, self)) {
            (Action::Acknowledge, _) => acknowledge(folder, [&*finding.id]),
            (Action::Escalate, Some(accused)) => accused.check_fork(finding, folder),
            _ => Vec::new(),
        };
        NextStep {
            finding: Some(finding.id.clone()),
            action,
            text,
            command,
        }
    }

    pub(super) fn step_for_watch(&self, folder: &Path, now: u64) -> Option<NextStep> {
        let statement = &self.statement;
        let (action, text, command) = if statement.is_final()
            || self.proofs().any(|proof| proof.fork.is_some())
        {
            return None;
        } else if statement.end.is_some() {
            (
                Action::Resume,
                "If the watch was retired by mistake, take it up again.",
                monitor_command("resume", folder, []),
            )
        } else if statement.closed_at_seq.is_some() {
            (
                Action::Retire,
                "The log has closed. Retire the watch, so that its last statement holds at any age.",
                monitor_command("retire", folder, ["--reason", "The log has closed"]),
            )
        } else if !self.polls.problems.is_empty() {
            (
                Action::Repair,
                "End what keeps the monitor from reading the log. If the log was closed for good, hand its last \
                 records to `onlooker monitor submit`, and then retire the watch.",
                Vec::new(),
            )
        } else if !self.is_fresh(now) && self.backlog() == 0 {
            (
                Action::Repair,
                "See that the monitor is running, and that its clock is right.",
                Vec::new(),
            )
        } else {
            return None;
        };
        Some(NextStep {
            finding: None,
            action,
            text: text.into(),
            command,
        })
    }
}

/// Where to look for the cause of a finding that is not proof.
fn advice(finding: &Finding) -> &'static str {
    match &*finding.rule {
        AVAILABILITY => {
            "Check the log's server and its disk, and any cache or proxy on the way to it."
        }
        WITNESSING => {
            "Check that the witnesses are up, that the log reaches them, and the log's clock."
        }
        CONSISTENCY => "Find out from those who signed these checkpoints how they came to differ.",
        "log chain" | "record signatures" => {
            "Compare what the log has stored with what it serves, through any cache or proxy."
        }
        "registry leaves" => "Check that the signer still signs this registry.",
        "expected runs" => {
            "`onlooker monitor missing-runs` names the runs that have no leaf: ask the log's operator for them. See \
             that each line of --expect-runs is whole."
        }
        "key announcements" => {
            "Ask the log's operator whether the key change was theirs. If it was not, treat the signer as taken over."
        }
        "signer reports" => "Read that record at the signer, which gives the reason.",
        "rekor anchors" => "Check --publishing-key, and that the trusted root is current.",
        _ => "Take this to the log's operator.",
    }
}

/// The command that acknowledges the findings `ids` at once.
pub(super) fn acknowledge<'a>(
    folder: &Path,
    ids: impl IntoIterator<Item = &'a str>,
) -> Vec<String> {
    let rest = ids.into_iter().chain(["--reason", REASON]);
    monitor_command("acknowledge", folder, rest)
}

fn monitor_command<'a>(
    name: &str,
    folder: &Path,
    rest: impl IntoIterator<Item = &'a str>,
) -> Vec<String> {
    let mut words = ["onlooker", "monitor", name].map(String::from).to_vec();
    words.extend(flag("--state", &folder.to_string_lossy()));
    words.extend(rest.into_iter().map(String::from));
    words
}

/// A value that begins with a dash would be taken for another flag.
pub(super) fn flag(name: &str, value: &str) -> Vec<String> {
    if value.starts_with('-') {
        vec![format!("{name}={value}")]
    } else {
        vec![name.into(), value.into()]
    }
}

/// A line to paste into a shell, in which each word stays one word.
pub(super) fn for_shell(words: &[String]) -> String {
    let words: Vec<_> = words.iter().map(|word| printable(word)).collect();
    // Only a NUL cannot be quoted, and `printable` has escaped those.
    shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default()
}

/// Whose signatures a fork bears.
pub(super) enum Accused {
    LogKey(String),
    Principal(String),
}

impl Accused {
    /// `None` if the finding is no fork of the watched log that `onlooker check-fork` can confirm.
    pub fn of(finding: &Finding, status: &Status) -> Option<Self> {
        let statement = &status.statement;
        if statement.kind == "sealedrun" && finding.evidence["kind"] == "fork" {
            return Some(Self::Principal(statement.origin.clone()));
        }
        // A warning can hold the fork of another log, such as a Rekor shard.
        let forked = finding.fork.as_ref()?.origin().ok()?;
        let mut origins = [&statement.origin]
            .into_iter()
            .chain(&statement.former_origins);
        origins
            .any(|origin| forked == *origin || is_registry_origin(&forked, origin))
            .then(|| {
                Self::LogKey(
                    status
                        .log_key
                        .as_ref()
                        .map_or("LOG_VKEY".into(), ToString::to_string),
                )
            })
    }

    pub fn flag(&self) -> Vec<String> {
        match self {
            Self::LogKey(key) => flag("--log-key", key),
            Self::Principal(id) => flag("--principal", id),
        }
    }

    fn check_fork(&self, finding: &Finding, folder: &Path) -> Vec<String> {
        let file = match self {
            Self::LogKey(_) => folder.join(PUBLIC).join(statement::FILE_NAME),
            Self::Principal(_) => folder.join(format!("evidence/{}.json", finding.id)),
        };
        let start = ["onlooker", "check-fork", &file.to_string_lossy()].map(String::from);
        [start.to_vec(), self.flag()].concat()
    }
}

/// At which entry two histories part, and how many entries each has from there on.
pub(super) fn describe_parting(parting: &Parting) -> String {
    let [followed, other] = [parting.followed_size, parting.other_size]
        .map(|size| counted(size.saturating_sub(parting.agreed), "entry", "entries"));
    let entry = number(parting.agreed);
    let place = if parting.exact {
        format!("at entry {entry}")
    } else {
        format!("at entry {entry} or later")
    };
    format!(
        "The histories part {place}, counting from 0. From entry {entry} on, the one that the monitor follows had \
         {followed}, and the other {other}."
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::{Fault, Topic};
    use crate::status::verdict::tests::clean_status;

    fn action(standing: Standing, change: impl FnOnce(&mut Finding)) -> Action {
        let mut finding = Fault::new("rule", Topic("key").only(), "").finding(standing, 0, None);
        change(&mut finding);
        let step = clean_status().step_for(&finding, Path::new("m"));
        assert_eq!(step.command.is_empty(), step.action != Action::Acknowledge);
        step.action
    }

    #[test]
    fn a_finding_is_offered_for_acknowledgement_only_when_that_would_work_and_help() {
        use {Action::*, Standing::*};
        let end = |finding: &mut Finding| finding.ended_at = Some(1);
        let spoil = |finding: &mut Finding| finding.needs_repair = true;
        assert_eq!(action(Conflict, |finding| finding.proof = true), Escalate);
        assert_eq!(action(Conflict, |_| {}), Acknowledge);
        assert_eq!(action(Conflict, spoil), Repair);
        let mend = |finding: &mut Finding| {
            spoil(finding);
            end(finding);
        };
        assert_eq!(action(Conflict, mend), Acknowledge);
        assert_eq!(action(Warning, |_| {}), Repair);
        assert_eq!(action(Warning, end), Acknowledge);
        assert_eq!(action(Acknowledged, |_| {}), Repair);
        assert_eq!(action(Acknowledged, end), Nothing);
    }

    #[test]
    fn odd_values_stay_values_in_a_command() {
        let words = acknowledge(Path::new("-a b/$(c)'"), ["1f"]);
        assert_eq!(words[3], "--state=-a b/$(c)'");
        assert_eq!(shlex::split(&for_shell(&words)), Some(words));
    }

    #[test]
    fn a_parting_says_where_and_how_far_each_history_goes_on() {
        let mut parting = Parting {
            origin: "log".into(),
            agreed: 1000,
            exact: true,
            followed_size: 1001,
            other_size: 1040,
        };
        let text = describe_parting(&parting);
        assert!(
            text.contains("at entry 1,000,")
                && text.ends_with("had 1 entry, and the other 40 entries."),
            "{text}"
        );
        parting.exact = false;
        assert!(describe_parting(&parting).contains("at entry 1,000 or later"));
    }
}
