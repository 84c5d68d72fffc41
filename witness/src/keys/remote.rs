//! An Ed25519 key that another process or a device holds.
//!
//! Such a backend can block for ever, so it is called only from threads of its own, which nothing waits for without a deadline.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::queue::{MAX_WAITING, Priority, Queue};

/// Sessions open at once. More than one hides a networked device's round trip.
pub(super) const SESSIONS: usize = 4;
const CLOSE_WITHIN: Duration = Duration::from_secs(1);
/// Signed at start to show that the backend works. No cosigned message begins like this.
const SELF_TEST: &[u8] = b"onlooker key self-test";

/// Where a key is kept.
pub(super) trait Backend: Send + Sync + 'static {
    type Session: Send;

    /// Finds the key.
    fn connect(&self) -> Result<Connected<Self::Session>>;

    fn sign(&self, session: &mut Self::Session, message: &[u8]) -> Result<Vec<u8>>;
}

pub(super) struct Connected<S> {
    pub session: S,
    pub public_key: [u8; 32],
    /// How many the backend allows at once.
    pub max_sessions: usize,
}

pub(super) struct RemoteKey {
    public_key: [u8; 32],
    jobs: Arc<Queue<Job>>,
    /// A channel that closes when the last worker has closed its session.
    workers: Mutex<Receiver<()>>,
    timeout: Duration,
}

impl Drop for RemoteKey {
    /// A library may crash if the process exits during a call, and a token may not have a session to spare.
    fn drop(&mut self) {
        self.jobs.close();
        let _ = self.workers.get_mut().recv_timeout(CLOSE_WITHIN);
    }
}

struct Job {
    message: Vec<u8>,
    reply: oneshot::Sender<Result<Vec<u8>>>,
}

impl RemoteKey {
    pub(super) async fn open<B: Backend>(backend: B, timeout: Duration) -> Result<Self> {
        let backend = Arc::new(backend);
        let (reply, answer) = oneshot::channel();
        let probed = backend.clone();
        thread::Builder::new().spawn(move || reply.send(probed.connect()))?;
        let Connected {
            session,
            public_key,
            max_sessions,
        } = wait(answer, timeout).await?;

        let (running, ended) = channel();
        let key = Self {
            public_key,
            jobs: Arc::new(Queue::new()),
            workers: ended.into(),
            timeout,
        };
        // The first session is kept: closing a token's last one logs out of it.
        let mut first = Some(session);
        for _ in 0..max_sessions.clamp(1, SESSIONS) {
            let worker = Worker {
                backend: backend.clone(),
                public_key,
                _running: running.clone(),
            };
            let jobs = key.jobs.clone();
            let session = first.take();
            thread::Builder::new()
                .name("signer".into())
                .spawn(move || worker.run(&jobs, session))?;
        }
        drop(running);
        key.sign(SELF_TEST, Priority::Growth)
            .await
            .context("it cannot sign")?;
        Ok(key)
    }

    pub(super) fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    pub(super) async fn sign(&self, message: &[u8], priority: Priority) -> Result<Vec<u8>> {
        let (reply, answer) = oneshot::channel();
        let job = Job {
            message: message.to_vec(),
            reply,
        };
        ensure!(
            self.jobs.push(job, priority),
            "{MAX_WAITING} requests are waiting for it already"
        );
        wait(answer, self.timeout).await
    }
}

async fn wait<T>(answer: oneshot::Receiver<Result<T>>, timeout: Duration) -> Result<T> {
    let answer = tokio::time::timeout(timeout, answer).await;
    answer
        .map_err(|_| anyhow!("no answer in {timeout:?} (--sign-timeout)"))?
        .context("its thread has ended")?
}

struct Worker<B> {
    backend: Arc<B>,
    public_key: [u8; 32],
    _running: Sender<()>,
}

