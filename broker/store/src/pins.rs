//! Keeps stored bytes from being removed while something in this process still needs them.
//!
//! A hold in the records does the same durably. A pin covers the time before that hold is
//! committed, and the time for which a backup or a check reads an earlier snapshot.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;
use stillmade_protocol::Digest;

/// How many pins each digest has.
#[derive(Clone, Default)]
pub(crate) struct Pins(Arc<Mutex<HashMap<Digest, usize>>>);

#[must_use]
pub(crate) struct Pin {
    pins: Pins,
    digests: Vec<Digest>,
}

impl Pins {
    /// Whatever is found to exist after this call stays until the pin is dropped.
    pub fn pin(&self, digests: impl IntoIterator<Item = Digest>) -> Pin {
        let mut pin = Pin { pins: self.clone(), digests: Vec::new() };
        digests.into_iter().for_each(|digest| pin.add(digest));
        pin
    }

    /// Runs `remove` unless the digest is pinned. No pin is taken meanwhile.
    pub fn unless_pinned<T>(&self, digest: Digest, remove: impl FnOnce() -> T) -> Option<T> {
        let counts = self.0.lock();
        (!counts.contains_key(&digest)).then(remove)
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.0.lock().contains_key(&digest)
    }
}

impl Pin {
    pub(crate) fn add(&mut self, digest: Digest) {
        *self.pins.0.lock().entry(digest).or_default() += 1;
        self.digests.push(digest);
    }

    pub(crate) fn digests(&self) -> &[Digest] {
        &self.digests
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut counts = self.pins.0.lock();
        for digest in &self.digests {
            if let Entry::Occupied(mut count) = counts.entry(*digest) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}
