//! What the host does to a placement's history. A new revision is added only if the current one is
//! still the one that the host expects.

use stillmade_domain::quota::QuotaRule;
use stillmade_protocol::{
    Label, RevisionId,
    worker::{Error, Event, EventKind, Origin, Restore, Revision, RevisionFiles},
};
use stillmade_store::{NewBlob, NewRevision, Records, Setting, Store};

use super::{
    lookup::{expect_placement, expect_revision},
    storage::{check_quota, prepare_state, release_deleted_states},
};
use crate::plan::NewState;

pub fn import(
    store: &Store,
    project: &Label,
    placement: &Label,
    parent: Option<RevisionId>,
    NewState { saved, origin }: NewState,
    blobs: Vec<NewBlob>,
) -> Result<Revision, Error> {
    store.with_published(Some(project), blobs, || {
        let state = prepare_state(store, project, &saved, QuotaRule::Strict)?;
        store.write(|records| {
            check_quota(
                records,
                project,
                QuotaRule::Strict,
                &records.parts().uncharged_holds(&state)?,
                0,
            )?;
            expect_current(records, project, placement, parent)?;
            if records.placements().setting(project, placement)?.is_none() {
                let setting = Setting { package: Some(saved.package), open: false };
                records.placements().put_setting(project, placement, setting)?;
            }
            let new = NewRevision { parent, saved, origin, execution: None };
            Ok(records.revisions().add(placement, new, &state)?)
        })
    })
}

pub fn restore(store: &Store, request: &Restore) -> Result<Revision, Error> {
    let Restore { project, placement, revision, to } = request;
    // Pinning finds every file, so a damaged revision never displaces a sound one.
    let saved = store.read(|records| expect_revision(records, project, placement, *to))?.saved;
    let _files = store.pin_state(project, &saved, true)?;
    store.write(|records| {
        let earlier = expect_revision(records, project, placement, *to)?;
        expect_current(records, project, placement, Some(*revision))?;
        Ok(records.revisions().repeat(project, placement, earlier, Origin::Restore)?)
    })
}

pub fn delete(
    store: &Store,
    project: &Label,
    placement: &Label,
    id: RevisionId,
) -> Result<(), Error> {
    store.write(|records| {
        expect_revision(records, project, placement, id)?;
        if records.revisions().current_id(project, placement)? == Some(id) {
            return Err(Error::invalid("revision", "it is the placement's current one"));
        }
        records.revisions().delete(id)?;
        let event =
            Event { revision: Some(id), ..Event::new(EventKind::RevisionDeleted, Some(placement)) };
        Ok(records.events().add(project, event)?)
    })?;
    release_deleted_states(store, project);
    Ok(())
}

pub fn files(
    store: &Store,
    project: &Label,
    placement: &Label,
    id: RevisionId,
) -> Result<RevisionFiles, Error> {
    let revision = store.read(|records| expect_revision(records, project, placement, id))?;
    let files = store.content.state(revision.saved.state)?.files().collect();
    Ok(RevisionFiles { revision, files })
}

pub fn list(
    records: &Records,
    project: &Label,
    placement: &Label,
    before: Option<u64>,
) -> Result<Vec<Revision>, Error> {
    expect_placement(records, project, placement)?;
    Ok(records.revisions().list(project, placement, before)?)
}

fn expect_current(
    records: &Records,
    project: &Label,
    placement: &Label,
    expected: Option<RevisionId>,
) -> Result<(), Error> {
    match records.revisions().current_id(project, placement)? {
        current if current == expected => Ok(()),
        current => Err(Error::StaleRevision { current }),
    }
}
