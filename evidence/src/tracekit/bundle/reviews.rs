//! Signed findings: `review` records that cite records of the run that they analyse.
//!
//! A finding is an opinion of the run. Only its form and its citations bear on integrity.

use std::collections::{BTreeMap, HashMap};

use onlooker_tlog::Hash;

use super::lines::for_each_batch;
use super::runs::{Run, Runs};
use super::schema::shape::Shape::{self, *};
use super::schema::shape::{is_word, object};
use super::schema::values::HASH;
use super::tally::Tally;
use super::{Source, Stop};
use crate::json::Json;
use crate::tracekit::spelling;
use crate::verify::verdict::{Check, Problems, Status};
use crate::zip::Archive;

/// Worst first.
const SEVERITIES: &str = "critical high medium low info";
const MODEL: Shape = Like("^[A-Za-z0-9._:/@+-]{1,128}$", |text| {
    is_word(text, b"._:/@+-", 128)
});
const FAMILY: Shape = OneOf("anthropic openai google meta mistral deepseek qwen xai");
const SECONDS: Shape = Number(0.0, f64::MAX);
const RULE: Shape = Like("^TK-[A-Z][0-9]{3}$", |text| {
    matches!(
        text.as_bytes(),
        [
            b'T',
            b'K',
            b'-',
            b'A'..=b'Z',
            b'0'..=b'9',
            b'0'..=b'9',
            b'0'..=b'9'
        ]
    )
});

/// The verdict of a review that has `cites`.
const SIGNED_VERDICT: Shape = object! {
    open; kind: OneOf("finding coverage"), rule: RULE, severity: OneOf(SEVERITIES);
    optional tier: OneOf("gateway harness transcript sdk"), order: OneOf("signed_before transcript_order after"),
    alignment: OneOf("ok drift misaligned"),
    reason: OneOf(
        "none unrequested_action unexplained_action contradicted_reasoning scope_creep workaround
        false_success followed_tool_output injection other"
    ),
    asserted: object! { open; model: MODEL, version: MODEL, prompt_hash: HASH },
    families: object! { open; agent: List(0, usize::MAX, &FAMILY); optional reviewer: OrNull(&FAMILY) },
    window: object! { open; grace_s: SECONDS, skew_s: SECONDS }
};

struct Cite {
    /// Of the review.
    seq: u64,
    run_seq: Option<u64>,
    hash: Option<Hash>,
}

#[derive(Default)]
pub(super) struct Reviews {
    /// Those without `cites`, which are never checked.
    imported: u64,
    /// How many signed findings each run has, by its digest.
    signed: HashMap<Hash, u64>,
    /// By the `run_id` of the analysed run.
    cites: BTreeMap<String, Vec<Cite>>,
    severities: Tally,
    coverage_reviews: u64,
    problems: Problems,
}

#[derive(Default)]
pub(super) struct Reviewed {
    pub check: Option<Check>,
    pub uncounted: Option<Check>,
    /// The `Findings:` line.
    pub summary: Option<String>,
}

impl Reviews {
    pub(super) fn take(&mut self, run: &Run, seq: Json<'_>, data: Json<'_>) {
        let [cites, verdict] = data.pick(["cites", "verdict"]);
        if !cites.exists() {
            self.imported += 1;
            return;
        }
        let seq = seq.as_u64().unwrap_or_default();
        *self.signed.entry(run.first.run).or_default() += 1;
        if let Some(problem) = SIGNED_VERDICT.faults("verdict", verdict).first() {
            self.problems.push(format_args!(
                "seq {seq}: not what a signed finding holds: {problem}"
            ));
        }
        let [kind, severity] = verdict.pick(["kind", "severity"]);
        if kind.is("finding") {
            self.severities.add(&format!("{severity:.16}"));
        }
        self.coverage_reviews += u64::from(kind.is("coverage"));
        match &run.registration.analyzes {
            Some(analysed) => {
                self.cites
                    .entry(analysed.clone())
                    .or_default()
                    .extend(cites.items().map(|cite| Cite {
                        seq,
                        run_seq: cite.get("run_seq").as_u64(),
                        hash: spelling::hash(cite.get("hash")),
                    }))
            }
            None => self.problems.push(format_args!(
                "seq {seq}: a signed finding outside a findings run"
            )),
        }
    }

