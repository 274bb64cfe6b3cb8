//! Projects, with their assets and their events.

use stillmade_protocol::{
    AssetId, Label, journal,
    worker::{Asset, Error, Event, EventKind, EventPage, PAGE, Project, PutProject},
};
use stillmade_store::{Records, Store};
use tracing::info;

use super::{
    grants,
    lookup::{expect_asset, expect_project},
    preconditions::void,
    storage::release_deleted_states,
};

const DEFAULT_QUOTA_BYTES: u64 = 16 << 30;
const DEFAULT_SLOTS: u32 = 4;

pub fn put(store: &Store, request: PutProject) -> Result<Project, Error> {
    let PutProject { project: name, owner, storage_quota_bytes, slots } = request;
    if slots == Some(0) {
        return Err(Error::invalid("slots", "a project needs at least 1"));
    }
    let project = store.write(|records| {
        let old = records.projects().get(&name)?;
        let (old_quota, old_slots) = old.map(|it| (it.storage_quota_bytes, it.slots)).unzip();
        let quota = storage_quota_bytes.or(old_quota).unwrap_or(DEFAULT_QUOTA_BYTES);
        records.projects().put(
            &name,
            &owner,
            quota,
            slots.or(old_slots).unwrap_or(DEFAULT_SLOTS),
        )?;
        expect_project(records, &name)
    })?;
    info!(
        message_id = journal::PROJECT_CHANGED,
        stillmade_project = %name,
        stillmade_owner = %owner,
        "Project {:?} has {} slots and {} bytes",
        name.as_str(),
        project.slots,
        project.storage_quota_bytes,
    );
    Ok(project)
}

pub fn list(records: &Records, after: Option<&Label>) -> Result<Vec<Project>, Error> {
    records.projects().names(after)?.iter().map(|name| expect_project(records, name)).collect()
}

/// The project's jobs and grants end before any of its content goes. Each batch ends them again,
/// since the host may have used the project since the last batch.
pub fn delete(store: &Store, name: &Label) -> Result<(), Error> {
    store.write_in_batches(|records| -> Result<_, Error> {
        expect_project(records, name)?;
        void(records, name, "the project was deleted", |_| true)?;
        let unrevoked = records.grants().unrevoked(name)?;
        let is_last_page = unrevoked.len() < PAGE;
        unrevoked.into_iter().try_for_each(|it| grants::mark_revoked(records, it).map(drop))?;
        Ok(is_last_page && records.projects().delete_batch(name)?)
    })?;
    store.subscribers.wake(name);
    info!(message_id = journal::PROJECT_DELETED, stillmade_project = %name, "Deleted project {:?}", name.as_str());
    release_deleted_states(store, name);
    Ok(())
}

pub fn assets(
    records: &Records,
    project: &Label,
    after: Option<AssetId>,
) -> Result<Vec<Asset>, Error> {
    expect_project(records, project)?;
    Ok(records.assets().list(project, after)?)
}

/// The result that made the asset goes too, because that result holds the same bytes.
pub fn delete_asset(store: &Store, project: &Label, id: AssetId) -> Result<(), Error> {
    store.write(|records| {
        records.results().delete(expect_asset(records, project, id)?.execution)?;
        records.assets().delete(id)?;
        void(records, project, "an asset that it reads was deleted", |job| {
            job.input_assets.contains(&id)
        })?;
        let event = Event { asset: Some(id), ..Event::new(EventKind::AssetDeleted, None) };
        Ok(records.events().add(project, event)?)
    })
}

pub fn events(records: &Records, project: &Label, after: Option<u64>) -> Result<EventPage, Error> {
    let oldest = records.events().oldest_cursor(project)?;
    let oldest = oldest.ok_or_else(|| Error::not_found("project", project))?;
    let after = after.unwrap_or(oldest);
    // An unknown cursor has expired, or came from a project or a store that has been replaced.
    if after != oldest && !records.events().contains(project, after)? {
        return Err(Error::CursorExpired { oldest });
    }
    let events = records.events().list(project, after)?;
    Ok(EventPage { cursor: events.last().map_or(after, |it| it.cursor), events })
}
