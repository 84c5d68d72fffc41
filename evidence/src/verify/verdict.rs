//! What `verify` concludes, for any kind of evidence: a line for each check, then integrity and assurance.
//! The names, the JSON shape and the exit codes are those of `tracekit verify`.

use std::fmt::Write;

use serde::Serialize;
use serde_json::{Value, json};

/// How one check went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It found nothing.
    Pass,
    /// It found something that `--strict` refuses.
    Warn,
    /// The evidence is bad.
    Fail,
}

/// One line of a verdict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Check {
    /// The check's name.
    pub check: &'static str,
    /// How it went.
    pub status: Status,
    /// What it found, in a few words.
    pub detail: String,
    /// The particulars, which are listed under the line.
    pub problems: Vec<String>,
}

impl Check {
    fn new(status: Status, check: &'static str, detail: impl ToString) -> Self {
        Self {
            check,
            status,
            detail: detail.to_string(),
            problems: Vec::new(),
        }
    }

    /// A line that passes.
    pub fn pass(check: &'static str, detail: impl ToString) -> Self {
        Self::new(Status::Pass, check, detail)
    }

    /// A line that warns.
    pub fn warn(check: &'static str, detail: impl ToString) -> Self {
        Self::new(Status::Warn, check, detail)
    }

    /// A line that fails.
    pub fn fail(check: &'static str, detail: impl ToString) -> Self {
        Self::new(Status::Fail, check, detail)
    }

    /// The line as a terminal shows it, then its problems. They may quote the evidence.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let status = format!("{:?}", self.status).to_uppercase();
        let dash = if self.detail.is_empty() { "" } else { " — " };
        let first = format!("[{status}] {}{dash}{}", self.check, self.detail);
        let problems = self
            .problems
            .iter()
            .map(|problem| format!("        {problem}"));
        [first].into_iter().chain(problems)
    }

    /// Whether the line fails.
    pub fn is_failure(&self) -> bool {
        self.status == Status::Fail
    }

    /// Makes a passing line `status` unless `holds`.
    #[must_use]
    pub fn unless(self, holds: bool, status: Status) -> Self {
        if holds { self } else { Self { status, ..self } }
    }

    /// Lists one more problem under the line.
    #[must_use]
    pub fn with_problem(mut self, problem: impl ToString) -> Self {
        self.problems.push(problem.to_string());
        self
    }

    /// Lists `problems` under the line and, if there is any, makes it `status`.
    #[must_use]
    pub fn listing(mut self, problems: Problems, status: Status) -> Self {
        self.problems = problems.shown;
        if problems.count > self.problems.len() {
            self.problems
                .push(format!("and {} more", problems.count - self.problems.len()));
        }
        self.unless(problems.count == 0, status)
    }
}

/// A count of problems, with the text of the first few, so that a long bad run costs no memory.
#[derive(Debug, Clone, Default)]
pub struct Problems {
    shown: Vec<String>,
    count: usize,
}

impl Problems {
    /// How many problems keep their text.
    pub const SHOWN: usize = 20;

    /// Counts one more problem.
    pub fn push(&mut self, problem: impl ToString) {
        self.count += 1;
        if self.shown.len() < Self::SHOWN {
            self.shown.push(problem.to_string());
        }
    }

    /// Counts all of `other` too.
    pub fn append(&mut self, other: Self) {
        self.count += other.count - other.shown.len();
        self.extend(other.shown);
    }

    /// How many there are, shown or not.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl<T: ToString> Extend<T> for Problems {
    fn extend<I: IntoIterator<Item = T>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.push(problem));
    }
}

impl<T: ToString> FromIterator<T> for Problems {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut problems = Self::default();
        problems.extend(items);
        problems
    }
}

/// How far the checks got. A failed line makes any but `Refused` read `FAILED`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Integrity {
    /// The checks did not reach their end, so nothing passes.
    #[default]
    Unfinished,
    /// The evidence or the trust config could not be read at all. Holds the whole text of the line.
    Refused(String),
    /// Something could not be checked. Holds the reason.
    Unverifiable(String),
    /// Every check was made. Holds what follows the word, such as ` TO HEAD 3 (open)`.
    Verified(String),
}

