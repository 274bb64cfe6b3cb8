//! The commands for root: `gc`, `fsck`, `backup`, `restore` and `resolve`.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use serde_json::json;
use stillmade_protocol::{
    ExecutionId,
    admin::{
        BackedUp, Backup, Check, Checked, Collect, Collected, ListUnknown, Resolve, Restore,
        Restored, UnknownJob,
    },
    worker::GetStatus,
};

use crate::{
    arguments::Gc,
    destination::{Destination, STANDARD_STREAM},
    error::{AtPath, ExitStatus, Result},
    output::{Output, counted},
    status::advice_on_full_disk,
    worker,
};

pub async fn gc(Gc { keep_results, keep_uploads }: Gc, output: Output) -> Result<ExitStatus> {
    let request =
        Collect { keep_results_seconds: keep_results, keep_uploads_seconds: keep_uploads };
    let collected = worker::connect_as_admin().await?.call(&request).await?;
    output.document(&collected);
    let Collected { results, events, blobs, trees, bytes } = collected;
    output.text(&format!(
        "Expired {} and {}. Removed {} and {}, of {}.\n",
        counted(results, "result"),
        counted(events, "event"),
        counted(blobs, "blob"),
        counted(trees, "tree"),
        counted(bytes, "byte")
    ));
    if let lacking @ 1.. = worker::connect().await?.call(&GetStatus {}).await?.storage.lacking {
        output.note(format!("The disk is still full; {}.", advice_on_full_disk(lacking)));
    }
    Ok(ExitStatus::Success)
}

pub async fn fsck(output: Output) -> Result<ExitStatus> {
    let checked = worker::connect_as_admin().await?.call(&Check {}).await?;
    output.document(&checked);
    let Checked { problems, blobs, trees, revisions, receipts } = checked;
    problems.iter().for_each(|problem| output.text(&format!("{problem}\n")));
    output.text(&format!(
        "Checked {}, {}, {} and {}: {}.\n",
        counted(blobs, "blob"),
        counted(trees, "tree"),
        counted(revisions, "revision"),
        counted(receipts, "receipt"),
        counted(problems.len(), "problem")
    ));
    if problems.is_empty() {
        return Ok(ExitStatus::Success);
    }
    output.note("stillmadectl: to repair the store from a backup, run stillmadectl restore --keep-newer FILE. That also brings back whatever was deleted after the backup");
    Ok(ExitStatus::Failed)
}

pub async fn backup(path: &Path, output: Output) -> Result<ExitStatus> {
    let (mut admin, destination) =
        (worker::connect_as_admin().await?, Destination::open(path, output)?);
    let done = admin.call_with(&Backup {}, &[destination.file().as_fd()]).await?;
    destination.keep()?;
    output.document(&done);
    let BackedUp { files, bytes, runtimes, damaged } = done;
    output.note(format!(
        "Backed up {bytes} bytes in {}, without the receipt key and the runtimes.",
        counted(files, "file")
    ));
    runtimes.iter().for_each(|it| output.note(format!("Saved state needs runtime {it}.")));
    damaged
        .iter()
        .for_each(|it| output.note(format!("stillmadectl: {it} is damaged, and was left out")));
    Ok(if damaged.is_empty() { ExitStatus::Success } else { ExitStatus::Failed })
}

pub async fn restore(path: &Path, keep_newer: bool, output: Output) -> Result<ExitStatus> {
    let mut admin = worker::connect_as_admin().await?;
    let file = match path == STANDARD_STREAM {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let (file, request) = (file.at_path(path)?, Restore { keep_newer: Some(keep_newer) });
    let restored = admin.call_with(&request, &[file.as_fd()]).await?;
    output.document(&restored);
    let Restored { projects, revisions, returned, receipts, revoked_grants, .. } = restored;
    output.text(&format!(
        "Brought back {}, {} and {}.\n\
         {} returned to the backup's state; later revisions are kept.\n\
         {} came back as revoked; the host must approve that work again.\n",
        counted(projects, "project"),
        counted(revisions, "revision"),
        counted(receipts, "receipt"),
        counted(returned, "placement"),
        counted(revoked_grants, "grant")
    ));
    for project in &restored.skipped_projects {
        output.note(format!(
            "stillmadectl: project {:?} was left out, since it has another owner now",
            project.as_str()
        ));
    }
    for runtime in &restored.missing_runtimes {
        output.note(format!(
            "stillmadectl: saved state needs runtime {runtime}; restore its image with stillmadectl runtime repair {runtime}"
        ));
    }
    Ok(ExitStatus::Success)
}

pub async fn list_unknown(output: Output) -> Result<ExitStatus> {
    let unknown = worker::connect_as_admin().await?.call(&ListUnknown {}).await?;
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
    Ok(ExitStatus::Success)
}

pub async fn resolve(execution: ExecutionId, force: bool, output: Output) -> Result<ExitStatus> {
    worker::connect_as_admin().await?.call(&Resolve { execution, force: Some(force) }).await?;
    output.document(&json!({"resolved": execution}));
    output.text(&format!("Resolved job {execution}. Nothing of it was accepted.\n"));
    Ok(ExitStatus::Success)
}
