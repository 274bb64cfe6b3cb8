//! Does the slow part of storing files and states before the transaction that accepts them.

use stillmade_domain::quota::QuotaRule;
use stillmade_protocol::{
    Label,
    worker::{Error, Project, Saved},
};
use stillmade_store::{Hold, Records, StateParts, Store};

use super::lookup::expect_project;

/// Pins a state, and writes so many of its new parts that one short transaction can add the rest.
/// That transaction checks the quota again, for what it adds itself.
pub fn prepare_state(
    store: &Store,
    project: &Label,
    saved: &Saved,
    rule: QuotaRule,
) -> Result<StateParts, Error> {
    let state = store.pin_state(project, saved, rule != QuotaRule::RecoveryPoint)?;
    let early_parts = store.read(|records| -> Result<_, Error> {
        let early_parts = records.parts().to_write_early(&state)?;
        if rule == QuotaRule::RecoveryPoint || !early_parts.is_empty() {
            check_quota(records, project, rule, &records.parts().uncharged_holds(&state)?, 0)?;
        }
        Ok(early_parts)
    })?;
    for part in early_parts {
        store.write(|records| -> Result<_, Error> {
            check_quota(records, project, rule, &part.holds, 0)?;
            Ok(records.parts().write(&state, part)?)
        })?;
    }
    Ok(state)
}

/// An error is ignored, because the deletion has been committed, and the collector does the rest.
pub fn release_deleted_states(store: &Store, project: &Label) {
    let _ = store.release_unused_parts(Some(project));
}

/// Checks that the project may store these holds, and output values of this size, as well.
pub fn check_quota(
    records: &Records,
    name: &Label,
    rule: QuotaRule,
    holds: &[Hold],
    value_bytes: u64,
) -> Result<Project, Error> {
    let project = expect_project(records, name)?;
    rule.check(&project, records.holds().new_bytes(name, holds)? + value_bytes).map(|()| project)
}
