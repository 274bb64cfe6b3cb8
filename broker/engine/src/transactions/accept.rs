//! Ends a job, or takes its checkpoint. One transaction accepts outputs, new state and signed receipt.

use std::{io, mem};

use jiff::Timestamp;
use stillmade_domain::{
    Cause, Editor, JobClaim, JobError, Preconditions,
    quota::{QuotaRule, value_bytes},
};
use stillmade_policy::Limits;
use stillmade_protocol::{
    Digest, ExecutionId, Label, journal,
    worker::{Checkpointed, Conclusion, Findings, Log, Outcome, Usage},
};
use stillmade_receipt::{Bindings, Claim};
use stillmade_store::{
    ChainPosition, Hold, NewRevision, Pinned, Records, RecoveryPoint, Setting, StateParts, Store,
};
use tracing::info;

use super::{
    placements,
    preconditions::check_claimed,
    recovery::Recovery,
    results::conclusion_of,
    signer::Signer,
    storage::{check_quota, prepare_state},
};
use crate::plan::{JobOutputs, NewState};

/// All that is known about a job when it ends.
pub struct JobEnd {
    pub result: Result<JobOutputs, JobError>,
    pub stage: Option<&'static str>,
    pub limits: Option<Limits>,
    pub usage: Option<Usage>,
    /// Standard output, and then standard error.
    pub logs: [Log; 2],
    /// The key under which later jobs may find this job's outputs.
    pub cache_key: Option<Digest>,
    /// The receipt of the job whose end this job repeats.
    pub cached_from: Option<Digest>,
}

impl From<Result<JobOutputs, JobError>> for JobEnd {
    fn from(result: Result<JobOutputs, JobError>) -> Self {
        let (stage, limits, usage, logs, cache_key, cached_from) = Default::default();
        Self { result, stage, limits, usage, logs, cache_key, cached_from }
    }
}

impl JobEnd {
    fn conclusion(&self) -> Conclusion {
        let mut conclusion = conclusion_of(self.result.as_ref().err());
        if let Some(failure) = &mut conclusion.failure {
            failure.stage = failure.stage.take().or(self.stage.map(String::from));
        }
        let [stdout, stderr] = self.logs.clone();
        let findings = Findings { cached_from: self.cached_from, ..Findings::default() };
        Conclusion { stdout, stderr, usage: self.usage, findings, ..conclusion }
    }
}

/// Accepts things on behalf of one job.
#[derive(Clone, Copy)]
pub struct Acceptor<'a> {
    pub store: &'a Store,
    pub signer: &'a Signer,
    pub job: &'a Bindings,
    pub claim: &'a JobClaim,
    /// The editor in whose name a session is being saved or exported.
    pub editor: Option<&'a Editor>,
    /// This is asked inside the transaction, which is the last moment at which a cancellation counts.
    pub is_wanted: &'a dyn Fn() -> Result<(), JobError>,
}

/// A job's outputs, once every file of theirs is on disk and pinned.
struct StoredOutputs {
    outputs: JobOutputs,
    /// The output files and a fetched source, which count toward the project's quota.
    charged: Pinned,
    /// What later jobs need in order to use this result.
    uncharged: Pinned,
    state: Option<StateParts>,
}

