//! A job that this broker has claimed, and the steps that each of its runs takes.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_domain::{
    Editor, JobClaim, JobError,
    queue::{Demand, PriorityDecode},
};
use stillmade_policy::DECODE;
use stillmade_protocol::{Digest, ExecutionId, RunId, journal};
use stillmade_receipt::Bindings;
use stillmade_store::Store;
use tokio::time::sleep;
use tracing::{Span, info, info_span};

use crate::{
    engine::Engine,
    handle::JobHandle,
    plan::RunPlan,
    transactions::{accept::Acceptor, preconditions, submit},
};

/// A grant expires by the calendar, which can jump past any timer.
const EXPIRY_RECHECK: Duration = Duration::from_secs(10);

pub struct Job {
    pub engine: Arc<Engine>,
    pub bindings: Arc<Bindings>,
    pub claim: JobClaim,
    /// An export is accepted only while the editor who asked for it holds the lease.
    pub editor: Option<Editor>,
    pub handle: JobHandle,
    pub timeout_seconds: Option<u64>,
    pub project_slots: Option<u32>,
    pub grant_expires_at: Option<Timestamp>,
}

impl Job {
    pub fn new(
        engine: Arc<Engine>,
        bindings: Bindings,
        claim: JobClaim,
        handle: JobHandle,
    ) -> Self {
        Self {
            engine,
            bindings: bindings.into(),
            claim,
            editor: None,
            handle,
            timeout_seconds: None,
            project_slots: None,
            grant_expires_at: None,
        }
    }

    pub fn id(&self) -> ExecutionId {
        self.bindings.execution
    }

    pub fn span(&self) -> Span {
        span_of(&self.bindings)
    }

    /// Runs `work` on a thread, with the means to accept and sign something for this job.
    pub async fn with_acceptor<T: Send + 'static>(
        &self,
        work: impl FnOnce(Acceptor) -> T + Send + 'static,
    ) -> T {
        let (signer, job) = (self.engine.signer.clone(), self.bindings.clone());
        let (claim, editor, handle) =
            (self.claim.clone(), self.editor.clone(), self.handle.clone());
        let work = move |store: &Store| {
            let (editor, is_wanted) = (editor.as_ref(), &|| handle.is_wanted());
            work(Acceptor { store, signer: &signer, job: &job, claim: &claim, editor, is_wanted })
        };
        self.engine.with(work).await
    }

    /// Fails if the job has been halted, or if its preconditions no longer hold.
    pub async fn check(&self) -> Result<(), JobError> {
        self.handle.is_wanted()?;
        let id = self.id();
        self.engine.with(move |store| store.read(|it| preconditions::check(it, id))).await?;
        Ok(())
    }

    /// Records `run` as the job's next run. None of the job's code may start in the run before this.
    pub async fn dispatch(
        &self,
        previous: Option<RunId>,
        run: RunId,
        runtime: Digest,
    ) -> Result<(), JobError> {
        let claim = self.claim.clone();
        self.engine
            .with(move |store| submit::dispatch(store, &claim, previous, run, runtime))
            .await?;
        info!(message_id = journal::JOB_DISPATCHED, stillmade_run_id = %run, "Dispatched as run {run}");
        Ok(())
    }

    pub async fn await_slot(&self, run: &RunPlan) -> Result<(), JobError> {
        for prerequisite in &run.prerequisites {
            self.await_prerequisite(prerequisite.clone()).await?;
        }
        let Bindings { execution, project, placement, export_of, .. } = &*self.bindings;
        let is_export = export_of.is_some();
        let demand = Demand {
            profile: run.profile,
            owner: self.engine.table.lock().jobs[execution].footprint.owner.clone(),
            project: project.clone().zip(self.project_slots),
            // An export must not wait for the placement, because its own session has that.
            placement: placement.clone().filter(|_| !is_export),
            priority: PriorityDecode::of(is_export, run.reads_video, run.input_bytes())
                .filter(|_| run.profile.name == DECODE.name),
        };
        self.engine.schedule(|queue| queue.push(*execution, demand));
        let mut has_waited = false;
        tokio::select! {
            biased;
            reason = self.handle.halted() => return Err(reason),
            () = self.handle.has_slot.notified() => {}
            never = async { has_waited = true; pending::<Infallible>().await } => match never {},
        }
        // A job that did not wait was checked a moment ago, and is checked again at its dispatch.
        if has_waited { self.check().await } else { Ok(()) }
    }

    pub async fn halt_when_grant_expires(&self) -> Infallible {
        while let Some(expiry) = self.grant_expires_at.filter(|_| self.handle.is_wanted().is_ok()) {
            match Duration::try_from(Timestamp::now().duration_until(expiry)) {
                Ok(left) => sleep(left.min(EXPIRY_RECHECK)).await,
                Err(_) => self.check().await.unwrap_or_else(|reason| self.handle.halt(reason)),
            }
        }
        pending().await
    }
}

/// Puts a job's identities on every journal entry about the job.
pub fn span_of(bindings: &Bindings) -> Span {
    info_span!(
        "job",
        stillmade_execution_id = %bindings.execution,
        stillmade_session_id = bindings.export_of.map(display),
        stillmade_request_id = bindings.request_id.as_ref().map(display),
        stillmade_project = bindings.project.as_ref().map(display),
        stillmade_placement = bindings.placement.as_ref().map(display),
        stillmade_actor = bindings.actor.as_ref().map(display),
        stillmade_grant = bindings.grant.map(display),
        stillmade_profile = bindings.profile,
        stillmade_runtime = %bindings.runtime,
        stillmade_layer = bindings.layer_id().map(display),
        stillmade_package = bindings.package.map(display),
        stillmade_commit = bindings.source.as_ref().map(|source| &source.commit),
    )
}
