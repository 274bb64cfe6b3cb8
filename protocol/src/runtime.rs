//! The folder of sealed runtime images, which root writes and both daemons read.

use std::{fmt::Display, fs::File, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Digest, HashingWriter};

pub const FOLDER: &str = "/var/lib/stillmade/runtimes";

/// The reason why an operation on a runtime was refused. `docs/runtimes.md` lists the causes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub cause: String,
    pub reason: String,
}

impl Refusal {
    pub fn new(cause: &str, reason: impl Display) -> Self {
        Self { cause: cause.into(), reason: reason.to_string() }
    }
}

pub fn how_to_add(name: impl Display) -> String {
    format!(
        "as root, run stillmadectl runtime build {name} and then stillmadectl runtime install {name}"
    )
}

pub fn image_path(digest: Digest) -> PathBuf {
    format!("{FOLDER}/{digest}.erofs").into()
}

/// Hashes the image that is stored under `digest`. A different result means that the image is
/// damaged.
pub fn hash_image(digest: Digest) -> io::Result<Digest> {
    let image = File::open(image_path(digest))?;
    HashingWriter::new(io::sink()).copy(&image, image.metadata()?.len())
}
