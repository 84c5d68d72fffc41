//! Alerts that no store keeps, as they tell of a state and prove nothing: a log that is being refused, and a clock that is
//! far ahead.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use onlooker_host::alert::{Alert, Alerter, Severity};
use onlooker_host::time;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Witness;
use crate::incident::alert;
use crate::quota::{Bucket, Rate};
use crate::summary::date;

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Anyone can have every listed log refused, which must not bury the operator.
const REFUSAL_ALERTS: Rate = Rate {
    per_day: 96,
    burst: 20,
};
const FAR_AHEAD_SECONDS: u64 = 10 * 60;
/// A witness is seldom stopped or unused for this long.
const LONG_SILENCE_SECONDS: u64 = 30 * 86_400;
const REPEAT_CLOCK_ALERT: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub struct Warnings {
    unsent: Mutex<Vec<Alert>>,
    /// When each sign of a wrong clock was last alerted.
    clock_signs: Mutex<HashMap<ClockSign, Instant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ClockSign {
    Jump,
    ListServer,
    LongSilence,
    FutureCosignature,
}

impl Witness {
    /// Looks for trouble and sends what is found, for ever.
    pub(crate) async fn warn_of_trouble(&self, alerter: &Alerter) {
        tokio::join!(
            self.watch_refusals(),
            self.watch_clock(),
            self.send_warnings(alerter)
        );
    }

    fn warn(&self, alert: Alert) {
        tracing::warn!("{}", alert.line());
        self.warnings.unsent.lock().push(alert);
    }

    async fn send_warnings(&self, alerter: &Alerter) {
        let mut deliveries = JoinSet::new();
        loop {
            for alert in mem::take(&mut *self.warnings.unsent.lock()) {
                let alerter = alerter.clone();
                deliveries.spawn(async move { alerter.insist(&alert).await });
            }
            while deliveries.try_join_next().is_some() {}
            sleep(LOOK_EVERY).await;
        }
    }

    async fn watch_refusals(&self) {
        let mut sent = Bucket::default();
        loop {
            if let Err(error) = self.warn_of_refused_logs(&mut sent).await {
                tracing::debug!("cannot judge the refusals: {error:#}");
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn warn_of_refused_logs(&self, sent: &mut Bucket) -> Result<()> {
        let now = time::since_epoch();
        for id in self.refusals.overdue(now.as_secs()) {
            let Ok(with_one_more) = sent.charged(REFUSAL_ALERTS, now) else {
                break;
            };
            // A store that is down may be the very cause of the refusals.
            let known = match self.read(id).await {
                Ok(known) => known,
                Err(error) => Some(self.cache.get(&id).ok_or(error)?),
            };
            let log = known.as_ref().map(|known| &known.log);
            let Some((streak, log)) = self.refusals.take_alert(&id, log, now.as_secs()).zip(log)
            else {
                continue;
            };
            *sent = with_one_more;
            self.metrics.refusal_alerts.inc();
            let last = &streak.last;
            let doubt = if last.signed_by_log {
                ""
            } else {
                " The log's signature on it was not verified, so anyone could have sent it."
            };
            let summary = format!(
                "the log has been refused since {}. The last request got {}: {}.{doubt} `onlooker witness logs list \
                 --refused` shows every such log",
                date(streak.since),
                last.status,
                last.cause
            );
            let subject = format!("{}\n{}", log.origin, last.time);
            self.warn(alert(
                "log refused",
                Severity::Warning,
                &log.origin,
                &subject,
                summary,
            ));
        }
        Ok(())
    }

    async fn watch_clock(&self) {
        let mut before = time::now();
        loop {
            sleep(LOOK_EVERY).await;
            let now = time::now();
            if let Some(jump) = far_ahead(now, before) {
                self.warn_of_clock(ClockSign::Jump, || {
                    format!("the clock jumped {jump} ahead, unless the machine was suspended for that long")
                });
            }
            before = now;
        }
    }

    /// Compares the clock with that of a server that gave a list.
    pub(crate) fn check_server_time(
        &self,
        server: &dyn std::fmt::Display,
        server_time: SystemTime,
    ) {
        let theirs = server_time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        if let Some(lead) = far_ahead(time::now(), theirs.as_secs()) {
            self.warn_of_clock(ClockSign::ListServer, || {
                format!("the clock is {lead} ahead of that of {server}")
            });
        }
    }

    /// Compares the clock with the latest cosignature that the store holds at the start.
    pub(crate) fn check_latest_time(&self, latest: u64) {
        let now = time::now();
        self.check_cosignature_time(latest, now);
        if latest > 0 && now.saturating_sub(latest) > LONG_SILENCE_SECONDS {
            self.warn_of_clock(ClockSign::LongSilence, || {
                format!(
                    "the clock may be far ahead, as the last cosignature is dated {}",
                    date(latest)
                )
            });
        }
    }

    pub(crate) fn check_cosignature_time(&self, time: u64, now: u64) {
        if let Some(lead) = far_ahead(time, now) {
            self.warn_of_clock(ClockSign::FutureCosignature, || {
                format!("cosignatures are dated {lead} after the clock, which was once far ahead or is now far behind")
            });
        }
    }

    fn warn_of_clock(&self, sign: ClockSign, finding: impl FnOnce() -> String) {
        {
            let mut signs = self.warnings.clock_signs.lock();
            if signs
                .get(&sign)
                .is_some_and(|alerted| alerted.elapsed() < REPEAT_CLOCK_ALERT)
            {
                return;
            }
            signs.insert(sign, Instant::now());
        }
        self.metrics.clock_alerts.inc();
        let now = date(time::now());
        let summary = format!(
            "{}. It shows {now}. Verifiers may refuse cosignatures from the future: set the clock if it is wrong, then \
             run `onlooker witness logs reset-times`",
            finding()
        );
        let subject = format!("{sign:?} {now}");
        self.warn(alert(
            "clock ahead",
            Severity::Warning,
            self.keyring.name(),
            &subject,
            summary,
        ));
    }
}

/// By how much `time` is after `other`, if that is far.
fn far_ahead(time: u64, other: u64) -> Option<humantime::FormattedDuration> {
    let lead = time.saturating_sub(other);
    (lead > FAR_AHEAD_SECONDS).then(|| humantime::format_duration(Duration::from_secs(lead)))
}
