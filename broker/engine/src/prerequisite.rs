//! Runs the job that another job must wait for, such as the making of its package layer.

use std::{pin::Pin, sync::Arc};

use serde_json::json;
use stillmade_domain::JobError;
use stillmade_protocol::{
    ExecutionId,
    worker::{Conclusion, Error, Failure, Identities},
};

use crate::{
    engine::Engine,
    job::Job,
    plan::{JobPlan, Prerequisite},
    submission::Submission,
};

impl Job {
    /// Shows the prerequisite's progress as this job's own, and shares its failure.
    pub async fn await_prerequisite(&self, prerequisite: Prerequisite) -> Result<(), JobError> {
        let Prerequisite { stage, is_in_project, plan } = prerequisite;
        let Some(plan) = self.engine.store.with(move |store| plan(store)).await? else {
            return Ok(());
        };
        self.handle.enter(stage);
        let submission = Submission {
            project: self.bindings.project.clone().filter(|_| is_in_project),
            ..Submission::internal(&json!({"prerequisiteOf": self.id()}))
        };
        let execution = submit(self.engine.clone(), submission, plan).await?;
        let mut follower = self.engine.follow(execution);
        let Conclusion { outcome, failure, .. } = loop {
            let job = tokio::select! {
                update = follower.next() => update?.job,
                reason = self.handle.halted() => {
                    self.engine.cancel(execution);
                    return Err(reason);
                }
            };
            self.handle.set_progress(job.progress);
            if let Some(result) = job.result {
                break result.conclusion;
            }
        };
        self.handle.set_progress(None);
        let Some(failure) = failure else { return Ok(()) };
        let message = format!("{} (job {execution})", failure.message);
        Err(JobError { outcome, failure: Failure { message, stage: None, ..failure } })
    }
}

/// The future is boxed, because the job that it starts may have a prerequisite in turn.
fn submit(
    engine: Arc<Engine>,
    submission: Submission,
    plan: JobPlan,
) -> Pin<Box<dyn Future<Output = Result<ExecutionId, Error>> + Send>> {
    Box::pin(async move { engine.submit(submission, Identities::default(), plan).await })
}
