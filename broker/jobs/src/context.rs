//! The parts of a request that mean the same for every kind of job.

use stillmade_policy::{Ceilings, Profile};
use stillmade_protocol::{Digest, Label, RequestId, worker::Error};
use stillmade_store::Store;

use crate::runtime;

#[derive(Clone, Copy, Default)]
pub struct JobContext<'a> {
    pub request_id: Option<&'a RequestId>,
    pub project: Option<&'a Label>,
    pub placement: Option<&'a Label>,
    pub ceilings: Option<Ceilings>,
    pub timeout_seconds: Option<u64>,
    /// Overrides the runtime that the request names. Only the worker sets this field, to try out a
    /// new runtime or to keep a session on the runtime that it started with.
    pub pinned_runtime: Option<Digest>,
    /// Overrides the layer that the package and its state select, for the same reasons.
    pub pinned_layer: Option<Digest>,
    /// Present for a session and for the session's exports.
    pub session_mode: Option<SessionMode>,
    /// The paths that a review hides from an operation, to learn whether the operation needs them.
    pub hidden_paths: Option<&'a [String]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionMode {
    DraftOnly,
    WithExports,
}

impl<'a> JobContext<'a> {
    pub fn at(project: &'a Label, placement: &'a Label) -> Self {
        Self { project: Some(project), placement: Some(placement), ..Self::default() }
    }

    pub fn runtime(&self, store: &Store, wanted: Option<&str>) -> Result<Digest, Error> {
        let resolve = || store.read(|records| runtime::resolve(records, wanted));
        self.pinned_runtime.map_or_else(resolve, Ok)
    }

    /// Lowers the profile's limits to the request's ceilings.
    pub fn tighten(&self, profile: Profile) -> Result<Profile, Error> {
        let tightened = profile.tightened(self.ceilings.unwrap_or_default());
        tightened.map_err(|reason| Error::invalid("ceilings", reason))
    }
}
