//! Limits on the bundles, packs and archives that carry a source. The limits on the resulting tree
//! are in [`stillmade_protocol::tree`].

use crate::error::Error;

/// The largest size of an archive, or of all of a source's bundles and packs together.
pub const MAX_BUNDLE_BYTES: u64 = 4 << 30;
/// The largest size of a bundle's header, which lists the refs.
pub const MAX_HEADER_BYTES: u64 = 16 << 20;
pub const MAX_OBJECTS: u64 = 2_000_000;
/// The largest size of any object, even one that only the history uses.
pub const MAX_OBJECT_BYTES: u64 = 2 << 30;
/// The largest size of a commit, tag or tree, because these are parsed in memory.
pub const MAX_PARSED_BYTES: u64 = 32 << 20;
/// Git itself never writes a deeper chain of deltas.
pub const MAX_DELTA_DEPTH: u64 = 4095;
/// Bounds the work of one seal: the bytes read, inflated and rebuilt from deltas, plus a fixed
/// charge for each step.
pub const MAX_WORK_BYTES: u64 = 64 << 30;
pub const MAX_SUBMODULES: u64 = 256;
pub const MAX_TAG_DEPTH: u64 = 16;
/// Linux follows no more links than this in one path.
pub const MAX_LINK_DEPTH: usize = 40;
/// Bounds the total length of the paths that are looked up while following a tree's links.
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
