//! `stillmadectl exec`.

use stillmade_protocol::worker::{self as wire, Submit};

use crate::{
    arguments::Exec,
    error::{ExitStatus, Result},
    job::{self, LogStyle},
    receipt, transfer,
};

pub async fn exec(
    Exec { files, outputs, runtime, packages, build, job, command }: Exec,
) -> Result<ExitStatus> {
    job::check_destination(job.out.as_deref(), &outputs)?;
    let build = build.as_deref().map(receipt::digest_of).transpose()?;
    let files = Some(transfer::upload_by_name(&files).await?);
    let packages = Some(packages).filter(|it| !it.is_empty());
    let exec = wire::Exec {
        command,
        files,
        outputs: Some(outputs),
        runtime,
        fresh: None,
        packages,
        build,
    };
    let request = Submit { exec: Some(exec), ..Submit::default() };
    Ok(job::run(request, &job, LogStyle::Transparent).await?.present())
}
