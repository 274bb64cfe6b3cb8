//! Ends a job. One transaction accepts its outputs, its new state and its signed receipt.

use std::{io, mem};

use stillmade_policy::Limits;
use stillmade_protocol::{
    Digest, ExecutionId,
    worker::{
        Checkpointed, Conclusion, Event, EventKind, Findings, JobResult, Log, Outcome, Usage,
    },
};
use stillmade_receipt::{Bindings, Claim, Link, Statement};
use stillmade_store::{Execution, Head, Hold, Records, Setting, value_bytes};

use super::{Ledger, announce, check, placements, projects::check_quota};
use crate::{JobError, JobOutputs, NewState, standing::Warrant};

/// All that is known of a job when it ends.
pub struct Ending {
    pub result: Result<JobOutputs, JobError>,
    pub stage: Option<&'static str>,
    pub limits: Option<Limits>,
    pub usage: Option<Usage>,
    /// Standard output, then standard error.
    pub logs: [Log; 2],
    /// The receipt of the job whose ending this repeats.
    pub cached_from: Option<Digest>,
}

impl From<Result<JobOutputs, JobError>> for Ending {
    fn from(result: Result<JobOutputs, JobError>) -> Self {
        Self {
            result,
            stage: None,
            limits: None,
            usage: None,
            logs: Default::default(),
            cached_from: None,
        }
    }
}

impl Ending {
    pub(super) fn conclusion(&self) -> Conclusion {
        let setback = self.result.as_ref().err();
        let mut failure = setback.map(|it| it.failure.clone());
        failure
            .iter_mut()
            .for_each(|it| it.stage = it.stage.take().or(self.stage.map(String::from)));
        let ([stdout, stderr], (outputs, files, assets, revision)) =
            (self.logs.clone(), Default::default());
        let outcome = setback.map_or(Outcome::Succeeded, |it| it.outcome);
        Conclusion {
            outcome,
            failure,
            outputs,
            files,
            assets,
            revision,
            stdout,
            stderr,
            usage: self.usage,
            findings: Findings { cached_from: self.cached_from, ..Findings::default() },
        }
    }
}

impl Ledger {
    /// `is_wanted` is the last moment at which a cancellation counts. If the products cannot be
    /// accepted, `ending` becomes that setback. After an error the job has not ended, and this
    /// may be called again.
    pub fn end(
        &self,
        bindings: &Bindings,
        ending: &mut Ending,
        is_wanted: impl Fn() -> Result<(), JobError>,
    ) -> io::Result<()> {
        if let Ok(products) = ending.result.as_mut().map(mem::take) {
            let accepted = self.write(|records| {
                is_wanted()?;
                check(records, bindings.execution)?;
                let cache_key = products.cache_key;
                let conclusion = self.publish(records, bindings, products, ending.conclusion())?;
                bindings.export_of.iter().try_for_each(|it| advance(records, *it, &conclusion))?;
                let concluded = self.conclude(records, bindings, ending.limits, conclusion)?;
                cache_key.iter().try_for_each(|key| records.cache(*key, bindings.execution))?;
                Ok(concluded)
            });
            match accepted {
                Ok((result, head)) => {
                    announce::job_ended(&result.conclusion, head);
                    return Ok(());
                }
                Err(setback) => ending.result = Err(setback),
            }
        }
        // A commit that reports an error may still have reached the disk.
        if self.store.read(|records| records.receipt(bindings.execution))?.is_none() {
            // A crash can give a job another cause after the host has cancelled it.
            let is_cancelled = is_wanted().is_err_and(|reason| reason.is_cancellation());
            self.end_unaccepted(bindings, ending, is_cancelled)?;
        }
        Ok(())
    }

