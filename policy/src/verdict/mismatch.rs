//! The error of every check on a sandbox.

/// How a sandbox differs from its profile.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub(super) String);

pub(super) fn expect(what: &str, found: &str, wanted: &str) -> Result<(), Mismatch> {
    if found == wanted {
        return Ok(());
    }
    Err(Mismatch(format!("{what} is {found:?}, not {wanted:?}")))
}