/// All that `verify` says about one piece of evidence.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The lines, in the order in which they are printed.
    pub checks: Vec<Check>,
    /// How far the checks got.
    pub integrity: Integrity,
    /// The text of the `Assurance:` line, if a checkpoint verified.
    pub assurance: Option<String>,
    /// The text of the `Findings:` line, if the bundle holds signed findings.
    pub findings: Option<String>,
    /// Remarks that change no result.
    pub notes: Vec<String>,
}

impl Verdict {
    /// For evidence, or a trust config, that cannot be used.
    pub fn unusable(check: &'static str, detail: impl ToString) -> Self {
        let integrity = Integrity::Refused("UNUSABLE BUNDLE".into());
        Self {
            checks: vec![Check::fail(check, detail)],
            integrity,
            ..Self::default()
        }
    }

    /// Adds a line.
    pub fn push(&mut self, check: Check) {
        self.checks.push(check);
    }

    /// Withholds `VERIFIED`, for one more reason.
    pub fn make_unverifiable(&mut self, reason: &str) {
        match &mut self.integrity {
            Integrity::Verified(_) => self.integrity = Integrity::Unverifiable(reason.into()),
            Integrity::Unverifiable(earlier) => *earlier = format!("{earlier}; {reason}"),
            Integrity::Unfinished | Integrity::Refused(_) => {}
        }
    }

    /// Whether any line fails.
    pub fn has_failure(&self) -> bool {
        self.checks.iter().any(Check::is_failure)
    }

    fn names_of(&self, status: Status) -> Vec<&'static str> {
        self.checks
            .iter()
            .filter(|check| check.status == status)
            .map(|check| check.check)
            .collect()
    }

    /// The `Integrity:` text and the exit code: 0 verified, 1 failed, 2 not judged, 3 warnings under `strict`.
    pub fn conclusion(&self, strict: bool) -> (String, u8) {
        let failed = self.has_failure();
        let refused_warning = strict && !self.names_of(Status::Warn).is_empty();
        match &self.integrity {
            Integrity::Refused(text) => (text.clone(), 2),
            Integrity::Unverifiable(reason) if !failed => (format!("UNVERIFIABLE ({reason})"), 2),
            Integrity::Verified(extent) if !failed => (
                format!("VERIFIED{extent}"),
                if refused_warning { 3 } else { 0 },
            ),
            _ => ("FAILED".into(), 1),
        }
    }

    /// The text of the `Assurance:` line.
    pub fn assurance(&self) -> &str {
        self.assurance.as_deref().unwrap_or("none")
    }

    /// The report of `--json`.
    pub fn to_json(&self, strict: bool) -> Value {
        let (integrity, exit_code) = self.conclusion(strict);
        let mut document = json!({
            "exit_code": exit_code,
            "checks": self.checks,
            "failures": self.names_of(Status::Fail),
            "warnings": self.names_of(Status::Warn),
            "integrity": integrity,
            "assurance": self.assurance(),
            "notes": self.notes,
        });
        if let Some(findings) = &self.findings {
            document["findings"] = findings.as_str().into();
        }
        document
    }

    /// The report for a terminal. Each line may quote the evidence, so each goes through `printable`.
    pub fn to_text<P: std::fmt::Display>(&self, printable: impl Fn(&str) -> P) -> String {
        let mut lines: Vec<_> = self.checks.iter().flat_map(Check::lines).collect();
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}.")));
        lines.push(String::new());
        lines.push(format!("Integrity: {}.", self.conclusion(false).0));
        lines.push(format!("Assurance: {}.", self.assurance()));
        lines.extend(
            self.findings
                .iter()
                .map(|findings| format!("Findings: {findings}.")),
        );
        lines.iter().fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "{}", printable(line));
            text
        })
    }
}
