//! Opening, setting up, copying, closing and deleting a placement.

use std::io;

use stillmade_protocol::{
    Digest, Label,
    worker::{CopyPlacement, Error, Event, EventKind, Origin, Placement},
};
use stillmade_store::{Applied, Hold, Records, Setting};

use super::{
    Ledger, expect_placement, expect_project, projects::check_quota, revisions::expect_revision,
    void,
};

impl Ledger {
    pub fn open(&self, project: &Label, name: &Label, package: Digest) -> Result<Placement, Error> {
        self.write(|records| {
            expect_project(records, project)?;
            void(records, project, "another package was opened in the placement", |job| {
                job.placement.as_ref() == Some(name) && job.terms.package != Some(package)
            })?;
            set(records, project, name, Setting { package: Some(package), open: true })?;
            expect_placement(records, project, name)
        })
    }

    /// `package` is the one whose ports the inputs were checked against.
    pub fn apply(
        &self,
        project: &Label,
        name: &Label,
        package: Digest,
        applied: &Applied,
    ) -> Result<(), Error> {
        self.write(|records| {
            if records.setting(project, name)?
                != Some(Setting { package: Some(package), open: true })
            {
                return Err(Error::PlacementChanged {
                    reason: "another package was opened in the placement; apply the inputs again"
                        .into(),
                });
            }
            void(records, project, "other inputs were applied to the operation", |job| {
                job.placement.as_ref() == Some(name)
                    && job.operation.as_ref() == Some(&applied.operation)
                    && job.terms.inputs != applied.digest
            })?;
            if records.applied_digest(project, name, &applied.operation)? != Some(applied.digest) {
                records.apply(project, name, applied, None)?;
                let detail = Some(applied.operation.to_string());
                let event = Event { detail, ..Event::new(EventKind::InputsApplied, Some(name)) };
                records.add_event(project, event)?;
            }
            Ok(())
        })
    }

    pub fn dispose(&self, project: &Label, name: &Label) -> Result<(), Error> {
        self.write(|records| close(records, project, name, "the placement was disposed"))
    }

    pub fn delete_placement(&self, project: &Label, name: &Label) -> Result<(), Error> {
        self.write(|records| {
            close(records, project, name, "the placement was deleted")?;
            records.delete_placement(project, name)?;
            Ok(records.add_event(project, Event::new(EventKind::PlacementDeleted, Some(name)))?)
        })
    }

    pub fn copy_placement(&self, request: CopyPlacement) -> Result<Placement, Error> {
        let CopyPlacement { project, placement, revision, to_project, to_placement: name } =
            &request;
        let to_project = to_project.as_ref().unwrap_or(project);
        self.write(|records| {
            let original = expect_placement(records, project, placement)?;
            let chosen = revision.map(|id| expect_revision(records, project, placement, id));
            let chosen = chosen.transpose()?;
            expect_project(records, to_project)?;
            if records.setting(to_project, name)?.is_some() {
                return Err(Error::invalid("toPlacement", "there is such a placement already"));
            }
            let package = chosen.as_ref().map(|it| it.saved.package).or(original.package);
            records.put_setting(to_project, name, Setting { package, open: false })?;
            if let Some(saved) = chosen.or(original.revision).map(|it| it.saved) {
                let inventory = self.store.content.state(saved.state)?;
                check_quota(records, to_project, inventory.files().map(|it| Hold::from(&it)), 0)?;
                records.add_revision(to_project, name, saved, Origin::Copy, None)?;
            }
            expect_placement(records, to_project, name)
        })
    }

    pub fn placement(&self, project: &Label, name: &Label) -> Result<Placement, Error> {
        self.store.read(|records| expect_placement(records, project, name))
    }

    pub fn placements(
        &self,
        project: &Label,
        after: Option<&Label>,
    ) -> Result<Vec<Placement>, Error> {
        self.store.read(|records| {
            expect_project(records, project)?;
            Ok(records.placements(project, after)?)
        })
    }
}

/// A session lasts while one package is open in a placement.
pub(super) fn set(
    records: &Records,
    project: &Label,
    name: &Label,
    new: Setting,
) -> io::Result<()> {
    let old = records.setting(project, name)?;
    if old == Some(new) {
        return Ok(());
    }
    records.put_setting(project, name, new)?;
    let was_open = old.is_some_and(|it| it.open);
    for (kind, applies) in
        [(EventKind::SessionEnded, was_open), (EventKind::SessionOpened, new.open)]
    {
        if applies {
            records.add_event(project, Event::new(kind, Some(name)))?;
        }
    }
    Ok(())
}

fn close(records: &Records, project: &Label, name: &Label, reason: &str) -> Result<(), Error> {
    let package = expect_placement(records, project, name)?.package;
    void(records, project, reason, |job| job.placement.as_ref() == Some(name))?;
    Ok(set(records, project, name, Setting { package, open: false })?)
}
