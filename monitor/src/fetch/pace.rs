//! Keeping to a server's rate limit. A refusal holds back every request to that server, and the refused one is sent
//! again, so nothing that was fetched is thrown away.

use std::time::Duration;

use onlooker_host::client::FetchError;
use onlooker_host::time::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(16));
/// Until a server has served something in this poll, there is nothing to lose by leaving it to the next.
const FIRST_WAIT: Duration = Duration::from_secs(2);
/// How long we go on waiting with nothing served. A server that gives no `Retry-After` may count by the minute.
const WAITS_IN_VAIN: Duration = Duration::from_secs(45);
const UNGUIDED_WAITS_IN_VAIN: Duration = Duration::from_secs(80);
/// After a refusal, this many requests are sent one at a time.
const SLOW_REQUESTS: u32 = 64;

pub struct Pace {
    state: Mutex<State>,
    one_at_a_time: tokio::sync::Mutex<()>,
}

struct State {
    hold: Option<Hold>,
    backoff: Backoff,
    /// Since something was last served.
    waited: Duration,
    slow_requests_left: u32,
    /// The longest `Retry-After` that a poll waits for, once it has been served something.
    longest_wait: Option<Duration>,
    has_been_served: bool,
}

struct Hold {
    until: Instant,
    /// Set if the hold is too long to wait for. Requests then fail with this at once.
    refusal: Option<FetchError>,
}

impl Default for Pace {
    fn default() -> Self {
        let state = State {
            hold: None,
            backoff: BACKOFF,
            waited: Duration::ZERO,
            slow_requests_left: 0,
            longest_wait: None,
            has_been_served: false,
        };
        Self {
            state: state.into(),
            one_at_a_time: tokio::sync::Mutex::default(),
        }
    }
}

/// Whether the server asks us to slow down.
pub fn is_rate_limit(error: &FetchError) -> bool {
    error.retry_after().is_some() || error.status().is_some_and(|status| status == 429)
}

impl Pace {
    /// Lets the poll that begins now wait this long at a time.
    pub fn begin_poll(&self, longest_wait: Duration) {
        let mut state = self.state.lock();
        state.longest_wait = Some(longest_wait);
        state.has_been_served = false;
        state.waited = Duration::ZERO;
    }

    /// How much longer the server wants to be left alone.
    pub fn held_back(&self) -> Duration {
        let state = self.state.lock();
        state.hold.as_ref().map_or(Duration::ZERO, |hold| {
            hold.until.saturating_duration_since(Instant::now())
        })
    }

    /// Whether the server has refused a request lately, so that nothing should be read ahead.
    pub fn is_slow(&self) -> bool {
        self.state.lock().slow_requests_left > 0
    }

    /// Waits until a request may be sent. The request lasts as long as what this gives.
    pub async fn turn(&self) -> Result<Option<tokio::sync::MutexGuard<'_, ()>>, FetchError> {
        let turn = if self.is_slow() {
            Some(self.one_at_a_time.lock().await)
        } else {
            None
        };
        loop {
            let until = match self
                .state
                .lock()
                .hold
                .as_ref()
                .filter(|hold| hold.until > Instant::now())
            {
                None => return Ok(turn),
                Some(Hold {
                    refusal: Some(refusal),
                    ..
                }) => return Err(refusal.clone()),
                Some(hold) => hold.until,
            };
            tokio::time::sleep_until(until).await;
        }
    }

    pub fn served(&self) {
        let mut state = self.state.lock();
        state.has_been_served = true;
        state.waited = Duration::ZERO;
        state.backoff.reset();
        state.slow_requests_left = state.slow_requests_left.saturating_sub(1);
    }

    /// Takes a refusal that [is a rate limit](is_rate_limit).
    pub fn refused(&self, refusal: &FetchError) {
        let mut state = self.state.lock();
        let now = Instant::now();
        let asked = refusal.retry_after();
        state.slow_requests_left = SLOW_REQUESTS;
        // Requests that were under way together are refused together.
        if state
            .hold
            .as_ref()
            .is_some_and(|hold| hold.until > now + asked.unwrap_or_default().mul_f64(0.9))
        {
            return;
        }
        let pause = state.backoff.pause().max(asked.unwrap_or_default());
        let is_first_wait = state.waited.is_zero();
        state.waited += pause;
        let is_worth_waiting = match state.longest_wait.filter(|_| state.has_been_served) {
            None => state.waited <= FIRST_WAIT,
            Some(longest) if is_first_wait => pause <= longest,
            Some(_) => {
                state.waited
                    <= if asked.is_some() {
                        WAITS_IN_VAIN
                    } else {
                        UNGUIDED_WAITS_IN_VAIN
                    }
            }
        };
        if !is_worth_waiting {
            state.waited = Duration::ZERO;
        }
        state.hold = Some(Hold {
            until: now + pause,
            refusal: (!is_worth_waiting).then(|| refusal.clone()),
        });
    }
}
