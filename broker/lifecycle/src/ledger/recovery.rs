//! Keeps a session's recovery point, and makes it a revision if the session ends without a save.

use std::io;

use jiff::Timestamp;
use stillmade_policy::Limits;
use stillmade_protocol::{
    ExecutionId, Label, journal,
    worker::{Conclusion, Error, Failure, Origin, Revision},
};
use stillmade_receipt::{Bindings, Recovered};
use stillmade_store::{Head, Records, RecoveryPoint};
use tracing::error;

use super::{Ending, Ledger, accept::add_without_request, announce, check, expect_project};
use crate::{Products, Setback, standing::Warrant};

impl Ledger {
    /// Replaces the session's recovery point with the state in `products`.
    pub fn keep_recovery_point(
        &self,
        session: ExecutionId,
        actor: Option<Label>,
        taken_at: Timestamp,
        Products { state, blobs, .. }: Products,
    ) -> Result<(), Setback> {
        let saved = state.ok_or_else(|| Setback::fault("a recovery point needs a state"))?.saved;
        let replaced = self.write(|records| -> Result<_, Setback> {
            let Some(Warrant { project, placement: Some(placement), revision: parent, .. }) =
                check(records, session)?
            else {
                return Err(Setback::fault("a recovery point needs a placement"));
            };
            expect_within_quota(records, &project)?;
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
    /// to `failure` what was kept. After an error the point is still there.
    pub(super) fn recover(
        &self,
        job: &Bindings,
        limits: Option<Limits>,
        failure: &mut Failure,
    ) -> io::Result<()> {
        let Some(place) = job.project.as_ref().zip(job.placement.as_ref()) else { return Ok(()) };
        let point = self.store.read(|records| records.recovery_point(place.0, place.1))?;
        let Some(point) = point.filter(|it| it.session == job.execution) else { return Ok(()) };
        let taken_at = point.taken_at;

        let recovered = self.write(|records| -> io::Result<_> {
            let is_kept = is_worth_keeping(records, job, &point, &failure.cause)?;
            let signed = is_kept.then(|| self.sign_recovery(records, job, limits, point, failure));
            records.delete_recovery_point(job.execution)?;
            signed.transpose()
        });
        match recovered {
            Ok(None) => {}
            Ok(Some((revision, head))) => {
                announce::checkpoint_signed(head);
                failure.message += &format!(
                    "; the work up to {taken_at:.0} is recovered as revision {}",
                    revision.number
                );
                failure.recovered = Some(revision.into());
            }
            // Damaged bytes would otherwise keep the job from ever ending.
            Err(error) if is_damage(&error) => {
                error!(message_id = journal::WORKER_FAULT, "A recovery point is lost: {error}");
                self.write(|records| records.delete_recovery_point(job.execution))?;
                failure.message += "; its recovery point is damaged, and could not be kept";
            }
            Err(error) => return Err(error),
        }
        Ok(())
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
            ..Ending::from(Ok(Products::default())).conclusion()
        };
        Ok((revision, self.conclude(records, &bindings, limits, conclusion)?.1))
    }
}

/// A recovered revision may take a project over its quota. Without this check, one crash after
/// another could take it there without bound.
fn expect_within_quota(records: &Records, project: &Label) -> Result<(), Error> {
    let project = expect_project(records, project)?;
    let (limit, needed) = (project.storage_quota_bytes, project.stored_bytes);
    if needed > limit { Err(Error::QuotaExceeded { limit, needed }) } else { Ok(()) }
}

/// Work is given up only where the host has said so, or where a revision has it already.
fn is_worth_keeping(
    records: &Records,
    session: &Bindings,
    point: &RecoveryPoint,
    cause: &str,
) -> io::Result<bool> {
    let (project, placement) = place_of(session);
    // The records are asked, since a crash can come between a revocation and the session's end.
    let grant = session.grant.map(|id| records.grant(id)).transpose()?.flatten();
    let is_revoked = grant.is_none_or(|grant| grant.revoked_at.is_some());
    let parent = point.parent.map(|id| records.revision(project, placement, id)).transpose()?;
    let is_unchanged = parent.flatten().is_some_and(|it| it.saved.state == point.saved.state);
    let is_deleted = records.recovery_point(project, placement)?.is_none();
    Ok(!(cause == Setback::cancelled().failure.cause || is_revoked || is_unchanged || is_deleted))
}

fn place_of(session: &Bindings) -> (&Label, &Label) {
    session.project.as_ref().zip(session.placement.as_ref()).expect("a session has a placement")
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData)
}
