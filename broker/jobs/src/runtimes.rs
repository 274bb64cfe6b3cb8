//! Finds the runtimes that root has sealed. A job is bound to a digest when it is submitted.

use std::{fs, io, path::Path};

use stillmade_protocol::{
    Digest,
    runtime::{self, Pointer},
    worker::{Error, Runtime},
};

const DEFAULT: &str = "base";

pub fn list() -> io::Result<Vec<Runtime>> {
    let mut runtimes = Vec::new();
    for entry in fs::read_dir(runtime::FOLDER)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let Pointer { name, digest, .. } = read(&path)?;
            runtimes.push(Runtime { name, digest });
        }
    }
    runtimes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(runtimes)
}

pub(crate) fn resolve(name_or_digest: Option<&str>) -> Result<Digest, Error> {
    let wanted = name_or_digest.unwrap_or(DEFAULT);
    let digest = match wanted.parse().map(|name| runtime::pointer_path(&name)) {
        Ok(pointer) if pointer.exists() => Some(read(&pointer)?.digest),
        _ => wanted.parse().ok(),
    };
    digest.filter(|digest| is_sealed(*digest)).ok_or_else(|| Error::not_found("runtime", wanted))
}

pub fn is_sealed(digest: Digest) -> bool {
    runtime::image_path(digest).exists()
}

fn read(path: &Path) -> io::Result<Pointer> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}