impl<B: Backend> Worker<B> {
    fn run(&self, jobs: &Queue<Job>, mut session: Option<B::Session>) {
        while let Some(job) = jobs.pop() {
            if job.reply.is_closed() {
                continue;
            }
            // A kept session dies when its backend restarts, so its failure earns one try on a new session.
            let signed = session
                .take()
                .and_then(|kept| self.sign(kept, &job.message).ok());
            let signed = signed.map_or_else(
                || self.sign(self.backend.connect()?.session, &job.message),
                Ok,
            );
            let _ = job.reply.send(signed.map(|(working, signature)| {
                session = Some(working);
                signature
            }));
        }
    }

    /// Checks each signature: the backend may be faulty, or hold another key under the same name by now.
    fn sign(&self, mut session: B::Session, message: &[u8]) -> Result<(B::Session, Vec<u8>)> {
        let signature = self.backend.sign(&mut session, message)?;
        let valid = UnparsedPublicKey::new(&ED25519, &self.public_key)
            .verify(message, &signature)
            .is_ok();
        ensure!(valid, "its signature does not verify under its public key");
        Ok((session, signature))
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
    use parking_lot::RwLock;

    use super::*;

    const PATIENT: Duration = Duration::from_secs(60);

    /// Signs with the key of this seed, and hangs while the test holds the lock.
    struct Device(Arc<RwLock<u8>>);

    impl Device {
        fn key(&self) -> Ed25519KeyPair {
            Ed25519KeyPair::from_seed_unchecked(&[*self.0.read(); 32]).unwrap()
        }
    }

    impl Backend for Device {
        type Session = ();

        fn connect(&self) -> Result<Connected<()>> {
            let public_key = self.key().public_key().as_ref().try_into()?;
            Ok(Connected {
                session: (),
                public_key,
                max_sessions: SESSIONS,
            })
        }

        fn sign(&self, (): &mut (), message: &[u8]) -> Result<Vec<u8>> {
            Ok(self.key().sign(message).as_ref().to_vec())
        }
    }

    /// Takes one session at a time, like many smart cards.
    struct Card(Device, Arc<()>);

    impl Backend for Card {
        type Session = Arc<()>;

        fn connect(&self) -> Result<Connected<Arc<()>>> {
            let session = self.1.clone();
            ensure!(Arc::strong_count(&session) == 2, "too many sessions");
            Ok(Connected {
                session,
                public_key: self.0.connect()?.public_key,
                max_sessions: 1,
            })
        }

        fn sign(&self, _: &mut Arc<()>, message: &[u8]) -> Result<Vec<u8>> {
            self.0.sign(&mut (), message)
        }
    }

    #[tokio::test]
    async fn a_backend_is_not_asked_for_more_sessions_than_it_has() {
        let key = RemoteKey::open(Card(Device(Arc::default()), Arc::default()), PATIENT)
            .await
            .unwrap();
        futures_util::future::try_join_all(
            (0..100).map(|_| key.sign(b"message", Priority::Growth)),
        )
        .await
        .unwrap();
    }

    #[tokio::test]
    #[expect(
        clippy::await_holding_lock,
        reason = "holding it is what makes the device hang"
    )]
    async fn a_hung_backend_times_out_and_then_recovers() {
        let seed = Arc::new(RwLock::new(1));
        let mut key = RemoteKey::open(Device(seed.clone()), PATIENT)
            .await
            .unwrap();
        let hang = seed.write();
        key.timeout = Duration::from_millis(10);
        for _ in 0..2 * SESSIONS {
            assert!(
                key.sign(b"message", Priority::Growth)
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("no answer in 10ms")
            );
        }
        drop(hang);
        key.timeout = PATIENT;
        assert_eq!(
            key.sign(b"message", Priority::Growth).await.unwrap().len(),
            64
        );
    }

    #[tokio::test]
    async fn a_signature_by_another_key_is_not_released() {
        let seed = Arc::new(RwLock::new(1));
        let key = RemoteKey::open(Device(seed.clone()), PATIENT)
            .await
            .unwrap();
        *seed.write() = 2;
        assert!(
            key.sign(b"message", Priority::Growth)
                .await
                .unwrap_err()
                .to_string()
                .contains("does not verify")
        );
    }
}
