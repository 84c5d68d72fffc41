//! What people are shown of a log: by `logs list`, the admin API, its page and its metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use onlooker_host::time::since_epoch;
use onlooker_tlog::{Hash, VerifierKey};
use serde::Serialize;

use crate::log::{Log, Source};
use crate::quota::Rate;
use crate::refusals::{LastRefusal, Refusals};

/// The last second of the year 9999.
const LATEST_DATE: u64 = 253_402_300_799;

/// Times are seconds since 1970.
#[derive(Serialize)]
pub struct Summary {
    pub origin: String,
    pub keys: Vec<VerifierKey>,
    pub source: Source,
    pub qpd: Option<u32>,
    /// How many checkpoints that grow the tree would be taken at once.
    pub quota_left: Option<u64>,
    pub contact: String,
    pub paused: bool,
    pub bastions: BTreeSet<String>,
    pub size: Option<u64>,
    pub root: Option<Hash>,
    /// A replay may have been cosigned up to a minute later, since those are not all stored.
    pub last_cosigned: Option<u64>,
    pub last_refusal: Option<LastRefusal>,
    /// The first refusal, of those that no cosignature has followed.
    pub refused_since: Option<u64>,
}

impl Summary {
    pub fn new(log: Log, refusals: &Refusals) -> Self {
        let streak = refusals.of(&log.id());
        let head = log.head.as_ref();
        Self {
            quota_left: log
                .qpd
                .map(|qpd| log.quota.left(Rate::of_log(qpd), since_epoch())),
            size: head.map(|head| head.size),
            root: head.map(|head| head.root),
            last_cosigned: head.map(|head| head.time).filter(|&time| time > 0),
            refused_since: streak
                .as_ref()
                .filter(|streak| !streak.is_over(&log))
                .map(|streak| streak.since),
            last_refusal: streak.map(|streak| streak.last),
            origin: log.origin,
            keys: log.keys,
            source: log.source,
            qpd: log.qpd,
            contact: log.contact,
            paused: log.paused,
            bastions: log.bastions,
        }
    }
}

/// Such as `2026-07-22T16:23:02Z`.
pub fn date(seconds: u64) -> String {
    let time = std::time::UNIX_EPOCH + Duration::from_secs(seconds.min(LATEST_DATE));
    humantime::format_rfc3339_seconds(time).to_string()
}
