//! A record on its second reading.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use onlooker_tlog::Hash;

use crate::json::Json;
use crate::time;
use crate::tracekit::spelling::lower_hex;

/// The event of a record that has passed its own checks. It is read as it is spelt, so a string must be decoded.
pub(super) struct Signed<'a> {
    pub kind: Cow<'a, str>,
    pub seq: u64,
    pub run_seq: u64,
    pub data: Json<'a>,
    pub ext: Json<'a>,
    pub ts: Json<'a>,
    pub tool_call_id: Json<'a>,
    /// The whole event, for the members that are seldom wanted.
    pub event: Json<'a>,
}

impl<'a> Signed<'a> {
    pub fn read(event: Json<'a>) -> Self {
        let [kind, seq, run_seq, data, ext, ts, tool_call_id] = event.pick([
            "type",
            "seq",
            "run_seq",
            "data",
            "ext",
            "ts",
            "tool_call_id",
        ]);
        Self {
            kind: kind.as_str().unwrap_or_default(),
            seq: seq.as_u64().unwrap_or_default(),
            run_seq: run_seq.as_u64().unwrap_or_default(),
            data,
            ext,
            ts,
            tool_call_id,
            event,
        }
    }

    /// `ts` as Tracekit computes with it. The schema lets a date such as 30 February through, which gives `None`.
    pub fn seconds(&self) -> Option<f64> {
        Some(time::parse(&self.ts.as_str()?)?.as_microsecond() as f64 / 1e6)
    }
}

/// Stands for an id in a table with a row for each call. The hash is keyed, so nobody can make two ids collide.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(u64);

impl Id {
    pub fn of(value: impl std::hash::Hash) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(KEY.hash_one(value))
    }

    /// All values that are not strings are one id.
    pub fn of_string(value: Json<'_>) -> Self {
        Self::of(value.as_str().as_deref())
    }

    /// The id that a JSON string with this text has.
    pub fn of_text(text: &str) -> Self {
        Self::of(Some(text))
    }
}

pub(super) fn strings(list: Json<'_>) -> Vec<String> {
    list.items().map(|item| item.to_string()).collect()
}

pub(super) fn hash(value: Json<'_>) -> Option<Hash> {
    lower_hex(value.as_str()?.strip_prefix("sha256:")?.as_bytes()).map(Hash)
}

/// An identity as `scheme:subject`.
pub(super) fn identity(value: Json<'_>) -> String {
    let [scheme, subject] = value.pick(["scheme", "subject"]);
    format!("{scheme}:{subject}")
}
