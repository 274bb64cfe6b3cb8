//! Resolves a runtime's name to the digest that a job is bound to.

use stillmade_domain::Cause;
use stillmade_engine::transactions::runtimes::{expect_usable, find};
use stillmade_protocol::{Digest, worker::Error};
use stillmade_store::{Records, Store};

pub const DEFAULT: &str = "base";

/// Does not check for a block. The engine does that from the job's submission until its acceptance.
pub(crate) fn resolve(records: &Records, name_or_digest: Option<&str>) -> Result<Digest, Error> {
    let found = find(records, name_or_digest.unwrap_or(DEFAULT))?;
    let missing =
        format!("the image of {0} is missing; run stillmadectl runtime repair {0}", found.name);
    found.bytes.map(|_| found.digest).ok_or(Cause::RuntimeMissing.refuse_runtime(missing))
}

/// Also refuses a blocked runtime. Use this function for the runtime of a job's later run, so that
/// the job is refused before it starts.
pub fn usable(store: &Store, name_or_digest: &str) -> Result<Digest, Error> {
    store.read(|records| {
        expect_usable(records, find(records, name_or_digest)?.digest)?;
        resolve(records, Some(name_or_digest))
    })
}
