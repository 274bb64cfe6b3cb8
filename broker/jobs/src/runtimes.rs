//! Binds a job to a runtime's digest, and plans the job that probes a new one.

use stillmade_engine::{
    JobPlan,
    ledger::{expect_usable, find_runtime},
};
use stillmade_policy::ISOLATION_PROBE;
use stillmade_protocol::{
    Digest,
    runtime::Refusal,
    worker::{Error, Exec},
};
use stillmade_release::Manifest;
use stillmade_store::{Records, Store};

use crate::{Scope, exec};

pub const DEFAULT: &str = "base";

/// Whether it is blocked is asked when the job is recorded, and again until it is accepted.
pub(crate) fn resolve(records: &Records, name_or_digest: Option<&str>) -> Result<Digest, Error> {
    let found = find_runtime(records, name_or_digest.unwrap_or(DEFAULT))?;
    let missing =
        format!("the image of {0} is missing; run stillmadectl runtime repair {0}", found.name);
    found.bytes.map(|_| found.digest).ok_or(Refusal::new("runtime-missing", missing).into())
}

/// For a runtime that only a job's later run will use, so that a block refuses the job at once.
pub fn usable(store: &Store, name_or_digest: &str) -> Result<Digest, Error> {
    store.read(|records| {
        expect_usable(records, find_runtime(records, name_or_digest)?.digest)?;
        resolve(records, Some(name_or_digest))
    })
}

pub fn probe(store: &Store, manifest: &Manifest) -> Result<JobPlan, Error> {
    let script = format!("{ISOLATION_PROBE}\n{}", manifest.probe);
    let command = vec!["sh".into(), "-ec".into(), script];
    let scope = Scope { runtime: Some(manifest.digest), ..Scope::default() };
    exec::plan(
        store,
        scope,
        Exec { command, files: None, outputs: None, runtime: None, fresh: Some(true) },
    )
}
