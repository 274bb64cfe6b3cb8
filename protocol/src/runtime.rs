//! Where sealed runtimes are kept. Root writes this folder, and both daemons read it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Digest, Name};

pub const FOLDER: &str = "/var/lib/stillmade/runtimes";
pub const FORMAT_VERSION: u32 = 1;

/// Says which image a name selects now. Earlier images stay, and are selected by digest.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pointer {
    pub format_version: u32,
    pub name: Name,
    pub digest: Digest,
}

pub fn image_path(digest: Digest) -> PathBuf {
    format!("{FOLDER}/{digest}.erofs").into()
}

pub fn pointer_path(name: &Name) -> PathBuf {
    format!("{FOLDER}/{name}.json").into()
}
