//! Lets jobs with the same cache key run one at a time, so that later ones find the first one's result.

use std::{
    collections::HashMap,
    io,
    pin::pin,
    sync::{Arc, Weak},
};

use stillmade_domain::Cause;
use stillmade_protocol::{
    Digest, ExecutionId,
    worker::{Conclusion, Failure, Frames, Outcome},
};
use stillmade_store::Records;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use crate::{handle::JobHandle, plan::JobOutputs, transactions::accept::JobEnd};

/// The turns of the jobs with one key. This lasts for as long as any of them has a turn or awaits one.
#[derive(Default)]
pub struct CacheLock {
    last_job: Arc<Mutex<Option<ExecutionId>>>,
    /// The progress of the job whose turn it is.
    progress: watch::Sender<Option<Frames>>,
}

pub struct CacheGuard {
    /// The last job that had a turn, and would have reused a result.
    pub last_job: OwnedMutexGuard<Option<ExecutionId>>,
    pub lock: Arc<CacheLock>,
}

#[derive(Default)]
pub struct CacheLocks(HashMap<Digest, Weak<CacheLock>>);

impl CacheLocks {
    pub fn of(&mut self, key: Digest) -> Arc<CacheLock> {
        self.0.retain(|_, lock| lock.strong_count() > 0);
        let lock = self.0.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(key, Arc::downgrade(&lock));
        lock
    }
}

impl CacheLock {
    /// A job that waits shows the progress of the job ahead of it, which is doing the work of both.
    pub async fn await_turn(self: Arc<Self>, waiting: &JobHandle) -> CacheGuard {
        let (mut ahead, mut turn) =
            (self.progress.subscribe(), pin!(self.last_job.clone().lock_owned()));
        ahead.mark_changed();
        loop {
            tokio::select! {
                biased;
                last_job = &mut turn => {
                    waiting.set_progress(None);
                    self.share_progress(None);
                    return CacheGuard { last_job, lock: self };
                }
                _ = ahead.changed() => waiting.set_progress(*ahead.borrow()),
            }
        }
    }

    pub fn share_progress(&self, progress: Option<Frames>) {
        self.progress.send_replace(progress);
    }
}

/// Finds the result of an earlier job with this cache key. A failure counts only if it is that of
/// `awaited`, the job that the caller has just waited for, so that a new request tries again.
pub fn recall(
    records: &Records,
    key: Digest,
    awaited: Option<ExecutionId>,
) -> io::Result<Option<JobEnd>> {
    let Some(job) = records.results().cached(key)?.or(awaited) else { return Ok(None) };
    let Some(conclusion) = records.results().get(job)? else { return Ok(None) };
    let Conclusion { outcome, failure, files, stdout, stderr, findings, .. } = conclusion;
    let cached_from = findings.cached_from.or(records.receipts().digest_of_job(job)?);
    let result = match failure {
        None => Ok(JobOutputs { files, findings, ..JobOutputs::default() }),
        Some(failure) if outcome == Outcome::Failed && follows_from_key(&failure) => {
            Err(failure.into())
        }
        Some(_) => return Ok(None),
    };
    Ok(Some(JobEnd { logs: [stdout, stderr], cached_from, ..result.into() }))
}

/// A job's timeout and its project's limits are no part of its key.
fn follows_from_key(failure: &Failure) -> bool {
    use Cause::{AllowanceUsed, StorageQuota, WallLimit};
    !matches!(failure.cause.parse(), Ok(WallLimit | StorageQuota | AllowanceUsed))
}
