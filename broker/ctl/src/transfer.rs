//! Uploads the caller's files to the broker, and downloads blobs.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use stillmade_protocol::{
    Digest, HashingWriter, RelativePath,
    varlink::Mode,
    worker::{Download, File, Upload},
};

use crate::{
    error::{AtPath, CommandError, Result, broker_lost},
    input, worker,
};

const CHUNK_BYTES: u64 = 1 << 20;

/// Uploads files that a job will see in one folder, each under its own file name.
pub async fn upload_by_name(locals: &[PathBuf]) -> Result<Vec<File>> {
    let mut files: Vec<File> = Vec::new();
    for local in locals {
        let name = local.file_name().ok_or("it is not a regular file").at_path(local)?;
        let name = name.to_str().ok_or("its name is not UTF-8").at_path(local)?;
        if files.iter().any(|file| file.path.as_str() == name) {
            let problem = "another file has the same name, and the job gets no folders; rename one";
            return Err(CommandError::at(local, problem));
        }
        files.push(upload_file(local, name.parse().at_path(local)?).await?);
    }
    Ok(files)
}

/// Uploads a file unchanged, for a job to find at `path`.
pub async fn upload_file(local: &Path, path: RelativePath) -> Result<File> {
    let blob = Some(upload(local).await?);
    let mode = fs::metadata(local).at_path(local)?.permissions().mode();
    Ok(File { path, executable: Some(mode & 0o100 != 0), text: None, base64: None, blob })
}

pub async fn upload(local: &Path) -> Result<Digest> {
    let mut file = input::open_regular(local)?;
    let length = file.metadata().at_path(local)?.len();
    let request = Upload { length, resume: None };
    let (mut connection, _) = worker::begin(&request, Mode::Upgrade).await?;
    for mut chunk in chunks(length) {
        file.read_exact(&mut chunk).at_path(local)?;
        connection.stream().write_raw(&chunk).await.map_err(broker_lost)?;
    }
    let (uploaded, _) = connection.receive::<Upload>().await?;
    worker::release(connection);
    uploaded.blob.ok_or_else(|| broker_lost("it did not name the upload"))
}

/// Downloads a blob into `file`, and checks the blob's digest. `local` names the file in error
/// messages.
pub async fn download(blob: Digest, file: &fs::File, local: &Path) -> Result<()> {
    let request = Download { blob, offset: None };
    let (mut connection, reply) = worker::begin(&request, Mode::Upgrade).await?;
    let mut file = HashingWriter::new(file);
    for mut chunk in chunks(reply.length) {
        connection.stream().read_raw(&mut chunk).await.map_err(broker_lost)?;
        file.write_all(&chunk).at_path(local)?;
    }
    worker::release(connection);
    if file.digest() != blob {
        return Err(CommandError::fault(format!(
            "the worker's copy of {} is damaged; as root, run stillmadectl fsck",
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
