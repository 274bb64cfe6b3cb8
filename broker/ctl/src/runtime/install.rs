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
    varlink::{Client, Interface, Method, Mode},
    worker::{self as host, GetRuntime, Installation, RuntimePlan},
};

use super::recipe::{built_release, read_header};
use crate::{
    arguments::Release,
    error::{AtPath, CommandError, ExitStatus, Result, broker_lost},
    output::{Output, size},
    worker,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub async fn plan(release: Release, output: Output) -> Result<ExitStatus> {
    let reply = match release {
        Release::Named(name) if worker::expect_admin().is_err() => {
            worker::connect().await?.call(&host::PlanRuntime { name }).await?
        }
        release => {
            let (name, file) = locate(release).await?;
            let file = Vec::from_iter(file.as_ref().map(File::as_fd));
            worker::connect_as_admin().await?.call_with(&admin::PlanRuntime { name }, &file).await?
        }
    };
    output.document(&reply);
    let RuntimePlan { name, digest, architecture, installed, obstacle, .. } = &reply.plan;
    let RuntimePlan { download_bytes, disk_bytes, needed_bytes, free_bytes, .. } = reply.plan;
    let verdict = obstacle.as_deref().unwrap_or(if *installed {
        "it is installed already"
    } else {
        "it fits"
    });
    output.text(&format!(
        "Runtime   {name} {digest}\nPlatform  {architecture}\nDownload  {}\n\
         Disk      {} once installed; {} needed now, of {} free\nVerdict   {verdict}\n",
        size(download_bytes),
        size(disk_bytes),
        size(needed_bytes),
        size(free_bytes),
    ));
    Ok(if obstacle.is_some() { ExitStatus::Failed } else { ExitStatus::Success })
}

pub async fn install(release: Release, output: Output) -> Result<Installation> {
    let done = match release {
        Release::Named(name) if worker::expect_admin().is_err() => {
            follow(worker::connect().await?, host::InstallRuntime { name }, None, output).await?
        }
        release => {
            let (name, file) = locate(release).await?;
            follow(worker::connect_as_admin().await?, admin::InstallRuntime { name }, file, output)
                .await?
        }
    };
    done.runtime
        .iter()
        .for_each(|it| output.text(&format!("Runtime {} is {}.\n", it.name, it.digest)));
    Ok(done)
}

pub async fn repair(
    runtime: String,
    from: Option<PathBuf>,
    output: Output,
) -> Result<Installation> {
    let mut host = worker::connect().await?;
    let found = host.call(&GetRuntime { runtime }).await?.runtime;
    let runtime = found.digest.to_string();
    let done = if from.is_none() && worker::expect_admin().is_err() {
        follow(host, host::RepairRuntime { runtime }, None, output).await?
    } else {
        let built =
            Some(built_release(&found.name)).filter(|it| digest_of(it) == Some(found.digest));
        let file = from.or(built).as_deref().map(open).transpose()?;
        follow(worker::connect_as_admin().await?, admin::RepairRuntime { runtime }, file, output)
            .await?
    };
    let state = if done.written == Some(true) {
        "was damaged or missing, and is mended"
    } else {
        "is sound"
    };
    output.text(&format!("The image of {} {state}.\n", found.name));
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
    let request = admin::PlanRuntime { name: Some(name.clone()) };
    match worker::connect_as_admin().await?.call(&request).await {
        Ok(offered) if offered.plan.digest != built => Err(CommandError::refused(format!(
            "the configured source offers a different {name} than {0}; run stillmadectl runtime install {0}, or delete that file to use the source",
            path.display()
        ))),
        _ => Ok((None, Some(open(&path)?))),
    }
}

fn digest_of(release: &Path) -> Option<Digest> {
    Some(read_header(release).ok()?.manifest.digest)
}

fn open(path: &Path) -> Result<File> {
    worker::expect_admin()?;
    if !path.metadata().at_path(path)?.is_file() {
        return Err(CommandError::at(path, "it is not a regular file"));
    }
    File::open(path).at_path(path)
}

async fn follow<
    I: Interface<Error: Into<CommandError>>,
    M: Method<Interface = I, Reply = Installation>,
>(
    mut client: Client<I>,
    request: M,
    file: Option<File>,
    output: Output,
) -> Result<Installation> {
    client
        .send(&request, Mode::More, &Vec::from_iter(file.as_ref().map(File::as_fd)))
        .await
        .map_err(broker_lost)?;
    let mut shown = (String::new(), Instant::now());
    loop {
        let (update, _) = client.receive::<M>().await?;
        let Some(stage) = update.stage else { return Ok(update) };
        if stage != shown.0 || shown.1.elapsed() >= PROGRESS_INTERVAL {
            let left = update.remaining_bytes.map(|bytes| format!(", {} left", size(bytes)));
            output.note(format!("==> {stage}{}", left.unwrap_or_default()));
            shown = (stage, Instant::now());
        }
    }
}
