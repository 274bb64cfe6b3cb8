//! The commands for root: `gc`, `fsck`, `backup`, `restore` and `resolve`.

use std::{fs::File, io, os::fd::AsFd, path::Path};

use serde_json::json;
use stillmade_protocol::{
    ExecutionId,
    admin::{
        BackedUp, Backup, Check, Checked, Collect, ListUnknown, Resolve, Restore, Restored,
        UnknownJob,
    },
    worker::GetStatus,
};

use crate::{
    arguments::Gc,
    destination::{Destination, STANDARD_STREAM},
    error::{AtPath, ExitStatus, Result},
    output::{self, counted, note, say},
    shell::this_command,
    status::advice_on_full_disk,
    worker,
};

pub async fn gc(Gc { keep_results, keep_uploads }: Gc) -> Result<ExitStatus> {
    let request =
        Collect { keep_results_seconds: keep_results, keep_uploads_seconds: keep_uploads };
    let collected = worker::call_as_admin(&request).await?;
    output::document(&collected);
    let (results, events) =
        (counted(collected.results, "result"), counted(collected.events, "event"));
    let (blobs, trees) = (counted(collected.blobs, "blob"), counted(collected.trees, "tree"));
    let bytes = counted(collected.bytes, "byte");
    say!("Expired {results} and {events}. Removed {blobs} and {trees}, of {bytes}.");
    if let lacking @ 1.. = worker::call(&GetStatus {}).await?.storage.lacking {
        note!("The disk is still full; {}.", advice_on_full_disk(lacking));
    }
    Ok(ExitStatus::Success)
}

pub async fn fsck() -> Result<ExitStatus> {
    let checked = worker::call_as_admin(&Check {}).await?;
    output::document(&checked);
    let Checked { problems, blobs, trees, revisions, receipts } = checked;
    problems.iter().for_each(|problem| say!("{problem}"));
    say!(
        "Checked {}, {}, {} and {}: {}.",
        counted(blobs, "blob"),
        counted(trees, "tree"),
        counted(revisions, "revision"),
        counted(receipts, "receipt"),
        counted(problems.len(), "problem")
    );
    if problems.is_empty() {
        return Ok(ExitStatus::Success);
    }
    note!(
        "stillmadectl: to repair the store from a backup, run stillmadectl restore --keep-newer FILE. That also brings back whatever was deleted after the backup. For a missing runtime, run stillmadectl runtime repair DIGEST --from RELEASE_FILE"
    );
    Ok(ExitStatus::Failed)
}

pub async fn backup(path: &Path) -> Result<ExitStatus> {
    worker::expect_admin()?;
    let destination = Destination::open(path)?;
    let done = worker::call_as_admin_with(&Backup {}, &[destination.file().as_fd()]).await?;
    destination.keep()?;
    output::document(&done);
    let BackedUp { files, bytes, runtimes, damaged } = done;
    let files = counted(files, "file");
    note!("Backed up {bytes} bytes in {files}, without the receipt key and the runtimes.");
    runtimes.iter().for_each(|it| note!("Saved state needs runtime {it}."));
    damaged.iter().for_each(|it| {
        note!("stillmadectl: {it} is damaged, and was left out; see stillmadectl fsck")
    });
    Ok(ExitStatus::success_if(damaged.is_empty()))
}

pub async fn restore(path: &Path, keep_newer: bool) -> Result<ExitStatus> {
    worker::expect_admin()?;
    let file = match path == STANDARD_STREAM {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let (file, request) = (file.at_path(path)?, Restore { keep_newer: Some(keep_newer) });
    let restored = worker::call_as_admin_with(&request, &[file.as_fd()]).await;
    if restored.as_ref().is_err_and(|error| error.status == ExitStatus::Fault) {
        note!(
            "stillmadectl: the restore may be incomplete. Finish it before hosts use the worker, by running: {}",
            this_command()
        );
    }
    let restored = restored?;
    output::document(&restored);
    let Restored { projects, revisions, returned, receipts, revoked_grants, .. } = restored;
    say!(
        "Brought back {}, {} and {}.\n\
         {} returned to the backup's state; later revisions are kept.\n\
         {} came back as revoked; the host must approve that work again.",
        counted(projects, "project"),
        counted(revisions, "revision"),
        counted(receipts, "receipt"),
        counted(returned, "placement"),
        counted(revoked_grants, "grant")
    );
    for project in &restored.skipped_projects {
        note!(
            "stillmadectl: project {:?} was left out, since it has another owner now",
            project.as_str()
        );
    }
    for runtime in &restored.missing_runtimes {
        note!(
            "stillmadectl: saved state needs runtime {runtime}; restore its image with stillmadectl runtime repair {runtime} --from RELEASE_FILE"
        );
    }
    Ok(ExitStatus::Success)
}

pub async fn list_unknown() -> Result<ExitStatus> {
    let unknown = worker::call_as_admin(&ListUnknown {}).await?;
    output::document(&unknown);
    for UnknownJob { execution, project, placement, reason } in &unknown.jobs {
        let place = project.as_ref().zip(placement.as_ref());
        let blocks = place
            .map(|(project, it)| format!(" blocks {:?} of {:?}", it.as_str(), project.as_str()));
        say!("{execution}{}: {reason}", blocks.unwrap_or_default());
    }
    if unknown.jobs.is_empty() {
        say!("No job waits to be resolved.");
    }
    Ok(ExitStatus::Success)
}

pub async fn resolve(execution: ExecutionId, force: bool) -> Result<ExitStatus> {
    worker::call_as_admin(&Resolve { execution, force: Some(force) }).await?;
    output::document(&json!({"resolved": execution}));
    say!("Resolved job {execution}. Nothing of it was accepted.");
    Ok(ExitStatus::Success)
}
