//! Requests that arrive during one round trip share the next. There is no timer, so a lone request waits for nothing.

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, oneshot};

const MAX_BATCH: usize = 1024;
/// Two batches, so that a request fails within a few timeouts when the database hangs.
const MAX_WAITING: usize = 2 * MAX_BATCH;

pub(super) struct Batcher<Q, A>(mpsc::Sender<(Q, oneshot::Sender<Result<A>>)>);

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    /// `answer` gives one answer for each question, in order. It is never called twice at once.
    pub(super) fn start<F>(answer: impl Fn(Vec<Q>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Vec<A>>> + Send,
    {
        let (sender, mut queue) = mpsc::channel::<(Q, oneshot::Sender<Result<A>>)>(MAX_WAITING);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
                let (questions, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                match answer(questions).await {
                    Ok(answers) => replies
                        .into_iter()
                        .zip(answers)
                        .for_each(|(reply, it)| drop(reply.send(Ok(it)))),
                    Err(error) => replies
                        .into_iter()
                        .for_each(|reply| drop(reply.send(Err(anyhow!("{error:#}"))))),
                }
            }
        });
        Self(sender)
    }

    pub(super) async fn ask(&self, question: Q) -> Result<A> {
        let (reply, answer) = oneshot::channel();
        self.0
            .send((question, reply))
            .await
            .ok()
            .context("the store is closed")?;
        answer.await.context("the store gave no answer")?
    }
}
