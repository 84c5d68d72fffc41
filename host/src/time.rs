//! The clock, durations as operators type them, and back-off.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Far above real use, and small enough to add to any clock reading.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Parses seconds (`60`, `0.5`) or a duration with units (`1m`, `7d`, `1h 30m`). Fits clap's `value_parser`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    // To humantime "1M" is a month, where most people mean a minute.
    if text
        .split(|character: char| !character.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err("M could be minutes or months: write m for minutes, or use d for days".into());
    }
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    parsed
        .filter(|&duration| duration <= LONGEST)
        .ok_or_else(|| {
            "expected seconds or a duration such as 30s, 15m, 2h or 7d, of at most 100 years".into()
        })
}

/// Seconds since 1970.
pub fn now() -> u64 {
    since_epoch().as_secs()
}

/// The time since 1970 at the clock's full precision; zero if the clock is set before that.
pub fn since_epoch() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

/// Pauses between tries that double up to a limit.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            next: first,
        }
    }

    /// How long to wait after one more failure.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        pause
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_as_typed() {
        for (text, seconds) in [
            ("60", 60.0),
            ("0.5", 0.5),
            (" 1m ", 60.0),
            ("7D", 604_800.0),
            ("1h 30m", 5400.0),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_secs_f64(seconds)),
                "{text}"
            );
        }
        for text in ["", "-1", "nan", "inf", "1e18", "soon", "5M"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn pauses_double_up_to_the_limit() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(3));
        assert_eq!([(); 4].map(|()| backoff.pause().as_secs()), [1, 2, 3, 3]);
        backoff.reset();
        assert_eq!(backoff.pause().as_secs(), 1);
    }
}