impl Acceptor<'_> {
    /// If the job's outputs cannot be accepted, `end` gets that error as its result, and the job ends
    /// with it. If this fails, the job has not ended, and this may be called again.
    pub fn end(self, end: &mut JobEnd) -> io::Result<()> {
        if let Ok(outputs) = end.result.as_mut().map(mem::take)
            && let Err(error) = self.end_accepted(end, outputs)
        {
            end.result = Err(error);
        }
        if end.result.is_err() {
            self.end_unaccepted(end)?;
        }
        // An export leaves the unused parts to its session, which is still frozen and must not wait.
        if self.job.placement.is_some() && self.job.export_of.is_none() {
            self.store.discard_unused_parts(self.job.project.as_ref());
        }
        Ok(())
    }

    /// Accepts the state of a running job, which then goes on from the new revision.
    pub fn checkpoint(
        self,
        limits: Option<Limits>,
        outputs: JobOutputs,
    ) -> Result<Checkpointed, JobError> {
        let (checkpointed, position) = self.accepting(outputs, |records, stored| {
            let (project, placement) = self.placement()?;
            let before = records.revisions().current(project, placement)?;
            let (revision, state) = before.map(|it| (it.revision, it.saved.state)).unzip();
            let actor = self.editor.map(|it| it.actor.clone()).or(self.job.actor.clone());
            let checkpoint = Bindings { actor, ..self.job.for_checkpoint(revision, state) };
            records.jobs().add(&checkpoint, None, None)?;
            let conclusion = stored.record(records, &checkpoint, conclusion_of(None))?;
            advance(records, self.job.execution, &conclusion)?;
            let (receipt, position) =
                self.signer.conclude(records, &checkpoint, limits, &conclusion)?;
            let revision = conclusion.revision.expect("a checkpoint's outputs have a state");
            Ok((Checkpointed { revision, receipt }, position))
        })?;
        log_checkpoint(position);
        Ok(checkpointed)
    }

    /// Replaces the session's recovery point with the state in `outputs`.
    pub fn keep_recovery_point(
        self,
        actor: Option<Label>,
        taken_at: Timestamp,
        outputs: JobOutputs,
    ) -> Result<(), JobError> {
        let (project, placement) = self.placement()?;
        let saved = outputs.state.ok_or_else(|| JobError::fault("the run has no state"))?.saved;
        self.store.with_published(Some(project), outputs.blobs, || {
            let state = prepare_state(self.store, project, &saved, QuotaRule::RecoveryPoint)?;
            self.store.write(|records| -> Result<_, JobError> {
                let parent = check_claimed(records, self.claim)?.and_then(|it| it.revision);
                let point =
                    RecoveryPoint { session: self.job.execution, actor, parent, taken_at, saved };
                Ok(records.recovery_points().replace(placement, &point, &state)?)
            })
        })?;
        // Recovery points follow each other within seconds, which is too fast for the collector.
        self.store.discard_unused_parts(Some(project));
        Ok(())
    }

    fn end_accepted(self, end: &JobEnd, outputs: JobOutputs) -> Result<(), JobError> {
        let (conclusion, position) = self.accepting(outputs, |records, stored| {
            let conclusion = stored.record(records, self.job, end.conclusion())?;
            if let Some(session) = self.job.export_of {
                advance(records, session, &conclusion)?;
            }
            let (_, position) = self.signer.conclude(records, self.job, end.limits, &conclusion)?;
            end.cache_key
                .iter()
                .try_for_each(|key| records.results().cache(*key, self.job.execution))?;
            Ok((conclusion, position))
        })?;
        log_end(&conclusion, position);
        Ok(())
    }

    /// The job's inputs stay held with its result, so that the job can be debugged.
    fn end_unaccepted(self, end: &mut JobEnd) -> io::Result<()> {
        let Self { store, signer, job, .. } = self;
        // A crash can give a job another cause after the host has cancelled it.
        let is_cancelled = (self.is_wanted)().is_err_and(|reason| reason.is_cancellation());
        let recovery = Recovery::prepare(store, job, is_cancelled)?;
        let mut conclusion = end.conclusion();
        let signed = store.write(|records| -> io::Result<_> {
            // The job may have ended already, since a commit that reports an error can reach the disk.
            if !records.claims().assert(self.claim)? {
                return Ok(None);
            }
            if let Some(project) = &job.project
                && records.projects().get(project)?.is_none()
            {
                // Nothing of a deleted project is kept.
                (conclusion.stdout, conclusion.stderr) = Default::default();
                records.holds().release(job.execution)?;
                records.jobs().forget_request(job.execution)?;
            }
            let failure = conclusion.failure.as_mut().expect("the job's result is an error");
            let recovered = recovery.commit(records, signer, job, end.limits, failure)?;
            Ok(Some((recovered, signer.conclude(records, job, end.limits, &conclusion)?.1)))
        })?;
        let Some((recovered, position)) = signed else { return Ok(()) };
        recovered.into_iter().for_each(log_checkpoint);
        log_end(&conclusion, position);
        // A session learns from the failure what was recovered, and tells its viewers.
        if let (Err(error), Some(failure)) = (&mut end.result, conclusion.failure) {
            error.failure = failure;
        }
        Ok(())
    }

    /// Stores the outputs' files, and then runs `accept` in a transaction in which the job is still
    /// wanted, claimed and permitted, and its editor still holds the lease.
    fn accepting<T>(
        self,
        mut outputs: JobOutputs,
        accept: impl FnOnce(&Records, StoredOutputs) -> Result<T, JobError>,
    ) -> Result<T, JobError> {
        self.store.with_published(self.job.project.as_ref(), mem::take(&mut outputs.blobs), || {
            // This error waits, because a cancellation or a lost permission is the truer cause.
            let stored = self.pin(outputs);
            self.store.write(|records| {
                (self.is_wanted)()?;
                check_claimed(records, self.claim)?;
                let session = self.job.export_of.unwrap_or(self.job.execution);
                if let Some(editor) = self.editor
                    && !records.leases().is_held_by(session, editor)?
                {
                    return Err(Cause::NotEditor.failure(Editor::refusal()).into());
                }
                accept(records, stored?)
            })
        })
    }

    fn pin(self, outputs: JobOutputs) -> Result<StoredOutputs, JobError> {
        let (Self { store, job, .. }, findings) = (self, &outputs.findings);
        let mut charged = Vec::from_iter(outputs.files.iter().map(Hold::from));
        if let Some(fetched) = &findings.fetched {
            let bytes = store.content.tree_bytes(fetched.sealed.tree)?;
            charged.push(Hold { digest: fetched.sealed.source, bytes });
        }
        // A job that consumes this result looks up the types of its ports in the package.
        let mut uncharged = Vec::from_iter(job.operation.as_ref().and(job.package));
        // A build that depends on this one needs its install tree, and with FetchContent its source.
        if let Some(tree) = findings.report.as_ref().and_then(|it| it.tree) {
            let source = job.source.as_ref().filter(|_| job.build.is_none());
            uncharged.extend([tree].into_iter().chain(source.map(|it| it.tree)));
            // Glue is compiled on the layer of its build.
            uncharged.extend(job.layer_id());
        }
        let state = outputs.state.as_ref().zip(self.placement().ok());
        let state = state.map(|(state, (project, _))| {
            prepare_state(store, project, &state.saved, QuotaRule::Strict)
        });
        Ok(StoredOutputs {
            charged: store.pin(charged)?,
            uncharged: store.pin(uncharged)?,
            state: state.transpose()?,
            outputs,
        })
    }

    fn placement(&self) -> Result<(&Label, &Label), JobError> {
        let placement = self.job.project.as_ref().zip(self.job.placement.as_ref());
        placement.ok_or_else(|| JobError::fault("only a job in a placement can save state"))
    }
}