    /// What the job needed stays held with its result, so that it can be debugged.
    fn end_unaccepted(
        &self,
        bindings: &Bindings,
        ending: &mut Ending,
        is_cancelled: bool,
    ) -> io::Result<()> {
        let (recovery, (result, head)) = self.write(|records| -> io::Result<_> {
            let project = bindings.project.as_ref().map(|it| records.project(it)).transpose()?;
            if project.is_some_and(|it| it.is_none()) {
                // Nothing of a deleted project is kept.
                ending.logs = Default::default();
                records.release(bindings.execution)?;
                records.forget_request(bindings.execution)?;
            }
            let mut conclusion = ending.conclusion();
            let recover =
                |failure| self.recover(records, bindings, ending.limits, is_cancelled, failure);
            let recovery = conclusion.failure.as_mut().map(recover).transpose()?.flatten();
            Ok((recovery, self.conclude(records, bindings, ending.limits, conclusion)?))
        })?;
        recovery.into_iter().for_each(announce::checkpoint_signed);
        announce::job_ended(&result.conclusion, head);
        // A session tells its viewers from this what was recovered.
        if let (Err(setback), Some(failure)) = (&mut ending.result, result.conclusion.failure) {
            setback.failure = failure;
        }
        Ok(())
    }

    /// Accepts the state of a running job, which goes on from the new revision.
    pub fn checkpoint(
        &self,
        job: &Bindings,
        limits: Option<Limits>,
        products: JobOutputs,
        is_wanted: impl FnOnce() -> Result<(), JobError>,
    ) -> Result<Checkpointed, JobError> {
        let (result, head) = self.write(|records| -> Result<_, JobError> {
            is_wanted()?;
            let Some(warrant) = check(records, job.execution)? else {
                return Err(JobError::fault("a checkpoint needs a placement"));
            };
            let before =
                warrant.placement.as_ref().map(|it| records.current_revision(&warrant.project, it));
            let state_before = before.transpose()?.flatten().map(|it| it.saved.state);
            let bindings = job.for_checkpoint(warrant.revision, state_before);
            add_without_request(records, &bindings)?;
            let blank = Ending::from(Ok(JobOutputs::default())).conclusion();
            let conclusion = self.publish(records, &bindings, products, blank)?;
            advance(records, job.execution, &conclusion)?;
            Ok(self.conclude(records, &bindings, limits, conclusion)?)
        })?;
        announce::checkpoint_signed(head);
        let revision = result.conclusion.revision.expect("a saver returns a state");
        Ok(Checkpointed { revision, receipt: result.receipt })
    }

    /// Names the products' blobs, and makes the records hold them.
    fn publish(
        &self,
        records: &Records,
        bindings: &Bindings,
        products: JobOutputs,
        conclusion: Conclusion,
    ) -> Result<Conclusion, JobError> {
        let JobOutputs { outputs, files, mut assets, state, applied, blobs, findings, .. } =
            products;
        let (execution, project) = (bindings.execution, bindings.project.as_ref());
        let source = findings.fetched.as_ref().map(|it| -> io::Result<_> {
            let bytes = self.store.content.tree_bytes(it.sealed.tree)?;
            Ok(Hold { digest: it.sealed.source, bytes })
        });
        let source = source.transpose()?;
        if let Some(project) = project {
            let stored = files.iter().chain(state.iter().flat_map(|it| &it.files));
            let owner = check_quota(
                records,
                project,
                stored.map(Hold::from).chain(source),
                value_bytes(&outputs),
            )?
            .owner;
            assets.iter_mut().for_each(|asset| asset.owner = Some(owner.clone()));
        }
        self.store.content.publish(blobs)?;
        records.release(execution)?;
        records.hold(execution, project, &files)?;
        // A consumer looks up the types of this result's ports there.
        records.hold(execution, None, bindings.operation.as_ref().and(bindings.package))?;
        records.hold(execution, project, source)?;
        if let Some(fetched) = &findings.fetched {
            records.settle_traffic(execution, fetched.traffic)?;
        }
        // A build that depends on this one needs its tree, and for FetchContent its source.
        if let Some(tree) = findings.report.as_ref().and_then(|it| it.tree) {
            records.hold(execution, None, [tree])?;
            records.hold(
                execution,
                None,
                bindings.source.as_ref().filter(|_| bindings.build.is_none()).map(|it| it.tree),
            )?;
        }
        assets.iter().try_for_each(|asset| records.add_asset(project, asset))?;

        let mut revision = None;
        if let Some((project, name)) = project.zip(bindings.placement.as_ref()) {
            if bindings.claim != Claim::Rebind {
                let setting = Setting { package: bindings.package, open: true };
                placements::set(records, project, name, setting)?;
            }
            if let Some(applied) = &applied {
                records.apply(project, name, applied, Some(execution))?;
            }
            if let Some(NewState { saved, origin, .. }) = state {
                revision =
                    Some(records.add_revision(project, name, saved, origin, Some(execution))?);
            }
        }
        let findings = Findings { cached_from: conclusion.findings.cached_from, ..findings };
        Ok(Conclusion { outputs, files, assets, revision, findings, ..conclusion })
    }

