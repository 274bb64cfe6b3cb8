//! Keeps a session's recovery point, and makes it a revision if the session ends without a save.

use std::io::{
    self,
    ErrorKind::{InvalidData, NotFound},
};

use jiff::Timestamp;
use stillmade_policy::{INTERACTIVE, Limits};
use stillmade_protocol::{
    ExecutionId, Label, journal,
    worker::{Conclusion, Error, Failure, Origin, OutputFile, Project, Revision, Saved},
};
use stillmade_receipt::{Bindings, Recovered};
use stillmade_store::{Head, Hold, Records, RecoveryPoint};
use tracing::error;

use super::{Ending, Ledger, accept::add_without_request, check, expect_project};
use crate::{JobError, JobOutputs, NewState, standing::Warrant};

impl Ledger {
    /// Replaces the session's recovery point with the state in `products`.
    pub fn keep_recovery_point(
        &self,
        session: ExecutionId,
        actor: Option<Label>,
        taken_at: Timestamp,
        JobOutputs { state, blobs, .. }: JobOutputs,
    ) -> Result<(), JobError> {
        let NewState { saved, files, .. } =
            state.ok_or_else(|| JobError::fault("a recovery point needs a state"))?;
        let replaced = self.write(|records| -> Result<_, JobError> {
            let Some(Warrant { project, placement: Some(placement), revision: parent, .. }) =
                check(records, session)?
            else {
                return Err(JobError::fault("a recovery point needs a placement"));
            };
            expect_nearly_within_quota(records, &project, &files)?;
            self.store.content.publish(blobs)?;
            let point = RecoveryPoint { session, actor, parent, taken_at, saved };
            Ok(records.replace_recovery_point(&project, &placement, &point)?)
        })?;
        // Points follow each other within seconds, which is too fast to leave to the collector.
        // Whatever cannot be removed now is still its to take.
        let _ = self.store.remove_unheld(replaced);
        Ok(())
    }

    /// Settles the recovery point of a job that is ending with `failure`, if it has one, and adds
    /// to `failure` what was kept. Returns the place of the recovered revision's receipt.
    pub(super) fn recover(
        &self,
        records: &Records,
        job: &Bindings,
        limits: Option<Limits>,
        is_cancelled: bool,
        failure: &mut Failure,
    ) -> io::Result<Option<Head>> {
        let Some((project, placement)) = job.project.as_ref().zip(job.placement.as_ref()) else {
            return Ok(None);
        };
        let point = records.recovery_point(project, placement)?;
        let Some(point) = point.filter(|it| it.session == job.execution) else { return Ok(None) };
        records.delete_recovery_point(job.execution)?;
        if is_cancelled || !is_worth_keeping(records, job, &point)? {
            return Ok(None);
        }
        // Without this check, missing bytes would keep the job from ever ending.
        if !self.is_whole(records, &point.saved)? {
            error!(message_id = journal::WORKER_FAULT, "A recovery point has lost stored bytes");
            failure.message += "; its recovery point is damaged, and could not be kept";
            return Ok(None);
        }
        let taken_at = point.taken_at;
        let (revision, head) = self.sign_recovery(records, job, limits, point, failure)?;
        failure.message +=
            &format!("; the work up to {taken_at:.0} is recovered as revision {}", revision.number);
        failure.recovered = Some(revision.into());
        Ok(Some(head))
    }

    fn is_whole(&self, records: &Records, saved: &Saved) -> io::Result<bool> {
        let inventory = match self.store.content.state(saved.state) {
            Err(error) if matches!(error.kind(), NotFound | InvalidData) => return Ok(false),
            inventory => inventory?,
        };
        let mut needed = inventory.files().map(|file| file.sha256).chain([saved.package]);
        needed.try_fold(true, |is_whole, digest| Ok(is_whole && records.is_stored(digest)?))
    }

    /// The revision has a receipt of its own, as a save would.
    fn sign_recovery(
        &self,
        records: &Records,
        session: &Bindings,
        limits: Option<Limits>,
        RecoveryPoint { actor, parent, taken_at, saved, .. }: RecoveryPoint,
        failure: &Failure,
    ) -> io::Result<(Revision, Head)> {
        let (project, placement) = place_of(session);
        let before = parent.map(|id| records.revision(project, placement, id)).transpose()?;
        let bindings = Bindings {
            actor: actor.or(session.actor.clone()),
            recovered: Some(Recovered { taken_at, cause: failure.cause.clone() }),
            ..session.for_checkpoint(parent, before.flatten().map(|it| it.saved.state))
        };
        add_without_request(records, &bindings)?;

        let execution = Some(bindings.execution);
        let current = records.current_revision(project, placement)?.map(|it| it.revision);
        let revision = if current == parent {
            records.add_revision(project, placement, saved, Origin::Recovery, execution)?
        } else {
            // The host has chosen another revision meanwhile, and that one stays current.
            records.store_revision(
                project,
                placement,
                parent,
                saved,
                Origin::Recovery,
                execution,
            )?
        };
        let conclusion = Conclusion {
            revision: Some(revision.clone()),
            ..Ending::from(Ok(JobOutputs::default())).conclusion()
        };
        Ok((revision, self.conclude(records, &bindings, limits, conclusion)?.1))
    }
}

/// A recovered revision may take a project over its quota, but only once and by one capture.
/// Otherwise assets that carry over, or one crash after another, could fill the disk.
fn expect_nearly_within_quota(
    records: &Records,
    name: &Label,
    files: &[OutputFile],
) -> Result<(), Error> {
    let Project { storage_quota_bytes: limit, stored_bytes, .. } = expect_project(records, name)?;
    let needed = stored_bytes + records.new_bytes(name, files.iter().map(Hold::from))?;
    if stored_bytes > limit || needed > limit.saturating_add(INTERACTIVE.outputs.total_bytes) {
        return Err(Error::QuotaExceeded { limit, needed });
    }
    Ok(())
}

/// Work is given up where its grant is revoked, or where a revision has it already.
fn is_worth_keeping(
    records: &Records,
    session: &Bindings,
    point: &RecoveryPoint,
) -> io::Result<bool> {
    let (project, placement) = place_of(session);
    // The records are asked, since a crash can come between a revocation and the session's end.
    let grant = session.grant.map(|id| records.grant(id)).transpose()?.flatten();
    let is_revoked = grant.is_none_or(|grant| grant.revoked_at.is_some());
    let parent = point.parent.map(|id| records.revision(project, placement, id)).transpose()?;
    let is_unchanged = parent.flatten().is_some_and(|it| it.saved.state == point.saved.state);
    Ok(!is_revoked && !is_unchanged)
}

fn place_of(session: &Bindings) -> (&Label, &Label) {
    session.project.as_ref().zip(session.placement.as_ref()).expect("a session has a placement")
}
