//! The error that each section of the configuration reports.

use std::ops::Range;

/// The byte range of a wrong setting in the file, and what is wrong with the setting.
pub(super) type SettingError = (Range<usize>, String);
