//! Limits on what carries a source, by any route. Those on the tree inside it are in [`stillmade_protocol::tree`].

use crate::Error;

/// All of a source's bundles or packs together, or an archive.
pub const MAX_BUNDLE_BYTES: u64 = 4 << 30;
/// The list of refs before the pack.
pub const MAX_HEADER_BYTES: u64 = 16 << 20;
pub const MAX_OBJECTS: u64 = 2_000_000;
/// Any object, also one that only the history uses.
pub const MAX_OBJECT_BYTES: u64 = 2 << 30;
/// A commit, tag or tree, which is parsed in memory.
pub const MAX_PARSED_BYTES: u64 = 32 << 20;
/// The deepest chain that Git writes.
pub const MAX_DELTA_DEPTH: u64 = 4095;
/// Bytes read, inflated and rebuilt from deltas in one seal, with a charge for each step.
pub const MAX_WORK_BYTES: u64 = 64 << 30;
pub const MAX_SUBMODULES: u64 = 256;
pub const MAX_TAG_DEPTH: u64 = 16;
/// Linux follows no more than this.
pub const MAX_LINK_DEPTH: usize = 40;
/// The paths looked up while following all links.
pub const MAX_LINK_WORK_BYTES: u64 = 256 << 20;

/// A running total that may not pass its limit.
#[derive(Clone)]
pub(crate) struct Budget {
    used: u64,
    limit: u64,
    unit: &'static str,
}

impl Budget {
    pub fn new(limit: u64, unit: &'static str) -> Self {
        Self { used: 0, limit, unit }
    }

    pub fn spend(&mut self, amount: u64) -> Result<(), Error> {
        self.used = self.used.saturating_add(amount);
        check(self.used, self.limit, self.unit)
    }
}

pub(crate) fn check(amount: u64, limit: u64, unit: &'static str) -> Result<(), Error> {
    if amount > limit { Err(Error::TooLarge { limit, unit }) } else { Ok(()) }
}
