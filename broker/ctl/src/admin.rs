//! The commands for root: `gc`, `fsck`, `backup`, `restore` and `resolve`.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::Path,
};

use serde_json::json;
use stillmade_protocol::{
    ExecutionId,
    admin::{
        self, BackedUp, Backup, Check, Checked, Collect, Collected, ListUnknown, Request, Resolve,
        Restore, Restored, UnknownJob,
    },
    varlink::Client,
};
use tempfile::NamedTempFile;

use crate::{
    arguments::Gc,
    output::Output,
    stop::{Status, Stop},
    worker,
};

const STANDARD_STREAM: &str = "-";

pub async fn gc(Gc { keep_results, keep_uploads }: Gc, output: Output) -> Result<Status, Stop> {
    let request =
        Collect { keep_results_seconds: keep_results, keep_uploads_seconds: keep_uploads };
    let collected = connect().await?.call(&request).await?;
    output.document(&collected);
    let Collected { results, events, blobs, trees, bytes } = collected;
    output.text(&format!(
        "Expired {results} results and {events} events. Removed {blobs} blobs and {trees} trees, of {bytes} bytes.\n"
    ));
    Ok(Status::Success)
}

pub async fn fsck(output: Output) -> Result<Status, Stop> {
    let checked = connect().await?.call(&Check {}).await?;
    output.document(&checked);
    let Checked { problems, blobs, trees, revisions, receipts } = checked;
    problems.iter().for_each(|problem| output.text(&format!("{problem}\n")));
    output.text(&format!(
        "Checked {blobs} blobs, {trees} trees, {revisions} revisions and {receipts} receipts: {} problems.\n",
        problems.len()
    ));
    if problems.is_empty() {
        return Ok(Status::Success);
    }
    output.note("stillmadectl: restore --keep-newer mends what a backup has, and changes no state");
    Ok(Status::Failed)
}

pub async fn backup(path: &Path, output: Output) -> Result<Status, Stop> {
    let mut admin = connect().await?;
    let done = if path == STANDARD_STREAM {
        if output.json || io::stdout().is_terminal() {
            return Err(Stop::refused("the archive cannot share standard output; name a file"));
        }
        admin.call_with(&Backup {}, &[io::stdout().as_fd()]).await?
    } else if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
        return Err(Stop::at(path)(
            "it is not a regular file; for a device or a pipe, use - and redirect",
        ));
    } else {
        // An earlier backup under this name stays until the new one is whole and on disk.
        let folder = std::path::absolute(path).map_err(Stop::at(path))?.with_file_name("");
        let file = NamedTempFile::new_in(&folder).map_err(Stop::at(&folder))?;
        let done = admin.call_with(&Backup {}, &[file.as_fd()]).await?;
        let keep = || {
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(&folder)?.sync_all()
        };
        keep().map_err(|error| Stop::new(Status::Fault, format!("{}: {error}", path.display())))?;
        done
    };
    output.document(&done);
    let BackedUp { files, bytes, runtimes, damaged } = done;
    output.note(format!(
        "Backed up {bytes} bytes in {files} files, without the receipt key and the runtimes."
    ));
    runtimes.iter().for_each(|it| output.note(format!("Saved state needs runtime {it}.")));
    damaged
        .iter()
        .for_each(|it| output.note(format!("stillmadectl: {it} is damaged, and was left out")));
    Ok(if damaged.is_empty() { Status::Success } else { Status::Failed })
}

pub async fn restore(path: &Path, keep_newer: bool, output: Output) -> Result<Status, Stop> {
    let mut admin = connect().await?;
    let file = match path == STANDARD_STREAM {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let (file, request) = (file.map_err(Stop::at(path))?, Restore { keep_newer: Some(keep_newer) });
    let restored = admin.call_with(&request, &[file.as_fd()]).await?;
    output.document(&restored);
    let Restored { projects, revisions, returned, receipts, revoked_grants, missing_runtimes } =
        restored;
    output.text(&format!(
        "Brought back {projects} projects, {revisions} revisions and {receipts} receipts.\n\
         {returned} placements returned to the backup's state; their later revisions are kept.\n\
         {revoked_grants} grants came back as revoked; the host must approve their work again.\n"
    ));
    for runtime in missing_runtimes {
        output.note(format!(
            "stillmadectl: saved state needs runtime {runtime}; seal it on this worker"
        ));
    }
    Ok(Status::Success)
}

pub async fn list_unknown(output: Output) -> Result<Status, Stop> {
    let unknown = connect().await?.call(&ListUnknown {}).await?;
    output.document(&unknown);
    for UnknownJob { execution, project, placement, reason } in &unknown.jobs {
        let place = project.as_ref().zip(placement.as_ref());
        let blocks = place
            .map(|(project, it)| format!(" blocks {:?} of {:?}", it.as_str(), project.as_str()));
        output.text(&format!("{execution}{}: {reason}\n", blocks.unwrap_or_default()));
    }
    if unknown.jobs.is_empty() {
        output.text("No job waits to be resolved.\n");
    }
    Ok(Status::Success)
}

pub async fn resolve(execution: ExecutionId, force: bool, output: Output) -> Result<Status, Stop> {
    connect().await?.call(&Resolve { execution, force: Some(force) }).await?;
    output.document(&json!({"resolved": execution}));
    output.text(&format!("Resolved job {execution}. Nothing of it was accepted.\n"));
    Ok(Status::Success)
}

async fn connect() -> Result<Client<Request>, Stop> {
    if !rustix::process::geteuid().is_root() {
        return Err(Stop::refused("only root may do this"));
    }
    worker::connect_to(admin::SOCKET).await
}
