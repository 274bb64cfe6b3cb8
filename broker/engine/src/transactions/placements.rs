//! Opens, sets up, copies, closes and deletes placements.

use std::io;

use stillmade_domain::quota::QuotaRule;
use stillmade_protocol::{
    Digest, Label,
    worker::{CopyPlacement, Error, Event, EventKind, Origin, Placement},
};
use stillmade_store::{AppliedInputs, NewRevision, Records, Setting, Store};

use super::{
    lookup::{expect_placement, expect_project, expect_revision},
    preconditions::void,
    storage::{check_quota, prepare_state, release_deleted_states},
};

pub fn open(
    store: &Store,
    project: &Label,
    name: &Label,
    package: Digest,
) -> Result<Placement, Error> {
    let _package = store.pin([package])?;
    store.write(|records| {
        expect_project(records, project)?;
        void(records, project, "another package was opened in the placement", |job| {
            job.placement.as_ref() == Some(name) && job.terms.package != Some(package)
        })?;
        set(records, project, name, Setting { package: Some(package), open: true })?;
        expect_placement(records, project, name)
    })
}

/// `package` is the package whose ports the inputs were checked against.
pub fn apply_inputs(
    store: &Store,
    project: &Label,
    name: &Label,
    package: Digest,
    applied: &AppliedInputs,
) -> Result<(), Error> {
    store.write(|records| {
        let placements = records.placements();
        if placements.setting(project, name)?
            != Some(Setting { package: Some(package), open: true })
        {
            let reason = "another package was opened in the placement; apply the inputs again";
            return Err(Error::PlacementChanged { reason: reason.into() });
        }
        void(records, project, "other inputs were applied to the operation", |job| {
            job.placement.as_ref() == Some(name)
                && job.operation.as_ref() == Some(&applied.operation)
                && job.terms.inputs != applied.digest
        })?;
        if placements.inputs_digest(project, name, &applied.operation)? != Some(applied.digest) {
            placements.apply_inputs(project, name, applied, None)?;
            let detail = Some(applied.operation.to_string());
            let event = Event { detail, ..Event::new(EventKind::InputsApplied, Some(name)) };
            records.events().add(project, event)?;
        }
        Ok(())
    })
}

pub fn dispose(store: &Store, project: &Label, name: &Label) -> Result<(), Error> {
    store.write(|records| close(records, project, name, "the placement was disposed"))
}

/// Each batch closes the placement again, since the host may have used it since the last batch.
pub fn delete(store: &Store, project: &Label, name: &Label) -> Result<(), Error> {
    store.write_in_batches(|records| -> Result<_, Error> {
        close(records, project, name, "the placement was deleted")?;
        let is_gone = records.placements().delete_batch(project, name)?;
        if is_gone {
            records.events().add(project, Event::new(EventKind::PlacementDeleted, Some(name)))?;
        }
        Ok(is_gone)
    })?;
    release_deleted_states(store, project);
    Ok(())
}

pub fn copy(store: &Store, request: CopyPlacement) -> Result<Placement, Error> {
    let CopyPlacement { project, placement, revision, to_project, to_placement: name } = &request;
    let to_project = to_project.as_ref().unwrap_or(project);
    let expect_free_name = |records: &Records| {
        expect_project(records, to_project)?;
        match records.placements().setting(to_project, name)? {
            Some(_) => Err(Error::invalid("toPlacement", "there is such a placement already")),
            None => Ok(()),
        }
    };
    let (package, saved) = store.read(|records| -> Result<_, Error> {
        let original = expect_placement(records, project, placement)?;
        let chosen =
            revision.map(|id| expect_revision(records, project, placement, id)).transpose()?;
        expect_free_name(records)?;
        let package = chosen.as_ref().map(|it| it.saved.package).or(original.package);
        Ok((package, chosen.or(original.revision).map(|it| it.saved)))
    })?;
    let _package = store.pin(package)?;
    store.with_published(Some(to_project), Vec::new(), || {
        let prepare = |saved| prepare_state(store, to_project, saved, QuotaRule::Strict);
        let state = saved.as_ref().map(prepare).transpose()?;
        store.write(|records| {
            expect_free_name(records)?;
            records.placements().put_setting(to_project, name, Setting { package, open: false })?;
            if let Some((saved, state)) = saved.zip(state) {
                let holds = records.parts().uncharged_holds(&state)?;
                check_quota(records, to_project, QuotaRule::Strict, &holds, 0)?;
                let new =
                    NewRevision { parent: None, saved, origin: Origin::Copy, execution: None };
                records.revisions().add(name, new, &state)?;
            }
            expect_placement(records, to_project, name)
        })
    })
}

pub fn list(
    records: &Records,
    project: &Label,
    after: Option<&Label>,
) -> Result<Vec<Placement>, Error> {
    expect_project(records, project)?;
    Ok(records.placements().list(project, after)?)
}

/// The events call the time for which one package is open in a placement a session, whether or not
/// the package has an interface.
pub(super) fn set(
    records: &Records,
    project: &Label,
    name: &Label,
    new: Setting,
) -> io::Result<()> {
    let old = records.placements().setting(project, name)?;
    if old == Some(new) {
        return Ok(());
    }
    records.placements().put_setting(project, name, new)?;
    if old.is_some_and(|it| it.open) {
        records.events().add(project, Event::new(EventKind::SessionEnded, Some(name)))?;
    }
    if new.open {
        records.events().add(project, Event::new(EventKind::SessionOpened, Some(name)))?;
    }
    Ok(())
}

fn close(records: &Records, project: &Label, name: &Label, reason: &str) -> Result<(), Error> {
    let package = expect_placement(records, project, name)?.package;
    void(records, project, reason, |job| job.placement.as_ref() == Some(name))?;
    Ok(set(records, project, name, Setting { package, open: false })?)
}
