//! Records a job once, and binds it to each of its runs once.

use jiff::Timestamp;
use stillmade_domain::{JobClaim, JobError, Preconditions, quota::check_traffic};
use stillmade_protocol::{
    Digest, ExecutionId, RequestId, RunId, journal,
    worker::{Error, Event, EventKind, Traffic},
};
use stillmade_receipt::Bindings;
use stillmade_store::{Records, Setting, Store};
use tracing::info;

use super::{lookup::expect_project, preconditions::check_claimed, results, runtimes};
pub use crate::submission::NewJob;

pub enum Recorded {
    New {
        project_slots: Option<u32>,
        grant_expires_at: Option<Timestamp>,
    },
    /// Another connection brought the same request first.
    Repeat(ExecutionId),
}

pub fn record(store: &Store, job: NewJob, claim: &JobClaim) -> Result<Recorded, Error> {
    let NewJob { bindings, submission, preconditions, needs, setup } = job;
    // These errors wait for the transaction, because a repeated request is answered despite them.
    let (room, inputs) = (store.content.check_room(0), store.pin(needs));
    store.write(|records| {
        if let Some(first) = find_repeat(records, bindings.request_id.as_ref(), bindings.request)? {
            return Ok(Recorded::Repeat(first));
        }
        if bindings.request_id.is_some() && store.is_merging() {
            // The backup may have this request ID, and its job must not run again.
            return Err(Error::Busy { reason: "the worker is restoring a backup".into() });
        }
        room?;
        let project =
            bindings.project.as_ref().map(|it| expect_project(records, it)).transpose()?;
        enter_placement(records, &bindings, submission.uses_applied)?;
        records.jobs().add(&bindings, preconditions.as_ref(), Some(&submission.parameters))?;
        check_claimed(records, claim)?;
        records.holds().add(bindings.execution, None, &inputs?)?;
        records.jobs().add_setup(bindings.execution, &setup)?;
        let grant = bindings.grant.map_or(Ok(None), |id| records.grants().get(id))?;
        Ok(Recorded::New {
            project_slots: project.map(|it| it.slots),
            grant_expires_at: grant.map(|it| it.expires_at),
        })
    })
}

/// Returns the job that has this request ID. Fails if that job's request had another digest, or if
/// its result may no longer be used.
pub fn find_repeat(
    records: &Records,
    id: Option<&RequestId>,
    digest: Digest,
) -> Result<Option<ExecutionId>, Error> {
    let Some((execution, first_digest)) =
        id.map_or(Ok(None), |id| records.jobs().by_request(id))?
    else {
        return Ok(None);
    };
    if first_digest != digest {
        return Err(Error::RequestConflict { execution });
    }
    if records.receipts().digest_of_job(execution)?.is_some() {
        results::retained(records, execution)?;
    }
    Ok(Some(execution))
}

/// This is committed before the run is released, so that a crash can never lead to a second run.
pub fn dispatch(
    store: &Store,
    claim: &JobClaim,
    previous: Option<RunId>,
    run: RunId,
    runtime: Digest,
) -> Result<(), Error> {
    let execution = claim.execution;
    store.write(|records| {
        // A later run, such as a decoder's, may use another runtime than the job's own.
        runtimes::expect_usable(records, runtime)?;
        let preconditions = check_claimed(records, claim)?;
        records.jobs().dispatch(execution, previous, run)?;
        if let Some(Preconditions { project, placement: Some(placement), approval, .. }) =
            preconditions
            && previous.is_none()
            && records.jobs().bindings(execution)?.is_some_and(|it| it.export_of.is_none())
        {
            let event = Event {
                execution: Some(execution),
                actor: approval.map(|(actor, _)| actor),
                ..Event::new(EventKind::LeaseTaken, Some(&placement))
            };
            records.events().add(&project, event)?;
        }
        Ok(())
    })
}

/// Reserves the `most` traffic that a fetch's next run can cause, on top of what its earlier runs
/// have `used`. Only an accepted fetch gives the rest of its reservation back.
pub fn reserve_traffic(
    store: &Store,
    job: &Bindings,
    used: Traffic,
    most: Traffic,
    allowance: Traffic,
) -> Result<(), JobError> {
    let (project, Traffic { requests, bytes }) = (job.project.as_ref(), most);
    store.write(|records| -> Result<_, JobError> {
        records.traffic().set_used(job.execution, used, false)?;
        check_traffic(records.traffic().totals(project)?, most, allowance)?;
        Ok(records.traffic().reserve(job.execution, project, most)?)
    })?;
    info!(
        message_id = journal::TRAFFIC_RESERVED,
        stillmade_requests = requests,
        stillmade_bytes = bytes,
        "Reserved {requests} requests and {bytes} bytes",
    );
    Ok(())
}

/// Creates the job's placement if it is new. If the job took its package and inputs from the
/// placement, as `uses_applied` says, they must still be the placement's.
fn enter_placement(records: &Records, job: &Bindings, uses_applied: bool) -> Result<(), Error> {
    let Bindings {
        project: Some(project), placement: Some(name), operation: Some(operation), ..
    } = job
    else {
        return Ok(());
    };
    let placements = records.placements();
    let setting = placements.setting(project, name)?;
    let is_current = setting == Some(Setting { package: job.package, open: true })
        && placements.inputs_digest(project, name, operation)?.is_none_or(|it| it == job.inputs);
    if uses_applied && !is_current {
        let reason = "the placement's package or inputs have changed; ask for its terms again";
        return Err(Error::PlacementChanged { reason: reason.into() });
    }
    if setting.is_none() {
        placements.put_setting(project, name, Setting::default())?;
    }
    Ok(())
}
