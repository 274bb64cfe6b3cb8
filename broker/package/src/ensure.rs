//! Refuses one field of a document or a request.

use std::fmt::Display;

use stillmade_protocol::json::Error;

/// Fails unless a rule `holds`. The `reason` says what is wrong with `field` if the rule is broken.
pub fn ensure(holds: bool, field: impl Display, reason: impl Display) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::new(field, reason)) }
}
