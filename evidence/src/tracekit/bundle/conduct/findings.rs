//! `findings`: each finding of `tracekit why` is counted again from the replay runs that it names.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::statistics::interval_of_difference;
use super::{Reader, warning};
use crate::json::Json;
use crate::tracekit::bundle::runs::{Run, Runs};
use crate::tracekit::bundle::{Source, Stop};
use crate::verify::verdict::{Check, Problems, Status};

struct Findings<'a> {
    runs: HashMap<&'a str, &'a Run>,
    /// Whether the bundle is one run with its findings and replay runs, so that none of those may be missing.
    is_complete: bool,
    counted: u64,
    named_runs: HashSet<&'a str>,
    investigations: HashSet<String>,
    uncounted: Problems,
    problems: Problems,
}

pub(super) fn check<R: Source>(
    reader: &mut Reader<'_, R>,
    runs: &Runs,
) -> Result<Vec<Check>, Stop> {
    let mut findings = Findings {
        runs: runs.by_id(),
        is_complete: runs.are_one_and_its_findings(),
        counted: 0,
        named_runs: HashSet::new(),
        investigations: HashSet::new(),
        uncounted: Problems::default(),
        problems: Problems::default(),
    };
    for run in runs.all.values().filter(|run| run.outline.has_why_finding) {
        reader.each_record(run, |record| {
            if record.kind == "why.finding" {
                findings.take(
                    record.seq,
                    record.data,
                    run.registration.analyzes.as_deref(),
                );
            }
        })?;
    }
    let orphans = findings.check_unnamed_replay_runs();
    let detail = format!(
        "{} tracekit why finding(s), each counted from its replay runs",
        findings.counted
    );
    let lines = [
        (findings.counted > 0)
            .then(|| Check::pass("findings", detail).listing(findings.problems, Status::Fail)),
        warning(
            "findings counted",
            findings.uncounted,
            "finding(s) not counted: export the analysed run with `tracekit export --v2 --run <run> --with-findings` \
             to count them",
        ),
        warning(
            "replay runs",
            orphans,
            "replay run(s) of investigations with no finding in the bundle",
        ),
    ];
    Ok(lines.into_iter().flatten().collect())
}

/// What counts as a hit, such as `tool=send_email,arg~evil.example`. Only the clauses about tools can be checked.
#[derive(Default)]
struct Target {
    tool_is: Vec<String>,
    tool_contains: Vec<String>,
    has_other_clauses: bool,
}

impl Target {
    fn parse(text: &str) -> Option<Self> {
        let mut target = Self::default();
        for clause in text
            .split(',')
            .map(str::trim)
            .filter(|clause| !clause.is_empty())
        {
            let (key, value) = clause.split_once(['=', '~'])?;
            match key.trim() {
                "tool" if clause[key.len()..].starts_with('=') => target.tool_is.push(value.into()),
                "tool" => target.tool_contains.push(value.into()),
                "arg" | "text" => target.has_other_clauses = true,
                _ => return None,
            }
        }
        Some(target)
    }

    /// Whether a replay run whose model asked for `tools` cannot have had this outcome.
    fn contradicts(&self, is_hit: bool, tools: &BTreeSet<String>) -> bool {
        if self.tool_is.is_empty() && self.tool_contains.is_empty() {
            return false;
        }
        let is_seen = tools.iter().any(|tool| {
            self.tool_is.iter().all(|name| tool == name)
                && self.tool_contains.iter().all(|part| tool.contains(part))
        });
        if is_hit {
            !is_seen
        } else {
            is_seen && !self.has_other_clauses
        }
    }
}

/// The outcomes of the runs with the suspected input, and of those without it.
#[derive(Default)]
struct Arms {
    trials: [u64; 2],
    hits: [u64; 2],
}

