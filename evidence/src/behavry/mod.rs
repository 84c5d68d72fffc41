//! Behavry's audit anchors. Each period of a tenant's audit trail is sealed in a signed head that names the one before.

mod chain;
mod head;
mod keys;
mod receipts;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub use chain::{Break, Link, breaks};
pub use head::{Head, Rejection, SignedHead};
pub use keys::{Keys, Statement};
pub use receipts::{Outcome, Receipts};

/// Reads an ISO 8601 date or time. One with no offset is in UTC.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    })
}

fn time(value: &serde_json::Value) -> Option<Timestamp> {
    parse_time(value.as_str()?)
}
