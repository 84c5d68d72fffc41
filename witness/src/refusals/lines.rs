//! Log lines for refusals, at a rate that no client can raise.

use std::collections::HashSet;

use onlooker_host::text::shorten;
use parking_lot::Mutex;

use crate::log::log_id;
use crate::refusal::Refusal;
use crate::store::LogId;

const LINES_PER_MINUTE: usize = 100;

/// In each minute it logs one line for each origin and reason, and no more than [`LINES_PER_MINUTE`] in all.
#[derive(Default)]
pub struct Lines(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    number: u64,
    logged: HashSet<(LogId, &'static str)>,
    is_full: bool,
}

impl Lines {
    /// `what` is the kind of request, such as "a checkpoint".
    pub fn log(&self, what: &str, origin: &str, refusal: &Refusal, now: u64) {
        let line = (log_id(origin), refusal.reason());
        let mut minute = self.0.lock();
        if minute.number != now / 60 {
            *minute = Minute {
                number: now / 60,
                ..Minute::default()
            };
        }
        if minute.is_full || !minute.logged.insert(line) {
            return;
        }
        minute.is_full = minute.logged.len() == LINES_PER_MINUTE;
        let rest = if minute.is_full {
            ". Further refusals in this minute may not be logged"
        } else {
            ""
        };
        drop(minute);
        let origin = shorten(origin, 200);
        let message = format!(
            "refused {what} with {}: {}{rest}",
            refusal.status().as_u16(),
            refusal.cause()
        );
        // These two are steps that healthy clients take: to learn the size, and before they register.
        if matches!(refusal, Refusal::Conflict(_) | Refusal::UnknownLog) {
            tracing::info!(?origin, "{message}");
        } else {
            tracing::warn!(?origin, "{message}");
        }
    }
}
