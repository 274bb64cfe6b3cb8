//! Projects, with their quotas, assets and events.

use stillmade_protocol::{
    AssetId, Label, journal,
    worker::{Asset, Error, Event, EventKind, EventPage, Placement, Project, PutProject},
};
use stillmade_store::{Hold, Records};
use tracing::info;

use super::{Ledger, grants, void};

const DEFAULT_QUOTA_BYTES: u64 = 16 << 30;
const DEFAULT_SLOTS: u32 = 4;

impl Ledger {
    pub fn put_project(&self, request: PutProject) -> Result<Project, Error> {
        let PutProject { project: name, owner, storage_quota_bytes, slots } = request;
        if slots == Some(0) {
            return Err(Error::invalid("slots", "a project needs at least 1"));
        }
        let project = self.write(|records| {
            let (old_quota, old_slots) =
                records.project(&name)?.map_or((DEFAULT_QUOTA_BYTES, DEFAULT_SLOTS), |it| {
                    (it.storage_quota_bytes, it.slots)
                });
            let quota = storage_quota_bytes.unwrap_or(old_quota);
            records.put_project(&name, &owner, quota, slots.unwrap_or(old_slots))?;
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

    pub fn project(&self, name: &Label) -> Result<Project, Error> {
        self.store.read(|records| expect_project(records, name))
    }

    pub fn projects(&self, after: Option<&Label>) -> Result<Vec<Project>, Error> {
        self.store.read(|records| {
            records.project_names(after)?.iter().map(|name| expect_project(records, name)).collect()
        })
    }

    pub fn delete_project(&self, name: &Label) -> Result<(), Error> {
        self.write(|records| -> Result<(), Error> {
            expect_project(records, name)?;
            void(records, name, "the project was deleted", |_| true)?;
            for grant in records.unrevoked_grants(name)? {
                grants::revoke(records, grant)?;
            }
            Ok(records.delete_project(name)?)
        })?;
        self.wake_followers(name);
        info!(message_id = journal::PROJECT_DELETED, stillmade_project = %name, "Deleted project {:?}", name.as_str());
        Ok(())
    }

    pub fn asset(&self, project: &Label, id: AssetId) -> Result<Asset, Error> {
        self.store.read(|records| expect_asset(records, project, id))
    }

    pub fn assets(&self, project: &Label, after: Option<AssetId>) -> Result<Vec<Asset>, Error> {
        self.store.read(|records| {
            expect_project(records, project)?;
            Ok(records.assets(project, after)?)
        })
    }

    pub fn delete_asset(&self, project: &Label, id: AssetId) -> Result<(), Error> {
        self.write(|records| {
            records.expire_result(expect_asset(records, project, id)?.execution)?;
            records.delete_asset(id)?;
            void(records, project, "an asset that it reads was deleted", |job| {
                job.assets.contains(&id)
            })?;
            let event = Event { asset: Some(id), ..Event::new(EventKind::AssetDeleted, None) };
            Ok(records.add_event(project, event)?)
        })
    }

    pub fn events(&self, project: &Label, after: Option<u64>) -> Result<EventPage, Error> {
        self.store.read(|records| {
            let oldest = records
                .oldest_cursor(project)?
                .ok_or_else(|| Error::not_found("project", project))?;
            let after = after.unwrap_or(oldest);
            // Any other belongs to a project or a store that this one has replaced.
            if after != oldest && !records.has_event(project, after)? {
                return Err(Error::CursorExpired { oldest });
            }
            let events = records.events(project, after)?;
            Ok(EventPage { cursor: events.last().map_or(after, |it| it.cursor), events })
        })
    }
}

pub fn expect_project(records: &Records, name: &Label) -> Result<Project, Error> {
    records.project(name)?.ok_or_else(|| Error::not_found("project", name))
}

pub fn expect_placement(
    records: &Records,
    project: &Label,
    name: &Label,
) -> Result<Placement, Error> {
    expect_project(records, project)?;
    records.placement(project, name)?.ok_or_else(|| Error::not_found("placement", name))
}

/// A project over its quota can still do whatever adds nothing.
pub(super) fn check_quota(
    records: &Records,
    name: &Label,
    files: impl Iterator<Item = Hold>,
    value_bytes: u64,
) -> Result<Project, Error> {
    let (project, added) =
        (expect_project(records, name)?, records.new_bytes(name, files)? + value_bytes);
    if added > 0 {
        let (limit, needed) = (project.storage_quota_bytes, project.stored_bytes + added);
        if needed > limit {
            return Err(Error::QuotaExceeded { limit, needed });
        }
    }
    Ok(project)
}

fn expect_asset(records: &Records, project: &Label, id: AssetId) -> Result<Asset, Error> {
    records.asset(Some(project), id)?.ok_or_else(|| Error::not_found("asset", id))
}
