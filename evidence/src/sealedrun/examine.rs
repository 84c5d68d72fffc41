//! The verdict on a bundle, by itself and against a monitor's statement.

use std::io::{Read, Seek};

use jiff::Timestamp;

use super::report::{KIND, Seen, spares};
use super::{Bundle, RunEntry, Trust, VerifiedRun, Violation};
use crate::documents::envelope::OpenError;
use crate::documents::statement::Statement;
use crate::trust::MonitorPin;
use crate::verify::assurance::{Assurance, Level};
use crate::verify::monitors::{Comparison, Examined, Opinions, open_pinned};
use crate::verify::verdict::{Check, Integrity, Status, Verdict};

const NOT_RUN: &str = "SealedRun's JSON Schema was applied only to the members that these checks read; the scope, \
                       approval, receipt and parent-run checks of its versions after 0.6 were not run";

/// The runs of a bundle that verified.
#[derive(Debug)]
pub struct Runs {
    principal_id: String,
    whole_at: Timestamp,
    runs: Vec<VerifiedRun>,
}

/// Checks all that can be without a monitor. The bundle must hold each of `required_runs`.
pub fn examine(
    source: impl Read + Seek,
    trust: &Trust,
    required_runs: &[String],
) -> (Examined, Option<Runs>) {
    let mut verdict = Verdict::default();
    let runs = verify(source, trust, &mut verdict)
        .map_err(|violation| refuse(&mut verdict, &violation))
        .ok();
    let assurance = runs
        .as_ref()
        .map(|runs| runs.describe(trust, required_runs, &mut verdict));
    let monitor_line = verdict.checks.len();
    (
        Examined {
            verdict,
            subject: None,
            subject_name: Some("the run"),
            monitor_line,
            assurance,
            ..Examined::default()
        },
        runs,
    )
}

fn verify(
    source: impl Read + Seek,
    trust: &Trust,
    verdict: &mut Verdict,
) -> Result<Runs, Violation> {
    let mut bundle = Bundle::open(source)?;
    let manifest = &bundle.manifest;
    let whole_at = bundle.whole_at();
    let principal_id = manifest.principal_id.clone();
    if !trust.principals.contains(&principal_id) {
        return Err(
            super::Check::Trust.fails(format_args!("the principal {principal_id} is not pinned"))
        );
    }
    verdict.push(Check::pass(
        "trust",
        format!("the principal {principal_id} is pinned"),
    ));
    let exported = format!(
        "bundle {}, exported at {} by a delegated agent",
        manifest.bundle_id, manifest.created_at
    );
    verdict.notes.extend(
        manifest
            .payloads_omitted
            .then(|| "the exporter left the bodies out, so none was checked".into()),
    );
    let runs = bundle.verify(&trust.witnesses)?;
    verdict.push(Check::pass("manifest", exported));
    Ok(Runs {
        principal_id,
        whole_at,
        runs,
    })
}

fn refuse(verdict: &mut Verdict, violation: &Violation) {
    if violation.check.is_fault() {
        verdict.push(Check::fail(violation.check.name(), violation));
    } else {
        verdict.integrity =
            Integrity::Unverifiable(format!("not checked by this verifier: {violation}"));
    }
}

/// What the integrity line says of a run that is not whole.
fn extent(
    RunEntry {
        first_seq,
        last_seq,
        complete,
        ..
    }: &RunEntry,
) -> String {
    let from = if *first_seq == 0 {
        String::new()
    } else {
        format!(" FROM SEQ {first_seq}")
    };
    if *complete {
        from
    } else {
        format!("{from} TO SEQ {last_seq} (open)")
    }
}

impl Runs {
    fn describe(
        &self,
        trust: &Trust,
        required_runs: &[String],
        verdict: &mut Verdict,
    ) -> Assurance {
        let entries = || self.runs.iter().map(|run| &run.entry);
        for RunEntry {
            run_id,
            first_seq,
            last_seq,
            last_hash,
            complete,
            ..
        } in entries()
        {
            let state = if *complete { "complete" } else { "open" };
            let detail = format!(
                "{run_id}: seq {first_seq} to {last_seq}, {state}, ending in {last_hash}; chained and signed"
            );
            verdict.push(Check::pass("run", detail));
        }
        for missing in required_runs
            .iter()
            .filter(|id| entries().all(|entry| entry.run_id != **id))
        {
            verdict.push(Check::fail(
                "run",
                format!("the bundle does not hold run {missing}"),
            ));
        }
        let anchors: usize = self.runs.iter().map(|run| run.anchors).sum();
        let witnessed: usize = self.runs.iter().map(|run| run.witnessed).sum();
        let receipts =
            format!("{witnessed} of {anchors} anchor receipt(s) verified under a listed witness");
        if !trust.witnesses.is_empty() {
            verdict.push(
                Check::pass("witness", &receipts)
                    .unless(witnessed == anchors && anchors > 0, Status::Warn),
            );
            verdict.notes.extend(self.runs.iter().filter_map(|run| {
                Some(format!(
                    "run {}: an anchor was not checked: {}",
                    run.entry.run_id, run.unchecked?
                ))
            }));
        } else if anchors > 0 {
            verdict.notes.push(
                "the trust config lists no witnesses, so no anchor's receipt was checked".into(),
            );
        }
        verdict.notes.push(NOT_RUN.into());

        let partial = entries().filter(|entry| !extent(entry).is_empty()).count();
        verdict.integrity = match &self.runs[..] {
            [] => Integrity::Unverifiable("the bundle holds no run".into()),
            [run] => Integrity::Verified(extent(&run.entry)),
            _ if partial == 0 => Integrity::Verified(String::new()),
            runs => Integrity::Verified(format!(
                " ({partial} of {} runs are open or lack their start)",
                runs.len()
            )),
        };
        let is_anchored = witnessed > 0 && self.runs.iter().all(|run| run.witnessed > 0);
        Assurance {
            level: if is_anchored {
                Level::Anchored
            } else {
                Level::Signed
            },
            before: vec![
                format!("by an agent of the principal {}", self.principal_id),
                receipts,
            ],
            after: Vec::new(),
        }
    }

    /// The principal whose agents signed them, which names the log in a monitor's statement.
    pub fn principal_id(&self) -> &str {
        &self.principal_id
    }

    /// Adds what a statement says of these runs, if one of `pins` signed it.
    pub fn judge(
        &self,
        document: &[u8],
        pins: &[MonitorPin],
        now: u64,
        opinions: &mut Opinions,
    ) -> Result<(), OpenError> {
        let (pin, (mut statement, seen)) = open_pinned(pins, |key| {
            Statement::open_apart(document, key, |details| Seen::read(details, &self.runs))
        })?;
        if statement.kind == KIND && statement.origin == self.principal_id {
            let extent = format!(
                "and saw the same {} run(s), of {} in all,",
                self.runs.len(),
                seen.total
            );
            let mut comparison = Comparison {
                extent,
                ..Comparison::default()
            };
            self.runs
                .iter()
                .for_each(|run| seen.compare(run, self.whole_at, &mut comparison));
            statement
                .findings
                .retain(|finding| !spares(finding, &self.runs));
            opinions.weigh(pin, &statement, now, comparison, None);
        } else {
            let why = format!(
                "a statement for '{:.200}', not the principal {}",
                statement.origin, self.principal_id
            );
            opinions.ignore(pin.vkey.name(), why);
        }
        Ok(())
    }
}
