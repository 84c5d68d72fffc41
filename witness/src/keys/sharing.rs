//! Requests for the same text with the same time share one signing. A time is a whole second, so each checkpoint costs the
//! keys one signature a second however often it is sent.

use std::collections::HashMap;
use std::sync::Arc;

use onlooker_tlog::Hash;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::SignError;

type Signing = Arc<OnceCell<Result<String, SignError>>>;

#[derive(Default)]
pub(super) struct Sharing(Mutex<Second>);

/// The signings that began in one second of the system clock, by their text's hash and their time.
#[derive(Default)]
struct Second {
    now: u64,
    signings: HashMap<(Hash, u64), Signing>,
}

impl Sharing {
    /// What `sign` gives, unless another request has begun to sign the same.
    pub(super) async fn share(
        &self,
        text: &str,
        time: u64,
        now: u64,
        sign: impl Future<Output = Result<String, SignError>>,
    ) -> Result<String, SignError> {
        let message = (Hash::of(text), time);
        let signing = {
            let mut second = self.0.lock();
            if second.now != now {
                *second = Second {
                    now,
                    ..Second::default()
                };
            }
            second.signings.entry(message).or_default().clone()
        };
        let lines = signing.get_or_init(|| sign).await.clone();
        if lines.is_err() {
            // Those who waited share the failure, and the next request tries again.
            self.0.lock().signings.remove(&message);
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn only_the_same_text_and_time_share_a_signature() {
        let sharing = Sharing::default();
        let made = AtomicUsize::new(0);
        let ask = |text, time| {
            sharing.share(text, time, 5, async {
                tokio::task::yield_now().await;
                Ok(made.fetch_add(1, Ordering::Relaxed).to_string())
            })
        };
        for lines in join_all((0..50).map(|_| ask("a", 5))).await {
            assert_eq!(lines.unwrap(), "0");
        }
        for (text, time, lines) in [("b", 5, "1"), ("a", 6, "2"), ("a", 5, "0")] {
            assert_eq!(ask(text, time).await.unwrap(), lines);
        }
    }
}
