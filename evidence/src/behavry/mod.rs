//! Behavry's audit anchors. Each period of a tenant's audit trail is sealed in a signed head that names the one before.

mod chain;
mod head;
mod keys;
mod receipts;

use jiff::Timestamp;

pub use chain::{Break, Link, breaks};
pub use head::{Head, Rejection, SignedHead};
pub use keys::{Keys, Statement};
pub use receipts::{Outcome, Receipts};

fn time(value: &serde_json::Value) -> Option<Timestamp> {
    crate::time::parse(value.as_str()?)
}
