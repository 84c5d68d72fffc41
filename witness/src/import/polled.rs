//! Telling the operator which imported logs send no checkpoints themselves. omniwitness fetched
//! theirs, and its store does not say which they are, so the public ones are known here by origin.

use crate::log::Log;

/// The start and the end of an origin, and the `--kind` of monitor that can follow that log.
const POLLED: &[(&str, &str, Option<&str>)] = &[
    ("go.sum database tree", "", Some("sumdb")),
    ("log", ".rekor.sigstore.dev", Some("rekor")),
    ("tlog.andxor.it", "", Some("tlog-tiles")),
    ("rekor.sigstore.dev - ", "", None),
    (
        "developers.google.com/android/binary_transparency/",
        "",
        None,
    ),
    ("transparency.dev/armored-witness/", "", None),
    ("Armory Drive ", "", None),
    ("lvfs", "", None),
];

pub(super) fn warn_of(logs: &[Log]) {
    for log in logs {
        if let Some(advice) = advice(&log.origin) {
            tracing::warn!(
                "{:?} does not send its checkpoints to witnesses: {advice}",
                log.origin
            );
        }
    }
}

fn advice(origin: &str) -> Option<String> {
    let (.., kind) = POLLED
        .iter()
        .find(|(start, end, _)| origin.starts_with(start) && origin.ends_with(end))?;
    Some(match kind {
        Some(kind) => format!(
            "bring them with `onlooker monitor --kind {kind} --checkpoints-only --feed VKEY@URL`"
        ),
        None => "no kind of monitor reads it, so it needs a feeder of its own".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_log_that_does_not_push_gets_advice() {
        assert!(
            advice("log2026-1.rekor.sigstore.dev")
                .unwrap()
                .contains("--kind rekor --checkpoints-only")
        );
        assert!(
            advice("rekor.sigstore.dev - 1193050959916656506")
                .unwrap()
                .contains("a feeder of its own")
        );
        assert_eq!(advice("log.example/a"), None);
    }
}
