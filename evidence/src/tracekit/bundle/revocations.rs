//! The auditor's files of revoked record keys.

use crate::json::{self, Json};
use crate::tracekit::certificate::{Revocation, RevocationError};
use crate::trust::Trust;
use crate::verify::verdict::{Check, Problems, Status, Verdict};

/// The revocations that the auditor knows of, and the lines that reading them gave.
#[derive(Debug, Default)]
pub struct Revocations {
    pub(super) known: Vec<Revocation>,
    pub(super) checks: Vec<Check>,
    any_refused: bool,
}

impl Revocations {
    /// Adds a file of JSON lines, or the reason why it could not be read. Each line must be a revocation or, as in an
    /// issuer's `issuance.jsonl`, a certificate. Any other may have been meant to revoke a key, so it leaves every
    /// bundle unverifiable.
    pub fn add_file(&mut self, name: &str, text: Result<String, String>, trust: &Trust) {
        if let Err(problem) = text.and_then(|text| self.read(name, &text, trust)) {
            self.checks.push(Check::warn("revocations", problem));
            self.any_refused = true;
        }
    }

    fn read(&mut self, name: &str, text: &str, trust: &Trust) -> Result<(), String> {
        let mut ignored = Problems::default();
        for (line, number) in text.lines().zip(1..) {
            if line.trim_ascii().is_empty() {
                continue;
            }
            let refuse =
                |problem: &dyn std::fmt::Display| format!("{name}: line {number}: {problem}");
            let document = json::view(line.as_bytes()).map_err(|error| refuse(&error))?;
            match Revocation::open(document, &trust.issuers) {
                Some(Ok(revocation)) => self.known.push(revocation),
                Some(Err(error @ RevocationError::Issuer(_))) => {
                    ignored.push(format_args!("line {number}: {error}"));
                }
                Some(Err(error)) => return Err(refuse(&error)),
                None if is_certificate(document) => {}
                None if document.is_array() => {
                    return Err(refuse(
                        &"a JSON array; put each revocation on a line of its own",
                    ));
                }
                None => {
                    return Err(refuse(
                        &"not a revocation or a certificate; a revocation has the members \"revocation\" and \
                          \"sig\", and no other",
                    ));
                }
            }
        }
        if !ignored.is_empty() {
            let detail = format!("{name}: {} revocation(s) ignored", ignored.len());
            self.checks
                .push(Check::warn("revocations", detail).listing(ignored, Status::Warn));
        }
        Ok(())
    }

    pub(super) fn withhold_unless_whole(&self, verdict: &mut Verdict) {
        if self.any_refused {
            verdict.make_unverifiable("a revocations file cannot be read");
        }
    }
}

fn is_certificate(document: Json<'_>) -> bool {
    document
        .exactly(["cert", "sig"])
        .is_some_and(|[body, _]| body.is_object())
}
