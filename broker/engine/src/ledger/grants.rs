//! The host's approvals.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    ExecutionId, GrantId,
    worker::{CreateGrant, Error, Event, EventKind, Grant, Permission},
};
use stillmade_store::Records;
use tracing::info_span;

use super::{Ledger, expect_project, expect_reviewable};
use crate::standing::Warrant;

impl Ledger {
    pub fn create_grant(&self, request: CreateGrant) -> Result<Grant, Error> {
        let CreateGrant { project, actor, terms, expires_at, development } = request;
        if terms.permissions.contains(&Permission::Development) && development != Some(true) {
            if let Some(package) = terms.package {
                self.store.read(|records| expect_reviewable(records, package))?;
            }
            return Err(Error::needs_development(
                "these terms are for a package that is not admitted",
            ));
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
        let grant =
            Grant { grant: GrantId::random(), project, actor, terms, expires_at, revoked_at: None };
        self.write(|records| {
            expect_project(records, &grant.project)?;
            record(records, &grant, EventKind::GrantCreated)?;
            for digest in grant.terms.package.into_iter().chain(grant.terms.source) {
                if records.is_stored(digest)? {
                    records.hold(grant.grant, None, [digest])?;
                }
            }
            Ok(grant)
        })
    }

    pub fn grant(&self, id: GrantId) -> Result<Grant, Error> {
        self.store.read(|records| expect_grant(records, id))
    }

    /// Also returns its jobs that have not ended. None of them can be accepted any more.
    pub fn revoke_grant(&self, id: GrantId) -> Result<(Grant, Vec<ExecutionId>), Error> {
        self.write(|records| {
            let grant = revoke(records, expect_grant(records, id)?)?;
            let mut jobs = records.warrants::<Warrant>(&grant.project)?;
            jobs.retain(|(_, job)| job.approval.as_ref().is_some_and(|(_, used)| *used == id));
            Ok((grant, jobs.into_iter().map(|(execution, _)| execution).collect()))
        })
    }
}

pub(super) fn revoke(records: &Records, mut grant: Grant) -> io::Result<Grant> {
    if grant.revoked_at.is_none() {
        grant.revoked_at = Some(Timestamp::now());
        record(records, &grant, EventKind::GrantRevoked)?;
        records.release(grant.grant)?;
    }
    Ok(grant)
}

fn expect_grant(records: &Records, id: GrantId) -> Result<Grant, Error> {
    records.grant(id)?.ok_or_else(|| Error::not_found("grant", id))
}

fn record(records: &Records, grant: &Grant, kind: EventKind) -> io::Result<()> {
    records.put_grant(grant)?;
    let (actor, id) = (Some(grant.actor.clone()), Some(grant.grant));
    records.add_event(&grant.project, Event { actor, grant: id, ..Event::new(kind, None) })
}
