//! The page of an audit, for a reader who knows nothing of logs. It loads nothing and runs nothing.

use std::io::{self, Write};

use askama::Template;
use onlooker_host::text::printable;

use super::coverage::describe_leaves;
use super::result::{AuditResult, BundleResult, Outcome};

#[derive(Template)]
#[template(path = "audit.html")]
struct Page<'a> {
    audit: &'a AuditResult,
}

pub fn write(audit: &AuditResult, file: &mut impl Write) -> io::Result<()> {
    Page { audit }.write_into(file)
}

/// `1 bundle`, `2 bundles`.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Page<'_> {
    /// Such as `2027-01-02 09:05:18 UTC`.
    fn time(&self) -> String {
        self.audit.time.replace('T', " ").replace('Z', " UTC")
    }

    fn headline(&self) -> String {
        let total = self.audit.bundles.len();
        let share = |outcome| {
            format!(
                "{} of {}",
                self.audit.count(outcome),
                counted(total, "bundle")
            )
        };
        match self.audit.outcome {
            Outcome::Verified if total == 1 => "The bundle passed".into(),
            Outcome::Verified => format!("All {total} bundles passed"),
            Outcome::Refused => format!(
                "{} had warnings, which this audit does not accept",
                share(Outcome::Refused)
            ),
            Outcome::NotJudged => format!("{} could not be judged", share(Outcome::NotJudged)),
            Outcome::Failed if self.audit.count(Outcome::Failed) == 0 => {
                "The log signed two different histories".into()
            }
            Outcome::Failed => format!("{} failed", share(Outcome::Failed)),
        }
    }

    /// What a reader of the headline alone would wrongly assume.
    fn limits(&self) -> Vec<String> {
        let passed = || {
            self.audit
                .bundles
                .iter()
                .filter(|bundle| bundle.is_verified())
        };
        let unmonitored = passed()
            .filter(|bundle| !bundle.is_self_approved() && !bundle.level().ends_with("+monitored"))
            .count();
        let self_approved = passed().filter(|bundle| bundle.is_self_approved()).count();
        let warned = passed().filter(|bundle| bundle.warnings() > 0).count();
        let unfinished = passed()
            .filter(|bundle| bundle.contents.runs.iter().any(|run| !run.is_final))
            .count();
        let mut limits = Vec::new();
        for (count, what) in [
            (
                unmonitored,
                "passed without the backing of both independent witnesses and an independent monitor",
            ),
            (
                self_approved,
                "passed at the lowest level of assurance, whoever witnessed the log, because a run's own user gave an \
                 approval that needs a second person",
            ),
            (warned, "passed with warnings, which the table lists"),
            (
                unfinished,
                "passed with a run that had not ended, so later records of that run are not shown",
            ),
        ] {
            limits.extend((count > 0).then(|| format!("{} {what}.", counted(count, "bundle"))));
        }
        limits.extend(self.audit.describe_tenant_monitors());
        if self.audit.registries.is_empty() {
            limits.push(
                "No run-set passed, so this audit does not show whether other runs were left out."
                    .into(),
            );
        } else if self
            .audit
            .registries
            .iter()
            .any(|registry| !registry.unaccounted.is_empty())
        {
            limits.push(
                "The log lists runs or events that no bundle of this audit accounts for.".into(),
            );
        }
        limits
    }

    /// The worst first.
    fn rows(&self) -> Vec<&BundleResult> {
        let mut rows: Vec<_> = self.audit.bundles.iter().collect();
        rows.sort_by_key(|bundle| std::cmp::Reverse(bundle.outcome));
        rows
    }
}

impl Outcome {
    fn word(self) -> &'static str {
        match self {
            Self::Verified => "Passed",
            Self::Refused => "Warnings",
            Self::NotJudged => "Not judged",
            Self::Failed => "Failed",
        }
    }

    /// A class of the page's style.
    fn tone(self) -> &'static str {
        match self {
            Self::Verified => "good",
            Self::Refused | Self::NotJudged => "warn",
            Self::Failed => "bad",
        }
    }
}

impl BundleResult {
    fn backed_by(&self) -> &'static str {
        match self.level() {
            _ if !self.is_verified() => "",
            _ if self.is_self_approved() => "Not rated: self-approved",
            "witnessed+monitored" => "Witnesses and a monitor",
            "witnessed" => "Witnesses",
            "local" => "Too few independent witnesses",
            _ => "No independent party",
        }
    }
}
