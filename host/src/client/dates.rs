//! The times in a reply's headers.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, header};

/// A server cannot put us to sleep for longer than this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How long a reply asks us to wait, up to an hour.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let wait = seconds(headers, header::RETRY_AFTER).or_else(|| {
        date(headers, header::RETRY_AFTER)?
            .duration_since(SystemTime::now())
            .ok()
    })?;
    Some(wait.min(LONGEST_RETRY_AFTER))
}

/// The time by the server's clock. A cache keeps the first `Date`, and counts the seconds since in `Age`.
pub(super) fn server_time(headers: &HeaderMap) -> Option<SystemTime> {
    date(headers, header::DATE)?.checked_add(seconds(headers, header::AGE).unwrap_or_default())
}

fn seconds(headers: &HeaderMap, name: HeaderName) -> Option<Duration> {
    let seconds = headers.get(name)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    // Go's `time.RFC1123` writes UTC where HTTP has GMT.
    httpdate::parse_http_date(&headers.get(name)?.to_str().ok()?.replace("UTC", "GMT")).ok()
}
