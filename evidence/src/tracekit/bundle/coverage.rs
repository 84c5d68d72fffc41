//! How much of what the runs did was captured: each `run.final`'s own account, and the `reconcile.*` records.

use super::tally::Tally;
use crate::json::Json;
use crate::tracekit::Event;
use crate::verify::verdict::{Check, Problems, Status};

const CLASSES: [&str; 5] = [
    "model_calls",
    "tool_calls",
    "network",
    "processes",
    "services",
];
/// Weakest first.
const STATUSES: [&str; 4] = ["none", "reported", "observed", "enforced"];

/// One class of action, over all runs.
#[derive(Default)]
struct Class {
    weakest: Option<usize>,
    layers: Tally,
    asserted: bool,
}

#[derive(Default)]
pub(super) struct Coverage {
    reported: bool,
    layers: Tally,
    reconciled: u64,
    paired: u64,
    unreconciled: Tally,
    problems: Problems,
    matrices: usize,
    classes: [Class; 5],
}

fn add_layers(tally: &mut Tally, layers: Json<'_>) {
    layers
        .items()
        .for_each(|layer| tally.add(&format!("{layer:.32}")));
}

impl Coverage {
    pub(super) fn take_final(&mut self, data: Json<'_>) {
        let [coverage, paired, matrix] = data.pick(["coverage", "paired_by_args", "matrix"]);
        self.reported |= coverage.exists();
        add_layers(&mut self.layers, coverage.get("layers"));
        self.reconciled = self
            .reconciled
            .saturating_add(coverage.get("reconciled").as_u64().unwrap_or_default());
        self.paired = self
            .paired
            .saturating_add(paired.as_u64().unwrap_or_default());
        if matrix.exists() {
            self.matrices += 1;
            for (class, own) in self.classes.iter_mut().zip(matrix.pick(CLASSES)) {
                let [status, layers, asserted] = own.pick(["status", "layers", "asserted"]);
                let status = STATUSES
                    .iter()
                    .position(|name| status.is(name))
                    .unwrap_or_default();
                class.weakest = Some(class.weakest.map_or(status, |weakest| weakest.min(status)));
                add_layers(&mut class.layers, layers);
                class.asserted |= asserted.exists();
            }
        }
    }

    /// `kind` is what follows `reconcile.` in the record's type.
    pub(super) fn take_unreconciled(&mut self, kind: &str, event: &Event<'_>) {
        self.unreconciled.add(&format!("{kind:.64}"));
        let call = if event.tool_call_id.exists() {
            format!(" {:.200}", event.tool_call_id)
        } else {
            String::new()
        };
        let detail = event.data.get("detail");
        self.problems.push(format_args!(
            "seq {:.20}: reconcile.{kind:.64}{call}: {detail:.200}",
            event.seq
        ));
    }

    pub(super) fn check(&self) -> Option<Check> {
        let absent = if self.layers.count("L3") == 0 {
            " (L3 absent)"
        } else {
            ""
        };
        let paired = match self.paired {
            0 => String::new(),
            count => format!(" ({count} paired by arguments: no tool-call id)"),
        };
        let Self {
            layers,
            reconciled,
            unreconciled,
            ..
        } = self;
        let layers = layers.names("+");
        let detail = format!(
            "layers {layers}{absent}; {reconciled} call(s) reconciled{paired}; unreconciled: {unreconciled}"
        );
        let line = Check::pass("coverage", detail).listing(self.problems.clone(), Status::Warn);
        (self.reported || !unreconciled.is_empty()).then_some(line)
    }

    pub(super) fn matrix_check(&self) -> Option<Check> {
        let classes = CLASSES.iter().zip(&self.classes).map(|(name, class)| {
            let layers = class
                .layers
                .iter()
                .map(|(layer, _)| layer)
                .chain(class.asserted.then_some("asserted"));
            let layers = layers.collect::<Vec<_>>().join(", ");
            let name = name.replace('_', " ");
            match class.weakest.unwrap_or_default() {
                0 => format!("{name} not covered"),
                status if layers.is_empty() => format!("{name} {}", STATUSES[status]),
                status => format!("{name} {} ({layers})", STATUSES[status]),
            }
        });
        let runs = if self.matrices > 1 {
            format!("weakest of {} runs: ", self.matrices)
        } else {
            String::new()
        };
        (self.matrices > 0).then(|| {
            Check::pass(
                "coverage matrix",
                runs + &classes.collect::<Vec<_>>().join(", "),
            )
        })
    }
}
