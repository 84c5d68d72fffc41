//! Reading a time from text.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Reads an RFC 3339 time, such as `2027-01-31T09:00:00Z`. A time with no offset is in UTC, and a date alone is its
/// first moment.
pub fn parse(text: &str) -> Option<Timestamp> {
    let in_utc = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    text.parse().ok().or_else(in_utc)
}

/// Whole seconds since 1970. An earlier time is 0.
pub fn unix_seconds(time: Timestamp) -> u64 {
    time.as_second().try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_in_utc_unless_it_has_an_offset() {
        for (text, seconds) in [
            ("1970-01-02T00:00:01.000000Z", Some(86_401)),
            ("1970-01-02T01:00:00+01:00", Some(86_400)),
            ("1970-01-02T00:00:05", Some(86_405)),
            ("1970-01-02", Some(86_400)),
            ("1969-12-31T00:00:00Z", Some(0)),
            ("1970-02-30T00:00:00Z", None),
            ("yesterday", None),
        ] {
            assert_eq!(parse(text).map(unix_seconds), seconds, "{text}");
        }
    }
}
