//! Leaving a webhook alone for as long as its `Retry-After` asks. Every role of a node may post to the same one, so the
//! waits belong to the process.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use url::Url;

use crate::client::{Client, FetchError};
use crate::time::Backoff;

/// The other channel may need a try before a long wait is over.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Each URL that asked us to wait, with the status that it gave and the end of the wait.
static WAITS: Mutex<BTreeMap<Url, (StatusCode, Instant)>> = Mutex::new(BTreeMap::new());

/// As [`Client::notify`]. During a wait it sends nothing, and repeats the refusal.
pub(super) async fn notify(
    client: &Client,
    url: &Url,
    json: Option<Bytes>,
) -> Result<(), FetchError> {
    let wait = WAITS.lock().get(url).copied();
    if let Some((status, end)) = wait
        && let retry_after @ Some(_) = end.checked_duration_since(Instant::now())
    {
        return Err(FetchError::Status {
            status,
            retry_after,
            lacks_contact: false,
        });
    }
    let outcome = client.notify(url, json).await;
    if let Err(FetchError::Status {
        status,
        retry_after: Some(wait),
        ..
    }) = outcome
    {
        WAITS
            .lock()
            .insert(url.clone(), (status, Instant::now() + wait));
    }
    outcome
}

/// How long to sleep after a delivery has failed with `error`.
pub(super) fn pause(backoff: &mut Backoff, error: &anyhow::Error) -> Duration {
    let asked = error.downcast_ref().and_then(FetchError::retry_after);
    backoff
        .pause()
        .max(asked.unwrap_or_default().min(LONGEST_SLEEP))
}
