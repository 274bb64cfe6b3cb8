//! Connects to the broker, and uploads and downloads files.

use std::{
    env, fs,
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use stillmade_protocol::{
    Digest, HashingWriter, RelativePath, admin,
    varlink::{CallError, Client, Interface, Mode},
    worker::{self, Download, File, Request, Upload},
};

use crate::error::{AtPath, CommandError, Result, broker_lost};

const CHUNK_BYTES: u64 = 1 << 20;

pub type Worker = Client<Request>;
pub type Admin = Client<admin::Request>;

pub async fn connect() -> Result<Worker> {
    connect_to(&forwarded_socket().unwrap_or(worker::SOCKET.into())).await
}

pub async fn connect_as_admin() -> Result<Admin> {
    expect_admin()?;
    connect_to(admin::SOCKET.as_ref()).await
}

pub fn expect_admin() -> Result<()> {
    if forwarded_socket().is_some() {
        return Err(CommandError::refused(
            "only root may do this, on the worker itself, but STILLMADE_SOCKET is set; unset it",
        ));
    }
    if rustix::process::geteuid().is_root() {
        Ok(())
    } else {
        Err(CommandError::refused("only root may do this; run the command again with sudo"))
    }
}

pub fn forwarded_socket() -> Option<PathBuf> {
    env::var_os("STILLMADE_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from)
}

async fn connect_to<I: Interface>(socket: &Path) -> Result<Client<I>> {
    Client::connect(socket).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            CommandError::refused("only root and the group stillmade-host may use this worker; as root, run usermod -aG stillmade-host ACCOUNT, then log in again")
        }
        _ => CommandError::fault(format!(
            "cannot reach {}: {error}; see systemctl status stillmade-broker.socket",
            socket.display()
        )),
    })
}

/// Calls `follow`, and calls it again on a new connection if the connection is lost. A broker that
/// has restarted still knows its jobs and candidates.
pub async fn through_restarts<T>(
    mut follow: impl AsyncFnMut(Worker) -> Result<T, CallError<worker::Error>>,
) -> Result<T> {
    const RESTARTS: u32 = 5;
    let mut followed = follow(connect().await?).await;
    for _ in 0..RESTARTS {
        if matches!(followed, Err(CallError::Lost(_))) {
            followed = follow(reconnect().await?).await;
        }
    }
    Ok(followed?)
}

/// Keeps trying to connect while the socket restarts, as it does during an upgrade.
async fn reconnect() -> Result<Worker> {
    const PAUSE: Duration = Duration::from_millis(250);
    const ATTEMPTS: u32 = 120;
    for _ in 1..ATTEMPTS {
        if let Ok(worker) = connect().await {
            return Ok(worker);
        }
        tokio::time::sleep(PAUSE).await;
    }
    connect().await
}

/// Uploads files that a job will see in one folder, each under its own file name.
pub async fn upload_by_name(worker: &mut Worker, locals: &[PathBuf]) -> Result<Vec<File>> {
    let mut files: Vec<File> = Vec::new();
    for local in locals {
        let name = local.file_name().ok_or("it is not a regular file").at_path(local)?;
        let name = name.to_str().ok_or("its name is not UTF-8").at_path(local)?;
        if files.iter().any(|file| file.path.as_str() == name) {
            return Err(CommandError::at(
                local,
                "another file has the same name, and the job gets no folders",
            ));
        }
        files.push(upload_file(worker, local, name.parse().at_path(local)?).await?);
    }
    Ok(files)
}

/// Uploads a file unchanged, for a job to find at `path`.
pub async fn upload_file(worker: &mut Worker, local: &Path, path: RelativePath) -> Result<File> {
    let blob = Some(upload(worker, local).await?);
    let mode = fs::metadata(local).at_path(local)?.permissions().mode();
    Ok(File { path, executable: Some(mode & 0o100 != 0), text: None, base64: None, blob })
}

pub async fn upload(worker: &mut Worker, local: &Path) -> Result<Digest> {
    let metadata = fs::metadata(local).at_path(local)?;
    if !metadata.is_file() {
        return Err(CommandError::at(local, "it is not a regular file"));
    }
    let mut file = fs::File::open(local).at_path(local)?;
    worker
        .send(&Upload { length: metadata.len(), resume: None }, Mode::Upgrade, &[])
        .await
        .map_err(broker_lost)?;
    worker.receive::<Upload>().await?;
    for mut chunk in chunks(metadata.len()) {
        file.read_exact(&mut chunk).at_path(local)?;
        worker.stream().write_raw(&chunk).await.map_err(broker_lost)?;
    }
    let (uploaded, _) = worker.receive::<Upload>().await?;
    uploaded.blob.ok_or_else(|| broker_lost(io::Error::other("it did not name the upload")))
}

/// Downloads a blob into `file`, and checks the blob's digest. `local` names the file in error
/// messages.
pub async fn download(
    worker: &mut Worker,
    blob: Digest,
    file: &fs::File,
    local: &Path,
) -> Result<()> {
    worker.send(&Download { blob, offset: None }, Mode::Upgrade, &[]).await.map_err(broker_lost)?;
    let (reply, _) = worker.receive::<Download>().await?;
    let mut file = HashingWriter::new(file);
    for mut chunk in chunks(reply.length) {
        worker.stream().read_raw(&mut chunk).await.map_err(broker_lost)?;
        file.write_all(&chunk).at_path(local)?;
    }
    if file.digest() != blob {
        return Err(CommandError::fault(format!(
            "the worker's copy of {} is damaged; see stillmadectl fsck",
            local.display()
        )));
    }
    Ok(())
}

fn chunks(length: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..length)
        .step_by(CHUNK_BYTES as usize)
        .map(move |at| vec![0; (length - at).min(CHUNK_BYTES) as usize])
}
