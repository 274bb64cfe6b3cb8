//! Mounts each sealed runtime once, after checking that the image still has its digest.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use stillmade_policy::unit;
use stillmade_protocol::{Digest, HashingWriter, journal, runtime::image_path};
use tokio::sync::Mutex;
use tracing::info;

use crate::{
    error::{Context, Error, Result, blocking},
    systemd::Manager,
};

const FOLDER: &str = "/run/stillmade/runtimes";

pub struct Mounted {
    pub root: String,
    pub device: u64,
}

/// The digests of the images that this process has verified.
#[derive(Default)]
pub struct Runtimes(Mutex<HashSet<Digest>>);

impl Runtimes {
    pub async fn mount(&self, systemd: &Manager, digest: Digest) -> Result<Mounted> {
        let (image, root) = (image_path(digest), format!("{FOLDER}/{digest}"));
        let mut verified = self.0.lock().await;
        if !verified.contains(&digest) {
            blocking(move || verify(digest)).await?;
            verified.insert(digest);
        }
        if device_at(&root).is_none() {
            let name = format!("{}.mount", root[1..].replace('/', "-"));
            systemd.start(&name, unit::runtime_mount(&image.to_string_lossy())).await?;
            info!(message_id = journal::RUNTIME_MOUNTED, "Mounted runtime {digest}");
        }
        let device = device_at(&root).ok_or("nothing is mounted").context(format!("use {root}"))?;
        Ok(Mounted { root, device })
    }
}

fn verify(digest: Digest) -> Result<()> {
    let path = image_path(digest);
    let hash = |image: File| HashingWriter::new(io::sink()).copy(&image, image.metadata()?.len());
    let step = format!("use {}", path.display());
    match File::open(&path).and_then(hash) {
        Ok(found) if found == digest => Ok(()),
        Ok(found) => Err(format!("its digest is now {found}; seal it again")).context(step),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(Error::invalid("runtime", "no runtime with this digest is sealed"))
        }
        Err(error) => Err(error).context(step),
    }
}

/// The device of the file system mounted at `point`, if one is.
fn device_at(point: &str) -> Option<u64> {
    let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
    device(point.as_ref()).filter(|found| Some(*found) != device(FOLDER.as_ref()))
}
