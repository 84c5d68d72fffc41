//! The last day as rows of bars: the polls, the log's growth, and each witness's lag. A half hour in which no poll ended
//! has no bar in any row.

use onlooker_evidence::documents::report::utc;

use crate::status::history::{PERIOD_S, PERIODS, Period, key_id};
use crate::status::words::{counted, number, safe};
use crate::status::{Status, WitnessStatus};

/// Of the drawing's height of 100. It tells "nothing happened" from "nobody looked".
const LEAST_HEIGHT: u64 = 8;

pub(super) struct Strip {
    pub label: String,
    pub summary: String,
    pub bars: Vec<Bar>,
}

pub(super) struct Bar {
    /// From 0 for the oldest half hour.
    pub place: u64,
    pub height: u64,
    /// The stylesheet's class.
    pub tone: &'static str,
    pub title: String,
}

/// A period of the last day, and the last one before it in which a poll ended.
struct Shown<'a> {
    place: u64,
    period: &'a Period,
    before: Option<&'a Period>,
}

impl Shown<'_> {
    fn bar(&self, value: u64, largest: u64, tone: &'static str, text: &str) -> Bar {
        let share = value as f64 / largest.max(1) as f64;
        Bar {
            place: self.place,
            height: LEAST_HEIGHT + (share * (100 - LEAST_HEIGHT) as f64).ceil() as u64,
            tone,
            title: format!("From {}: {text}", utc(self.period.start)),
        }
    }
}

/// Empty if no poll has ended in the day before `now`.
pub(super) fn strips(status: &Status, now: u64) -> Vec<Strip> {
    let periods = &status.history.periods;
    let befores = [None].into_iter().chain(periods.iter().map(Some));
    let day: Vec<_> = periods
        .iter()
        .zip(befores)
        .filter_map(|(period, before)| {
            let age = now.checked_sub(period.start)? / PERIOD_S;
            Some(Shown {
                place: (PERIODS as u64 - 1).checked_sub(age)?,
                period,
                before,
            })
        })
        .collect();
    if day.is_empty() {
        return Vec::new();
    }
    let lags = status.witnesses.iter().map(|witness| lag(&day, witness));
    [polls(&day), growth(&day)]
        .into_iter()
        .chain(lags)
        .collect()
}

fn polls(day: &[Shown<'_>]) -> Strip {
    let describe = |finished: u64, unfinished: u64| {
        format!(
            "{} finished, {} failed",
            number(finished),
            number(unfinished)
        )
    };
    let total =
        |count: fn(&Period) -> u32| day.iter().map(|shown| u64::from(count(shown.period))).sum();
    let bar = |shown: &Shown<'_>| {
        let Period {
            finished,
            unfinished,
            ..
        } = *shown.period;
        let text = describe(finished.into(), unfinished.into());
        // The height says it too, for readers who cannot tell the colours apart.
        match (finished, unfinished) {
            (_, 0) => shown.bar(3, 3, "good", &text),
            (0, _) => shown.bar(1, 3, "bad", &text),
            _ => shown.bar(2, 3, "warn", &text),
        }
    };
    Strip {
        label: "Polls".into(),
        summary: describe(
            total(|period| period.finished),
            total(|period| period.unfinished),
        ),
        bars: day.iter().map(bar).collect(),
    }
}

fn growth(day: &[Shown<'_>]) -> Strip {
    let added = |shown: &Shown<'_>| shown.period.added;
    let largest = day.iter().map(added).max().unwrap_or(0);
    let bar = |shown: &Shown<'_>| {
        let text = format!(
            "{} more, to {}",
            number(added(shown)),
            number(shown.period.size)
        );
        shown.bar(added(shown), largest, "size", &text)
    };
    let total = day.iter().map(added).fold(0, u64::saturating_add);
    Strip {
        label: "The log's growth".into(),
        summary: counted(total, "new entry", "new entries"),
        bars: day.iter().map(bar).collect(),
    }
}

fn lag(day: &[Shown<'_>], witness: &WitnessStatus) -> Strip {
    let id = key_id(&witness.vkey);
    let cosigned = |period: &Period| period.cosigned.get(&id).copied();
    let lag_in = |period: &Period| Some(period.size.saturating_sub(cosigned(period)?));
    let largest = day
        .iter()
        .filter_map(|shown| lag_in(shown.period))
        .max()
        .unwrap_or(0);
    let bar = |shown: &Shown<'_>| {
        let lag = lag_in(shown.period)?;
        // On a busy log every witness is a little behind. Only one that stands still is in trouble.
        let has_moved = cosigned(shown.period) > shown.before.and_then(cosigned).or(Some(0));
        let tone = if lag == 0 || has_moved {
            "good"
        } else {
            "warn"
        };
        Some(shown.bar(lag, largest, tone, &format!("{} behind", number(lag))))
    };
    Strip {
        label: format!("Lag of {}", safe(witness.vkey.name())),
        summary: match largest {
            0 => "not behind".into(),
            _ => format!("up to {} behind", counted(largest, "entry", "entries")),
        },
        bars: day.iter().filter_map(bar).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Cosigned;
    use crate::status::history::tests::poll;
    use crate::status::verdict::tests::clean_status;

    #[test]
    fn an_outage_a_stopped_monitor_and_a_stuck_witness_each_show() {
        let mut status = clean_status();
        status.witnesses.push(WitnessStatus {
            vkey: status.monitor.clone(),
            last: Some(Cosigned {
                size: 7,
                time: 0,
                delay_s: 0,
            }),
        });
        poll(&mut status, 0, true);
        poll(&mut status, 1800, false);
        status.log_size = 17;
        poll(&mut status, 7200, true);
        poll(&mut status, 7260, false);

        let drawn = |now| -> Vec<Vec<_>> {
            let bars = |strip: Strip| {
                strip
                    .bars
                    .iter()
                    .map(|bar| (bar.place, bar.height, bar.tone))
                    .collect()
            };
            strips(&status, now).into_iter().map(bars).collect()
        };
        assert_eq!(
            drawn(9000),
            [
                [(42, 100, "good"), (43, 39, "bad"), (46, 70, "warn")],
                [(42, 8, "size"), (43, 8, "size"), (46, 100, "size")],
                [(42, 8, "good"), (43, 8, "good"), (46, 100, "warn")],
            ]
        );
        assert!(drawn(7200 + 86_400).is_empty());
    }
}