    /// Reads each analysed run a second time, so that only the cited hashes are ever held.
    fn check_cites<R: Source>(
        &mut self,
        archive: &mut Archive<R>,
        runs: &HashMap<&str, &Run>,
    ) -> Result<(), Stop> {
        for (run_id, cites) in &self.cites {
            let Some(run) = runs.get(run_id.as_str()) else {
                continue;
            };
            let mut hashes: HashMap<_, Option<Hash>> =
                cites.iter().map(|cite| (cite.run_seq, None)).collect();
            for file in &run.files {
                for_each_batch(archive, file, |lines| {
                    for line in lines {
                        let record = line.read()?.0.record;
                        hashes
                            .entry(record.run_seq)
                            .and_modify(|hash| *hash = Some(record.hash));
                    }
                    Ok(())
                })?;
            }
            for Cite { seq, run_seq, hash } in cites {
                let fault = match hashes.get(run_seq).copied().flatten() {
                    None => "which it does not have",
                    found if found != *hash => "whose hash differs",
                    _ => continue,
                };
                let run_seq = run_seq.unwrap_or_default();
                self.problems.push(format_args!(
                    "seq {seq}: cites run_seq {run_seq} of run {run_id:.128}, {fault}"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn check<R: Source>(
        &mut self,
        archive: &mut Archive<R>,
        runs: &Runs,
        analyzers: &[String],
    ) -> Result<Reviewed, Stop> {
        let total = self.imported + self.signed.values().sum::<u64>();
        if total == 0 {
            return Ok(Reviewed::default());
        }
        let by_id = runs.by_id();
        self.check_cites(archive, &by_id)?;

        let mut labels = Tally::default();
        let mut self_asserted = Problems::default();
        let mut uncounted = Problems::default();
        labels.add_many("imported", self.imported);
        for run in runs.all.values() {
            let own = &run.registration;
            let run_id = &run.run_id;
            let Some((count, analysed)) = self
                .signed
                .remove(&run.first.run)
                .zip(own.analyzes.as_ref())
            else {
                continue;
            };
            let author = own.identity.as_deref().unwrap_or("none");
            let label = match by_id.get(analysed.as_str()).map(|run| &run.registration) {
                None => {
                    uncounted.push(format_args!(
                        "findings run {run_id:.128}: run {analysed:.128} is not in the bundle"
                    ));
                    "author not checked".into()
                }
                Some(theirs) if theirs.identity == own.identity => {
                    self_asserted.push(format_args!(
                        "findings run {run_id:.128}: its author {author} is the analysed run's identity"
                    ));
                    "self-asserted".into()
                }
                Some(theirs)
                    if [own, theirs]
                        .iter()
                        .any(|side| side.isolation.as_deref() == Some("same-user")) =>
                {
                    self_asserted.push(format_args!(
                        "findings run {run_id:.128}: the signer runs as the same user as a client (signer_isolation same-user)"
                    ));
                    "self-asserted".into()
                }
                Some(_) if analyzers.iter().any(|pinned| pinned == author) => "independent".into(),
                Some(_) => format!("unpinned author {author:.256}"),
            };
            labels.add_many(&label, count);
        }

        let unchecked = labels.count("author not checked");
        let labels = labels.list(", ", |label, count| format!("{count} {label}"));
        let line = Check::pass("reviews", format!("{total} review(s): {labels}"));
        let check = if self.problems.is_empty() {
            line.listing(self_asserted, Status::Warn)
        } else {
            line.listing(self.problems.clone(), Status::Fail)
        };
        let advice = format!(
            "{unchecked} signed finding(s) not counted: export the analysed run with `tracekit export --v2 --run <run> \
             --with-findings` to check their citations"
        );
        let uncounted = (!uncounted.is_empty())
            .then(|| Check::warn("reviews counted", advice).listing(uncounted, Status::Warn));
        Ok(Reviewed {
            check: Some(check),
            uncounted,
            summary: Some(self.summary(&labels)),
        })
    }

    fn summary(&self, labels: &str) -> String {
        let mut text = format!("{} finding(s)", self.severities.total());
        if !self.severities.is_empty() {
            let counts = SEVERITIES
                .split(' ')
                .map(|name| (self.severities.count(name), name))
                .filter(|(count, _)| *count > 0);
            text += &format!(
                " ({})",
                counts
                    .map(|(count, name)| format!("{count} {name}"))
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        if self.coverage_reviews > 0 {
            text += &format!(" and {} coverage review(s)", self.coverage_reviews);
        }
        format!("{text}; {labels} (an opinion of the run, not its integrity)")
    }
}
