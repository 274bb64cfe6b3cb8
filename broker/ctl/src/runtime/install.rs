//! `stillmadectl runtime plan`, `install` and `repair`. Root uses the admin interface, and any
//! other account uses the host interface.

use std::{
    fs::File,
    os::fd::AsFd,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use stillmade_protocol::{
    Digest, Name, admin,
    varlink::{Method, Mode},
    worker::{self as host, GetRuntime, Installation, RuntimePlan},
};

use super::recipe::{built_release, read_header};
use crate::{
    arguments::Release,
    error::{ExitStatus, Result, broker_lost, refuse},
    input::open_regular,
    output::{self, note, say, size},
    worker,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub async fn plan(release: Release) -> Result<ExitStatus> {
    let reply = match release {
        Release::Named(name) if !worker::is_admin() => {
            worker::call(&host::PlanRuntime { name }).await?
        }
        release => {
            let (name, file) = locate(release).await?;
            let file = Vec::from_iter(file.as_ref().map(File::as_fd));
            worker::call_as_admin_with(&admin::PlanRuntime { name }, &file).await?
        }
    };
    output::document(&reply);
    let RuntimePlan { name, digest, architecture, installed, obstacle, .. } = &reply.plan;
    let RuntimePlan { download_bytes, disk_bytes, needed_bytes, free_bytes, .. } = reply.plan;
    let otherwise = if *installed { "it is installed already" } else { "it fits" };
    let [download, disk, needed, free] =
        [download_bytes, disk_bytes, needed_bytes, free_bytes].map(size);
    say!("Runtime   {name} {digest}");
    say!("Platform  {architecture}");
    say!("Download  {download}");
    say!("Disk      {disk} once installed; {needed} needed now, of {free} free");
    say!("Verdict   {}", obstacle.as_deref().unwrap_or(otherwise));
    Ok(ExitStatus::success_if(obstacle.is_none()))
}

pub async fn install(release: Release) -> Result<Installation> {
    let done = match release {
        Release::Named(name) if !worker::is_admin() => {
            worker::watch(&host::InstallRuntime { name }, progress_printer()).await?
        }
        release => {
            let (name, file) = locate(release).await?;
            watch_as_admin(admin::InstallRuntime { name }, file).await?
        }
    };
    done.runtime.iter().for_each(|it| say!("Runtime {} is {}.", it.name, it.digest));
    Ok(done)
}

pub async fn repair(runtime: String, from: Option<PathBuf>) -> Result<Installation> {
    let found = worker::call(&GetRuntime { runtime }).await?.runtime;
    let runtime = found.digest.to_string();
    let done = if from.is_none() && !worker::is_admin() {
        worker::watch(&host::RepairRuntime { runtime }, progress_printer()).await?
    } else {
        let built =
            Some(built_release(&found.name)).filter(|it| digest_of(it) == Some(found.digest));
        let file = from.or(built).as_deref().map(open).transpose()?;
        watch_as_admin(admin::RepairRuntime { runtime }, file).await?
    };
    match done.written {
        Some(true) => say!("The image of {} was damaged or missing, and is mended.", found.name),
        _ => say!("The image of {} is sound.", found.name),
    }
    Ok(done)
}

/// Chooses between a release file and a name to download. For root, a name selects the release that
/// was built on this worker, if there is one.
async fn locate(release: Release) -> Result<(Option<Name>, Option<File>)> {
    let name = match release {
        Release::File(path) => return Ok((None, Some(open(&path)?))),
        Release::Named(name) => name,
    };
    let path = built_release(&name);
    let Some(built) = digest_of(&path) else { return Ok((Some(name), None)) };
    let offered = worker::call_as_admin(&admin::PlanRuntime { name: Some(name.clone()) }).await;
    if offered.is_ok_and(|it| it.plan.digest != built) {
        let path = path.display();
        refuse!(
            "the configured source offers a different {name} than {path}; run stillmadectl runtime install {path}, or delete that file to use the source"
        );
    }
    Ok((None, Some(open(&path)?)))
}

fn digest_of(release: &Path) -> Option<Digest> {
    Some(read_header(release).ok()?.manifest.digest)
}

fn open(release: &Path) -> Result<File> {
    worker::expect_admin()?;
    open_regular(release)
}

async fn watch_as_admin<M>(request: M, release: Option<File>) -> Result<Installation>
where
    M: Method<Interface = admin::Request, Reply = Installation>,
{
    let (mut admin, mut on_update) = (worker::connect_as_admin().await?, progress_printer());
    let release = release.as_ref().map(File::as_fd);
    admin.send(&request, Mode::More, release.as_slice()).await.map_err(broker_lost)?;
    loop {
        if let Some(done) = on_update(admin.receive::<M>().await?.0) {
            return Ok(done);
        }
    }
}

/// Returns a function that prints each update of an installation, and returns only the last one.
fn progress_printer() -> impl FnMut(Installation) -> Option<Installation> {
    let (mut shown, mut shown_at) = (String::new(), Instant::now());
    move |update| {
        let Some(stage) = update.stage else { return Some(update) };
        if stage != shown || shown_at.elapsed() >= PROGRESS_INTERVAL {
            let left = update.remaining_bytes.map(|bytes| format!(", {} left", size(bytes)));
            note!("==> {stage}{}", left.unwrap_or_default());
            (shown, shown_at) = (stage, Instant::now());
        }
        None
    }
}
