//! The one shape of this kind's faults.

use serde_json::json;

use crate::findings::{Fault, Topic};
use crate::kinds::behavry::sql::HeadName;

/// A fault about `heads`. Its topic is also the `kind` of its evidence, and all of it is published.
pub fn fault(
    rule: &'static str,
    topic: Topic,
    heads: &[&HeadName],
    detail: impl Into<String>,
) -> Fault {
    let digests: Vec<_> = heads.iter().map(|head| head.digest.to_hex()).collect();
    let heads: Vec<_> = heads
        .iter()
        .map(|head| json!({ "anchor_id": head.anchor_id, "digest": head.digest.to_hex() }))
        .collect();
    Fault::new(rule, topic.key(digests.join("/")), detail)
        .with_evidence(json!({ "kind": topic.0, "heads": heads }))
}
