//! An Ed25519 key that another process or a device holds.
//!
//! Such a backend can block for ever, so it is called only from threads of its own, which nothing joins.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Sessions open at once. More than one hides a networked device's round trip.
const SESSIONS: usize = 4;
const MAX_WAITING: usize = 4096;
/// Signed at start to show that the backend works. No cosigned message begins like this.
const SELF_TEST: &[u8] = b"onlooker key self-test";

/// Where a key is kept.
pub(super) trait Backend: Send + Sync + 'static {
    type Session;

    /// Finds the key, and gives its public half.
    fn connect(&self) -> Result<(Self::Session, [u8; 32])>;

    fn sign(&self, session: &mut Self::Session, message: &[u8]) -> Result<Vec<u8>>;
}

pub(super) struct RemoteKey {
    public_key: [u8; 32],
    jobs: SyncSender<Job>,
    timeout: Duration,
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
        thread::Builder::new().spawn(move || reply.send(probed.connect().map(|(_, public_key)| public_key)))?;
        let public_key = wait(answer, timeout).await?;

        let (jobs, queue) = sync_channel(MAX_WAITING);
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..SESSIONS {
            let worker = Worker { backend: backend.clone(), public_key };
            let queue = queue.clone();
            thread::Builder::new().name("signer".into()).spawn(move || worker.run(&queue))?;
        }
        let key = Self { public_key, jobs, timeout };
        key.sign(SELF_TEST).await.context("it cannot sign")?;
        Ok(key)
    }

    pub(super) fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    pub(super) async fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let (reply, answer) = oneshot::channel();
        let job = Job { message: message.to_vec(), reply };
        self.jobs.try_send(job).map_err(|_| anyhow!("{MAX_WAITING} requests are waiting for it already"))?;
        wait(answer, self.timeout).await
    }
}

async fn wait<T>(answer: oneshot::Receiver<Result<T>>, timeout: Duration) -> Result<T> {
    let answer = tokio::time::timeout(timeout, answer).await;
    answer.map_err(|_| anyhow!("no answer in {timeout:?} (--sign-timeout)"))?.context("its thread has ended")?
}

struct Worker<B> {
    backend: Arc<B>,
    public_key: [u8; 32],
}

impl<B: Backend> Worker<B> {
    fn run(&self, queue: &Mutex<Receiver<Job>>) {
        let next = || queue.lock().recv().ok();
        let mut session = None;
        while let Some(job) = next() {
            if job.reply.is_closed() {
                continue;
            }
            // A kept session dies when its backend restarts, so its failure earns one try on a new session.
            let signed = session.take().and_then(|kept| self.sign(kept, &job.message).ok());
            let signed = signed.map_or_else(|| self.sign(self.backend.connect()?.0, &job.message), Ok);
            let _ = job.reply.send(signed.map(|(working, signature)| {
                session = Some(working);
                signature
            }));
        }
    }

    /// Checks each signature: the backend may be faulty, or hold another key under the same name by now.
    fn sign(&self, mut session: B::Session, message: &[u8]) -> Result<(B::Session, Vec<u8>)> {
        let signature = self.backend.sign(&mut session, message)?;
        let valid = UnparsedPublicKey::new(&ED25519, &self.public_key).verify(message, &signature).is_ok();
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

        fn connect(&self) -> Result<((), [u8; 32])> {
            Ok(((), self.key().public_key().as_ref().try_into()?))
        }

        fn sign(&self, (): &mut (), message: &[u8]) -> Result<Vec<u8>> {
            Ok(self.key().sign(message).as_ref().to_vec())
        }
    }

    #[tokio::test]
    #[expect(clippy::await_holding_lock, reason = "holding it is what makes the device hang")]
    async fn a_hung_backend_times_out_and_then_recovers() {
        let seed = Arc::new(RwLock::new(1));
        let mut key = RemoteKey::open(Device(seed.clone()), PATIENT).await.unwrap();
        let hang = seed.write();
        key.timeout = Duration::from_millis(10);
        for _ in 0..2 * SESSIONS {
            assert!(key.sign(b"message").await.unwrap_err().to_string().contains("no answer in 10ms"));
        }
        drop(hang);
        key.timeout = PATIENT;
        assert_eq!(key.sign(b"message").await.unwrap().len(), 64);
    }

    #[tokio::test]
    async fn a_signature_by_another_key_is_not_released() {
        let seed = Arc::new(RwLock::new(1));
        let key = RemoteKey::open(Device(seed.clone()), PATIENT).await.unwrap();
        *seed.write() = 2;
        assert!(key.sign(b"message").await.unwrap_err().to_string().contains("does not verify"));
    }
}
