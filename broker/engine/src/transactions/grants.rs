//! Grants, by which the host approves jobs on exact terms.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    ExecutionId, GrantId,
    worker::{CreateGrant, Error, Event, EventKind, Grant, Permission},
};
use stillmade_store::{Records, Store};
use tracing::info_span;

use super::{
    admissions::expect_reviewable,
    lookup::{expect_grant, expect_project},
};

pub fn create(store: &Store, request: CreateGrant) -> Result<Grant, Error> {
    let CreateGrant { project, actor, terms, expires_at, development } = request;
    if terms.permissions.contains(&Permission::Development) && development != Some(true) {
        if let Some(package) = terms.package {
            store.read(|records| expect_reviewable(records, package))?;
        }
        return Err(Error::needs_development("these terms are for a package that is not admitted"));
    }
    let now = Timestamp::now();
    if expires_at <= now {
        return Err(Error::invalid("expiresAt", format!("it has passed; the time is {now}")));
    }
    let _approved = info_span!(
        "grant",
        stillmade_package = terms.package.map(display),
        stillmade_source = terms.source.map(display),
        stillmade_runtime = %terms.runtime,
        stillmade_profile = terms.profile,
        stillmade_inputs = %terms.inputs,
        stillmade_permissions = %serde_json::json!(terms.permissions),
        stillmade_expires_at = %expires_at,
    )
    .entered();
    // A grant keeps what it names from being collected, but may also name what is not stored yet.
    let named = terms.package.into_iter().chain(terms.source);
    let stored = Vec::from_iter(named.filter_map(|digest| store.pin([digest]).ok()));
    let grant =
        Grant { grant: GrantId::random(), project, actor, terms, expires_at, revoked_at: None };
    store.write(|records| {
        expect_project(records, &grant.project)?;
        put(records, &grant, EventKind::GrantCreated)?;
        stored.iter().try_for_each(|content| records.holds().add(grant.grant, None, content))?;
        Ok(grant)
    })
}

/// Also returns the grant's unfinished jobs, none of which can be accepted any more.
pub fn revoke(store: &Store, id: GrantId) -> Result<(Grant, Vec<ExecutionId>), Error> {
    store.write(|records| {
        let grant = mark_revoked(records, expect_grant(records, id)?)?;
        let mut jobs = records.jobs().preconditions_in(&grant.project)?;
        jobs.retain(|(_, job)| job.approval.as_ref().is_some_and(|(_, used)| *used == id));
        Ok((grant, jobs.into_iter().map(|(execution, _)| execution).collect()))
    })
}

pub(super) fn mark_revoked(records: &Records, mut grant: Grant) -> io::Result<Grant> {
    if grant.revoked_at.is_none() {
        grant.revoked_at = Some(Timestamp::now());
        put(records, &grant, EventKind::GrantRevoked)?;
        records.holds().release(grant.grant)?;
    }
    Ok(grant)
}

fn put(records: &Records, grant: &Grant, kind: EventKind) -> io::Result<()> {
    records.grants().put(grant)?;
    let (actor, id) = (Some(grant.actor.clone()), Some(grant.grant));
    records.events().add(&grant.project, Event { actor, grant: id, ..Event::new(kind, None) })
}
