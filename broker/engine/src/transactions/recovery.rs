//! Turns a session's recovery point into a revision, if the session ends without a save.

use std::io::{self, ErrorKind};

use stillmade_policy::Limits;
use stillmade_protocol::{
    Label, journal,
    worker::{Conclusion, Failure, Origin},
};
use stillmade_receipt::{Bindings, Recovered};
use stillmade_store::{ChainPosition, NewRevision, Records, RecoveryPoint, StateParts, Store};
use tracing::error;

use super::{results::conclusion_of, signer::Signer};

pub enum Recovery {
    NothingToKeep,
    Damaged,
    Ready(Box<RecoveryPoint>, StateParts),
}

impl Recovery {
    /// Finds the recovery point of a job that is ending, and does the slow part of keeping it. No
    /// quota applies, because the recovery point itself was allowed.
    pub fn prepare(store: &Store, job: &Bindings, is_cancelled: bool) -> io::Result<Self> {
        if is_cancelled || job.placement.is_none() {
            return Ok(Self::NothingToKeep);
        }
        let Some(point) = store.read(|records| point_worth_keeping(records, job))? else {
            return Ok(Self::NothingToKeep);
        };
        let state = match store.pin_state(placement_of(job).0, &point.saved, true) {
            // Treating lost bytes as an error would keep the job from ever ending.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {
                error!(
                    message_id = journal::WORKER_FAULT,
                    "A recovery point has lost stored bytes"
                );
                return Ok(Self::Damaged);
            }
            state => state?,
        };
        for part in store.read(|records| records.parts().to_write_early(&state))? {
            store.write(|records| records.parts().write(&state, part))?;
        }
        Ok(Self::Ready(point.into(), state))
    }

    /// Deletes the recovery point, and tells `failure` what became of it. A recovered revision has a
    /// receipt of its own, as a save would, and this returns that receipt's position.
    pub fn commit(
        self,
        records: &Records,
        signer: &Signer,
        job: &Bindings,
        limits: Option<Limits>,
        failure: &mut Failure,
    ) -> io::Result<Option<ChainPosition>> {
        let is_still_wanted =
            matches!(self, Self::Ready(..)) && point_worth_keeping(records, job)?.is_some();
        records.recovery_points().delete(job.execution)?;
        let (point, state) = match self {
            Self::Ready(point, state) if is_still_wanted => (point, state),
            Self::Damaged => {
                failure.message += "; its recovery point is damaged, and could not be kept";
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let (RecoveryPoint { actor, parent, taken_at, saved, .. }, (project, placement)) =
            (*point, placement_of(job));
        let before =
            parent.map_or(Ok(None), |id| records.revisions().get(project, placement, id))?;
        let checkpoint = Bindings {
            actor: actor.or(job.actor.clone()),
            recovered: Some(Recovered { taken_at, cause: failure.cause.clone() }),
            ..job.for_checkpoint(parent, before.map(|it| it.saved.state))
        };
        records.jobs().add(&checkpoint, None, None)?;
        // If the host has chosen another revision meanwhile, the host's revision stays current.
        let new = NewRevision {
            parent,
            saved,
            origin: Origin::Recovery,
            execution: Some(checkpoint.execution),
        };
        let revision = records.revisions().add(placement, new, &state)?;
        let conclusion = Conclusion { revision: Some(revision.clone()), ..conclusion_of(None) };
        let (_, position) = signer.conclude(records, &checkpoint, limits, &conclusion)?;
        failure.message +=
            &format!("; the work up to {taken_at:.0} is recovered as revision {}", revision.number);
        failure.recovered = Some(revision.into());
        Ok(Some(position))
    }
}

/// Work is given up if its grant has been revoked, or if a revision has that work already.
fn point_worth_keeping(records: &Records, session: &Bindings) -> io::Result<Option<RecoveryPoint>> {
    let (project, placement) = placement_of(session);
    let point = records.recovery_points().get(project, placement)?;
    let Some(point) = point.filter(|it| it.session == session.execution) else { return Ok(None) };
    // The records are asked, since a crash can come between a revocation and the session's end.
    let grant = session.grant.map_or(Ok(None), |id| records.grants().get(id))?;
    let is_revoked = grant.is_none_or(|grant| grant.revoked_at.is_some());
    let parent =
        point.parent.map_or(Ok(None), |id| records.revisions().get(project, placement, id))?;
    let is_unchanged = parent.is_some_and(|it| it.saved.state == point.saved.state);
    Ok((!is_revoked && !is_unchanged).then_some(point))
}

fn placement_of(job: &Bindings) -> (&Label, &Label) {
    job.project.as_ref().zip(job.placement.as_ref()).expect("a job with a placement has a project")
}