impl StoredOutputs {
    /// Makes the records hold the outputs, and adds the outputs to `conclusion`.
    fn record(
        self,
        records: &Records,
        job: &Bindings,
        conclusion: Conclusion,
    ) -> Result<Conclusion, JobError> {
        let JobOutputs { outputs, files, mut assets, state, applied, findings, .. } = self.outputs;
        let (execution, project) = (job.execution, job.project.as_ref());
        if let Some(project) = project {
            let mut holds = self.charged.holds().to_vec();
            if let Some(state) = &self.state {
                holds.extend(records.parts().uncharged_holds(state)?);
            }
            let project =
                check_quota(records, project, QuotaRule::Strict, &holds, value_bytes(&outputs))?;
            assets.iter_mut().for_each(|asset| asset.owner = Some(project.owner.clone()));
        }
        records.holds().release(execution)?;
        records.holds().add(execution, project, &self.charged)?;
        records.holds().add(execution, None, &self.uncharged)?;
        assets.iter().try_for_each(|asset| records.assets().add(project, asset))?;
        if let Some(fetched) = &findings.fetched {
            records.traffic().set_used(execution, fetched.traffic, true)?;
        }

        let mut revision = None;
        if let Some((project, name)) = project.zip(job.placement.as_ref()) {
            if job.claim != Claim::Rebind {
                placements::set(
                    records,
                    project,
                    name,
                    Setting { package: job.package, open: true },
                )?;
            }
            if let Some(applied) = &applied {
                records.placements().apply_inputs(project, name, applied, Some(execution))?;
            }
            if let Some((NewState { saved, origin }, parts)) = state.zip(self.state) {
                let parent = records.revisions().current_id(project, name)?;
                let new = NewRevision { parent, saved, origin, execution: Some(execution) };
                revision = Some(records.revisions().add(name, new, &parts)?);
            }
        }
        let findings = Findings { cached_from: conclusion.findings.cached_from, ..findings };
        Ok(Conclusion { outputs, files, assets, revision, findings, ..conclusion })
    }
}

/// Lets a running job go on from the revision that was just taken from it.
fn advance(records: &Records, job: ExecutionId, taken: &Conclusion) -> Result<(), JobError> {
    let before =
        records.jobs().preconditions(job)?.ok_or_else(|| JobError::fault("its job has ended"))?;
    // The new revision has all the work that the recovery point had.
    records.recovery_points().delete(job)?;
    let revision = taken.revision.as_ref().map(|it| it.revision);
    Ok(records.jobs().set_preconditions(job, &Preconditions { revision, ..before })?)
}

fn log_end(Conclusion { outcome, failure, .. }: &Conclusion, receipt: ChainPosition) {
    let cause = failure.as_ref().map(|failure| failure.cause.as_str());
    // A failed job's message can quote its output, which must stay out of the journal.
    let reason =
        failure.as_ref().filter(|_| *outcome != Outcome::Failed).map(|it| it.message.as_str());
    info!(
        message_id = journal::JOB_ENDED,
        stillmade_outcome = %outcome,
        stillmade_cause = cause,
        stillmade_reason = reason,
        stillmade_receipt_sequence = receipt.sequence,
        stillmade_receipt = %receipt.digest,
        "Job {outcome}{}, with receipt {}",
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default(),
        receipt.sequence,
    );
}

fn log_checkpoint(receipt: ChainPosition) {
    info!(
        message_id = journal::CHECKPOINT_SIGNED,
        stillmade_receipt_sequence = receipt.sequence,
        stillmade_receipt = %receipt.digest,
        "Accepted a checkpoint, with receipt {}",
        receipt.sequence,
    );
}