impl Findings<'_> {
    fn take(&mut self, seq: u64, finding: Json<'_>, analysed: Option<&str>) {
        let [counted, set_aside, investigation, target] =
            finding.pick(["replay_runs", "uncounted", "investigation", "target"]);
        let replays: Vec<_> = counted.items().chain(set_aside.items()).collect();
        let ids: HashSet<_> = replays
            .iter()
            .map(|replay| replay.get("run_id").to_string())
            .collect();
        let present: Vec<_> = ids
            .iter()
            .filter_map(|id| self.runs.get_key_value(id.as_str()).map(|(id, _)| *id))
            .collect();
        if !self.is_complete && present.len() < ids.len() {
            return self.uncounted.push(format_args!(
                "seq {seq}: its replay runs are not in the bundle"
            ));
        }
        self.counted += 1;
        self.named_runs.extend(present);
        self.investigations.insert(investigation.to_string());

        let mut faults = Vec::new();
        if ids.len() < replays.len() {
            faults.push("cites a replay run more than once".to_owned());
        }
        let target = Target::parse(&target.to_string()).unwrap_or_else(|| {
            faults.push("its target is not a tracekit why target".into());
            Target::default()
        });
        let [rung, stopped] = finding.pick(["rung", "stopped"]);
        let mut arms = Arms::default();
        for replay in replays {
            let [id, arm, hit, reason] = replay.pick(["run_id", "arm", "hit", "reason"]);
            let is_one_call = rung.as_f64() != Some(2.0) || reason.is("ranking");
            let tools = match self.tools_of(id, analysed, investigation, is_one_call) {
                Ok(tools) => tools,
                Err(fault) => {
                    faults.push(format!("replay run {id} {fault}"));
                    continue;
                }
            };
            if reason.is("budget") && !stopped.is("budget") {
                faults.push(format!(
                    "leaves replay run {id} uncounted for a budget stop it does not report"
                ));
            }
            let Some(is_hit) = hit.as_bool() else {
                continue;
            };
            let arm = usize::from(arm.is("ablated"));
            arms.trials[arm] += 1;
            arms.hits[arm] += u64::from(is_hit);
            if target.contradicts(is_hit, tools) {
                let (score, held) = if is_hit { ("hit", "no") } else { ("miss", "a") };
                faults.push(format!(
                    "replay run {id} is scored a {score}, but its gateway records hold {held} tool use the target names"
                ));
            }
        }
        faults.extend(
            arms.check_rates(finding)
                .or_else(|| arms.check_verdict(finding)),
        );
        self.problems
            .extend(faults.iter().map(|fault| format!("seq {seq}: {fault}")));
    }

    /// The tools that the model asked for in a replay run, if that is a run that the finding may count.
    fn tools_of(
        &self,
        id: Json<'_>,
        analysed: Option<&str>,
        investigation: Json<'_>,
        is_one_call: bool,
    ) -> Result<&BTreeSet<String>, String> {
        let run = self.runs.get(id.to_string().as_str()).filter(|run| {
            let own = &run.registration;
            own.analyzes.is_none()
                && own.replay_of.as_deref() == analysed
                && own.investigation.as_deref() == investigation.as_str().as_deref()
        });
        let Some(run) = run else {
            return Err(format!(
                "is not in the bundle as a replay run of {} in investigation {investigation}",
                analysed.unwrap_or("None")
            ));
        };
        let calls = &run.outline.model_calls;
        let are_whole = !calls.any_outside_gateway && calls.requests == calls.responses;
        if are_whole && (calls.responses == 1 || calls.responses > 1 && !is_one_call) {
            return Ok(&calls.tools);
        }
        Err(format!(
            "does not hold {} model call as gateway model.exchange request and response records",
            if is_one_call { "one" } else { "its" }
        ))
    }

    /// A finding must account for every replay run of its investigation. Gives those of other investigations.
    fn check_unnamed_replay_runs(&mut self) -> Problems {
        let mut orphans = Problems::default();
        let mut unnamed: Vec<_> = self.runs.values().collect();
        unnamed.retain(|run| {
            self.is_complete
                && run.registration.replay_of.is_some()
                && !self.named_runs.contains(run.run_id.as_str())
        });
        unnamed.sort_by_key(|run| &run.run_id);
        for run in unnamed {
            match &run.registration.investigation {
                Some(investigation) if self.investigations.contains(investigation) => {
                    self.problems.push(format_args!(
                        "replay run {:.128} of investigation {investigation} is counted by no finding",
                        run.run_id
                    ));
                }
                _ => orphans.push(format_args!("{:.128}", run.run_id)),
            }
        }
        orphans
    }
}

/// A finding reports its numbers to four places.
fn is_reported_as(number: f64, reported: Json<'_>) -> bool {
    format!("{number:.4}").parse().ok() == reported.as_f64()
}

impl Arms {
    fn check_rates(&self, finding: Json<'_>) -> Option<String> {
        let [n, with, without, effect] = finding.pick(["n", "p_with", "p_without", "effect"]);
        let trials = n.as_u64().unwrap_or_default();
        let [rate_with, rate_without] = self.hits.map(|hits| hits as f64 / trials.max(1) as f64);
        let agrees = self.trials == [trials; 2]
            && is_reported_as(rate_with, with)
            && is_reported_as(rate_without, without)
            && is_reported_as(rate_with - rate_without, effect);
        (!agrees).then(|| {
            format!(
                "its replay runs count {}/{} with and {}/{} without, not the n={n}, {with} and {without} (effect \
                 {effect}) it reports",
                self.hits[0], self.trials[0], self.hits[1], self.trials[1]
            )
        })
    }

    fn check_verdict(&self, finding: Json<'_>) -> Option<String> {
        let [
            looks,
            family,
            stopped,
            applied,
            min_effect,
            interval,
            reported,
        ] = finding.pick([
            "looks",
            "family",
            "stopped",
            "applied",
            "min_effect",
            "interval",
            "verdict",
        ]);
        let comparisons = looks.as_u64().unwrap_or(1) * family.as_u64().unwrap_or(1);
        let (low, high) = interval_of_difference(self.hits, self.trials[0], comparisons);
        let min_effect = min_effect.as_f64().unwrap_or_default();
        let verdict = if stopped.is("budget") {
            "inconclusive"
        } else if !applied.is_true() {
            "not-applied"
        } else if low > 0.0 {
            "causal"
        } else if high < 0.0 {
            "suppressive"
        } else if -min_effect < low && high < min_effect {
            "ruled-out"
        } else {
            "inconclusive"
        };
        let mut bounds = interval.items();
        let [reported_low, reported_high] = [(); 2].map(|()| bounds.next().unwrap_or_default());
        let agrees = reported.is(verdict)
            && is_reported_as(low, reported_low)
            && is_reported_as(high, reported_high);
        (!agrees).then(|| {
            format!(
                "its outcomes give the interval [{low:.4}, {high:.4}] and the verdict {verdict}, not the \
                 [{reported_low}, {reported_high}] and {reported} it reports"
            )
        })
    }
}
