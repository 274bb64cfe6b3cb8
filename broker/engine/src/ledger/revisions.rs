//! What the host does to a chain of revisions. Each new one is a compare-and-swap.

use stillmade_protocol::{
    Label, RevisionId,
    worker::{Error, Event, EventKind, Origin, Restore, Revision, RevisionFiles},
};
use stillmade_store::{Hold, NewBlob, Records, Setting};

use super::{Ledger, expect_placement, projects::check_quota};
use crate::NewState;

impl Ledger {
    pub fn import(
        &self,
        project: &Label,
        name: &Label,
        expected: Option<RevisionId>,
        NewState { saved, origin, files }: NewState,
        blobs: Vec<NewBlob>,
    ) -> Result<Revision, Error> {
        self.write(|records| {
            check_quota(records, project, files.iter().map(Hold::from), 0)?;
            expect_current(records, project, name, expected)?;
            if records.setting(project, name)?.is_none() {
                let setting = Setting { package: Some(saved.package), open: false };
                records.put_setting(project, name, setting)?;
            }
            self.store.content.publish(blobs)?;
            Ok(records.add_revision(project, name, saved, origin, None)?)
        })
    }

    pub fn restore(
        &self,
        Restore { project, placement, revision, to }: &Restore,
    ) -> Result<Revision, Error> {
        self.write(|records| {
            let saved = expect_revision(records, project, placement, *to)?.saved;
            expect_current(records, project, placement, Some(*revision))?;
            Ok(records.add_revision(project, placement, saved, Origin::Restore, None)?)
        })
    }

    pub fn delete_revision(
        &self,
        project: &Label,
        name: &Label,
        id: RevisionId,
    ) -> Result<(), Error> {
        self.write(|records| {
            expect_revision(records, project, name, id)?;
            if records.current_revision(project, name)?.is_some_and(|it| it.revision == id) {
                return Err(Error::invalid("revision", "it is the placement's current one"));
            }
            records.delete_revision(id)?;
            let event =
                Event { revision: Some(id), ..Event::new(EventKind::RevisionDeleted, Some(name)) };
            Ok(records.add_event(project, event)?)
        })
    }

    pub fn revision(
        &self,
        project: &Label,
        name: &Label,
        id: RevisionId,
    ) -> Result<RevisionFiles, Error> {
        let revision = self.store.read(|records| expect_revision(records, project, name, id))?;
        let files = self.store.content.state(revision.saved.state)?.files().collect();
        Ok(RevisionFiles { revision, files })
    }

    pub fn revisions(
        &self,
        project: &Label,
        name: &Label,
        before: Option<u64>,
    ) -> Result<Vec<Revision>, Error> {
        self.store.read(|records| {
            expect_placement(records, project, name)?;
            Ok(records.revisions(project, name, before)?)
        })
    }
}

pub(super) fn expect_revision(
    records: &Records,
    project: &Label,
    name: &Label,
    id: RevisionId,
) -> Result<Revision, Error> {
    expect_placement(records, project, name)?;
    records.revision(project, name, id)?.ok_or_else(|| Error::not_found("revision", id))
}

fn expect_current(
    records: &Records,
    project: &Label,
    name: &Label,
    expected: Option<RevisionId>,
) -> Result<(), Error> {
    match records.current_revision(project, name)?.map(|it| it.revision) {
        current if current == expected => Ok(()),
        current => Err(Error::StaleRevision { current }),
    }
}
