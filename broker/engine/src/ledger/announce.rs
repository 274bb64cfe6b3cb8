//! Journal entries for what has been committed.

use stillmade_protocol::{
    Label, journal,
    worker::{Conclusion, Event, EventKind, Outcome},
};
use stillmade_receipt::Bindings;
use stillmade_store::Head;
use tracing::info;

pub fn event(project: &Label, event: &Event) {
    use EventKind::*;
    let message_id = match event.event {
        Revision => journal::REVISION_ACCEPTED,
        RevisionDeleted | AssetDeleted | PlacementDeleted => journal::CONTENT_DELETED,
        SessionOpened | InputsApplied | SessionEnded => journal::PLACEMENT_CHANGED,
        GrantCreated => journal::GRANT_CREATED,
        GrantRevoked => journal::GRANT_REVOKED,
        // The job's own entries tell of these.
        Outputs | JobEnded | LeaseTaken | LeaseReleased | Unknown | Resolved => return,
    };
    info!(
        message_id,
        stillmade_event = %event.event,
        stillmade_project = %project,
        stillmade_placement = event.placement.as_ref().map(display),
        stillmade_execution_id = event.execution.map(display),
        stillmade_actor = event.actor.as_ref().map(display),
        stillmade_revision = event.revision.map(display),
        stillmade_grant = event.grant.map(display),
        stillmade_asset = event.asset.map(display),
        stillmade_reason = event.detail,
        "Committed {} in project {:?}",
        event.event,
        project.as_str(),
    );
}

pub fn job_ended(Conclusion { outcome, failure, .. }: &Conclusion, head: Head) {
    let cause = failure.as_ref().map(|failure| failure.cause.as_str());
    // A failed job's message can quote its output, which stays out of the journal.
    let reason =
        failure.as_ref().filter(|_| *outcome != Outcome::Failed).map(|it| it.message.as_str());
    info!(
        message_id = journal::JOB_ENDED,
        stillmade_outcome = %outcome,
        stillmade_cause = cause,
        stillmade_reason = reason,
        stillmade_receipt_sequence = head.sequence,
        stillmade_receipt = %head.digest,
        "Job {outcome}{}, with receipt {}",
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default(),
        head.sequence,
    );
}

pub fn checkpoint_signed(head: Head) {
    info!(
        message_id = journal::CHECKPOINT_SIGNED,
        stillmade_receipt_sequence = head.sequence,
        stillmade_receipt = %head.digest,
        "Accepted a checkpoint, with receipt {}",
        head.sequence,
    );
}

pub fn package_reviewed(review: &Bindings, end: &Conclusion, head: Head) {
    let package = review.package.expect("a review has one");
    info!(
        message_id = journal::PACKAGE_REVIEWED,
        stillmade_execution_id = %review.execution,
        stillmade_package = %package,
        stillmade_runtime = %review.runtime,
        stillmade_profile = review.profile,
        stillmade_outcome = %end.outcome,
        stillmade_cause = end.failure.as_ref().map(|it| it.cause.as_str()),
        stillmade_receipt_sequence = head.sequence,
        stillmade_receipt = %head.digest,
        "Package {package} {}",
        if end.failure.is_none() { "is admitted" } else { "did not pass its review" },
    );
}
