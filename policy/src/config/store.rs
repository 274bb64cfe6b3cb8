//! How long the store keeps what nothing needs any more.

use std::{num::NonZeroU16, time::Duration};

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    keep_results_days: NonZeroU16,
    keep_uploads_hours: NonZeroU16,
}

impl Default for Store {
    fn default() -> Self {
        let nonzero = |count| NonZeroU16::new(count).expect("it is a constant");
        Self { keep_results_days: nonzero(30), keep_uploads_hours: nonzero(24) }
    }
}

impl Store {
    /// How long to keep job results, events, and the sources and packages that nothing uses.
    pub fn keep_results(&self) -> Duration {
        Duration::from_hours(24 * u64::from(self.keep_results_days.get()))
    }

    /// How long to keep uploads, and any other bytes that no record refers to.
    pub fn keep_uploads(&self) -> Duration {
        Duration::from_hours(self.keep_uploads_hours.get().into())
    }
}
