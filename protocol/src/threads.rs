//! Runs blocking work away from the event loop, without letting one kind of task take every thread.

use std::sync::Arc;

use tokio::sync::Semaphore;

tokio::task_local! {
    static LIMIT: ThreadLimit;
}

/// Bounds how many threads a group of tasks occupies at once. The bound also keeps the queue for
/// the database short for tasks outside the group, such as a session that is saving.
#[derive(Clone)]
pub struct ThreadLimit(Arc<Semaphore>);

impl ThreadLimit {
    pub fn new(threads: usize) -> Self {
        Self(Semaphore::new(threads).into())
    }

    /// Makes `task` a member of the group. Tasks that `task` spawns are not members.
    pub fn apply<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        LIMIT.scope(self.clone(), task)
    }
}

/// Runs `work` on a thread, after waiting for one if the calling task's group is at its limit.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = match LIMIT.try_with(|limit| limit.0.clone()) {
        Ok(threads) => threads.acquire_owned().await.ok(),
        Err(_) => None,
    };
    let span = tracing::Span::current();
    let work = move || {
        let _permit = permit;
        span.in_scope(work)
    };
    tokio::task::spawn_blocking(work).await.expect("a panic aborts")
}
