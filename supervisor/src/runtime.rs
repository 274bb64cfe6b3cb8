//! Installs, removes and mounts runtime images. An image is mounted once for all jobs, after its
//! digest has been checked.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
};

use stillmade_policy::unit;
use stillmade_protocol::{
    Digest, journal,
    runtime::{hash_image, image_path},
    supervisor::SealedRuntime,
};
use tokio::sync::Mutex;
use tracing::{error, info};

use crate::{
    error::{Context, Error, Result, blocking},
    systemd::Manager,
};

const SEALER: &str = "/usr/libexec/stillmade/seal-runtime";

#[derive(Default)]
pub struct Runtimes {
    /// The images that have been hashed since this process started.
    verified: Mutex<HashSet<Digest>>,
    /// This lock is held while the folder of images changes.
    writing: Mutex<()>,
}

impl Runtimes {
    /// Mounts the image unless it is mounted already, and returns the mount's device number.
    pub async fn mount(&self, systemd: &Manager, digest: Digest) -> Result<u64> {
        let (image, root) = (image_path(digest), unit::runtime_root(digest));
        let mut verified = self.verified.lock().await;
        if !verified.contains(&digest) {
            blocking(move || verify(digest)).await?;
            verified.insert(digest);
        }
        if let Some(device) = device_at(&root) {
            return Ok(device);
        }
        systemd
            .start(&unit::runtime_unit(digest), unit::runtime_mount(&image.to_string_lossy()))
            .await?;
        info!(message_id = journal::RUNTIME_MOUNTED, "Mounted runtime {digest}");
        device_at(&root).ok_or("nothing is mounted").context(format!("use {root}"))
    }

    /// Verifies a release and stores its image. A short-lived child process does the work, which
    /// keeps the parser out of the daemon.
    pub async fn seal(&self, systemd: &Manager, release: File) -> Result<SealedRuntime> {
        const STEP: &str = "seal the runtime";
        let _turn = self.writing.lock().await;
        let answer =
            blocking(|| Command::new(SEALER).stdin(release).output().context(STEP)).await?;
        let runtime = serde_json::from_slice::<Result<Digest>>(&answer.stdout).context(STEP)??;
        info!(message_id = journal::RUNTIME_SEALED, stillmade_runtime = %runtime, "Sealed runtime {runtime}");
        // Unmount the old image, because an existing mount would go on showing the file that was
        // replaced.
        let mut verified = self.verified.lock().await;
        systemd.stop(&unit::runtime_unit(runtime)).await?;
        verified.insert(runtime);
        Ok(SealedRuntime { runtime })
    }

    pub async fn remove(&self, systemd: &Manager, digest: Digest) -> Result<()> {
        let (_turn, mut verified) = (self.writing.lock().await, self.verified.lock().await);
        verified.remove(&digest);
        systemd.stop(&unit::runtime_unit(digest)).await?;
        blocking(move || match fs::remove_file(image_path(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.context("remove the image"),
        })
        .await?;
        info!(message_id = journal::RUNTIME_REMOVED, stillmade_runtime = %digest, "Deleted runtime {digest}");
        Ok(())
    }
}

fn verify(digest: Digest) -> Result<()> {
    let step = format!("use runtime {digest}");
    match hash_image(digest) {
        Ok(found) if found == digest => Ok(()),
        Ok(found) => {
            error!(message_id = journal::RUNTIME_DAMAGED, "The runtime's digest is now {found}");
            Err(format!("its digest is now {found}; run stillmadectl runtime repair {digest}"))
                .context(step)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(Error::invalid("runtime", "no runtime with this digest is sealed"))
        }
        Err(error) => Err(error).context(step),
    }
}

/// The device of the file system mounted at `point`, if one is.
fn device_at(point: &str) -> Option<u64> {
    let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
    device(point.as_ref()).filter(|found| Some(*found) != device(unit::RUNTIMES.as_ref()))
}
