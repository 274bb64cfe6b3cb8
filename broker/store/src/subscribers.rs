//! Tells the journal and the waiting clients about each event that has been committed.

use std::collections::HashMap;

use parking_lot::Mutex;
use stillmade_protocol::{
    Label, journal,
    worker::{Event, EventKind},
};
use tokio::sync::watch;
use tracing::info;

#[derive(Default)]
pub struct Subscribers(Mutex<HashMap<Label, watch::Sender<()>>>);

impl Subscribers {
    /// The receiver changes whenever the project has a new event, or is deleted.
    pub fn subscribe(&self, project: &Label) -> watch::Receiver<()> {
        let mut projects = self.0.lock();
        projects.retain(|_, sender| !sender.is_closed());
        projects.entry(project.clone()).or_default().subscribe()
    }

    pub fn wake(&self, project: &Label) {
        self.0.lock().get(project).iter().for_each(|sender| sender.send_replace(()));
    }

    pub(crate) fn announce(&self, events: Vec<(Label, Event)>) {
        for (project, event) in events {
            log(&project, &event);
            self.wake(&project);
        }
    }
}

fn log(project: &Label, event: &Event) {
    use EventKind::*;
    let message_id = match event.event {
        Revision => journal::REVISION_ACCEPTED,
        RevisionDeleted | AssetDeleted | PlacementDeleted => journal::CONTENT_DELETED,
        SessionOpened | InputsApplied | SessionEnded => journal::PLACEMENT_CHANGED,
        GrantCreated => journal::GRANT_CREATED,
        GrantRevoked => journal::GRANT_REVOKED,
        // The job's own journal entries already report these events.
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