    /// Signs the next receipt of the chain, whose head cannot move until the commit.
    pub(super) fn conclude(
        &self,
        records: &Records,
        bindings: &Bindings,
        limits: Option<Limits>,
        conclusion: Conclusion,
    ) -> io::Result<(JobResult, Head)> {
        let (previous, key) = (records.head()?, self.key());
        let sequence = previous.map_or(1, |head| head.sequence + 1);
        let link =
            Link { sequence, previous: previous.map(|it| it.digest), key_id: key.public().id() };
        let statement = Statement::new(link, bindings.clone(), limits, &conclusion);
        let (receipt, digest) = stillmade_receipt::sign(&key, &statement);
        let (result, head) = (JobResult { conclusion, receipt }, Head { sequence, digest });
        records.end(bindings.execution, &result, head)?;

        let Conclusion { outcome, failure, outputs, files, .. } = &result.conclusion;
        if bindings.claim == Claim::Acceptance
            && matches!(outcome, Outcome::Succeeded | Outcome::Failed)
        {
            records
                .set_acceptance(bindings.inputs, failure.is_none().then_some(bindings.execution))?;
        }
        let doubt = failure.as_ref().filter(|_| *outcome == Outcome::Unknown).map(|it| &it.message);
        if let Some(reason) = doubt {
            records.add_unknown(bindings.execution, reason)?;
        }
        if let Some(project) = &bindings.project {
            let had_lease = bindings.placement.is_some()
                && bindings.export_of.is_none()
                && records.last_run(bindings.execution)?.is_some();
            for (kind, applies, detail) in [
                (EventKind::Outputs, !outputs.is_empty() || !files.is_empty(), None),
                (EventKind::Unknown, doubt.is_some(), doubt.cloned()),
                (EventKind::JobEnded, bindings.checkpoint_of.is_none(), Some(outcome.to_string())),
                (EventKind::LeaseReleased, had_lease && doubt.is_none(), None),
            ] {
                let (execution, actor) = (Some(bindings.execution), bindings.actor.clone());
                let event = Event {
                    execution,
                    actor,
                    detail,
                    ..Event::new(kind, bindings.placement.as_ref())
                };
                if applies {
                    records.add_event(project, event)?;
                }
            }
        }
        Ok((result, head))
    }
}

/// For a checkpoint or a review, which has a receipt but was never queued.
pub(super) fn add_without_request(records: &Records, bindings: &Bindings) -> io::Result<()> {
    records.add_execution(Execution {
        id: bindings.execution,
        request_id: None,
        request_digest: bindings.request,
        project: bindings.project.as_ref(),
        placement: bindings.placement.as_ref(),
        warrant: None::<&Warrant>,
        bindings,
        request: None,
    })
}

/// Lets a running job go on from the revision that was just taken from it.
fn advance(records: &Records, job: ExecutionId, taken: &Conclusion) -> Result<(), JobError> {
    let warrant = records.warrant(job)?.ok_or_else(|| JobError::fault("its job has ended"))?;
    // The new revision has all that the recovery point had.
    records.delete_recovery_point(job)?;
    let revision = taken.revision.as_ref().map(|it| it.revision);
    Ok(records.set_warrant(job, &Warrant { revision, ..warrant })?)
}
