//! An authoring grant lets one account spend up to a sum on the model, until the grant expires.

use jiff::Timestamp;
use stillmade_protocol::{
    GrantId, journal,
    worker::{AuthoringGrant, CreateAuthoringGrant, Dollars, Error},
};
use stillmade_store::Records;
use tracing::info;

use crate::cause::AuthoringCause::*;

/// No amount may exceed a million dollars, so that sums cannot overflow.
pub(super) const MAX_MICROS: u64 = 1_000_000_000_000;

pub fn create_grant(
    records: &Records,
    request: CreateAuthoringGrant,
) -> Result<AuthoringGrant, Error> {
    let CreateAuthoringGrant { account, max_spend_micros, expires_at } = request;
    if expires_at <= Timestamp::now() {
        let reason = format!("it has passed; the time is {}", Timestamp::now());
        return Err(Error::invalid("expiresAt", reason));
    }
    check_amount("maxSpendMicros", max_spend_micros)?;
    let account = account.as_str().trim().to_lowercase();
    let account = account.parse().map_err(|it| Error::invalid("account", it))?;
    let grant = GrantId::random();
    let grant = AuthoringGrant { grant, account, max_spend_micros, expires_at, revoked_at: None };
    records.grants().put_authoring(&grant)?;
    Ok(grant)
}

pub fn revoke_grant(records: &Records, id: GrantId) -> Result<AuthoringGrant, Error> {
    let grant = records.grants().get_authoring(id)?;
    let mut grant = grant.ok_or_else(|| Error::not_found("authoring grant", id))?;
    grant.revoked_at.get_or_insert_with(Timestamp::now);
    records.grants().put_authoring(&grant)?;
    Ok(grant)
}

/// Returns the grant if it exists, and is neither revoked nor expired.
pub fn valid_grant(records: &Records, id: Option<GrantId>) -> Result<AuthoringGrant, Error> {
    let grant = id.map(|id| records.grants().get_authoring(id)).transpose()?.flatten();
    let needed = "asking the model needs an authoring grant, with an account and a maximum spend";
    let grant = grant.ok_or_else(|| GrantMissing.refuse(needed))?;
    if let Some(time) = grant.revoked_at {
        return Err(GrantRevoked.refuse(format!("the authoring grant was revoked at {time}")));
    }
    let time = grant.expires_at;
    if time <= Timestamp::now() || records.grants().is_marked_expired(grant.grant)? {
        return Err(GrantExpired.refuse(format!("the authoring grant expired at {time}")));
    }
    Ok(grant)
}

pub fn log_grant(grant: &AuthoringGrant) {
    let event = if grant.revoked_at.is_some() { "revoked" } else { "created" };
    info!(
        message_id = journal::AUTHORING_GRANT_CHANGED,
        stillmade_event = event,
        stillmade_grant = %grant.grant,
        stillmade_account = %grant.account,
        stillmade_limit_micros = grant.max_spend_micros,
        stillmade_expires_at = %grant.expires_at,
        "An authoring grant of {} was {event}",
        Dollars(grant.max_spend_micros),
    );
}

pub(super) fn check_amount(field: &str, micros: u64) -> Result<u64, Error> {
    match micros {
        ..=MAX_MICROS => Ok(micros),
        _ => Err(Error::invalid(field, format!("it is at most {}", Dollars(MAX_MICROS)))),
    }
}
