//! `stillmadectl exec`.

use stillmade_protocol::worker::{self as wire, Submit};

use crate::{
    arguments::Exec,
    error::{ExitStatus, Result},
    job::{self, LogStyle},
    output::Output,
    worker,
};

pub async fn exec(arguments: Exec, output: Output) -> Result<ExitStatus> {
    let Exec { files: paths, outputs, runtime, job, command } = arguments;
    job::check_destination(&job, &outputs)?;
    let files = worker::upload_by_name(&mut worker::connect().await?, &paths).await?;
    let exec =
        wire::Exec { command, files: Some(files), outputs: Some(outputs), runtime, fresh: None };
    let request = Submit { exec: Some(exec), ..Submit::default() };
    Ok(job::run(request, job, LogStyle::Transparent, output).await?.outcome.into())
}
