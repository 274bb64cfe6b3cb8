//! `stillmadectl exec`.

use stillmade_protocol::worker::{self as wire, Submit};

use crate::{
    arguments::Exec,
    job::{self, Style},
    output::Output,
    stop::{Status, Stop},
    worker,
};

pub async fn exec(arguments: Exec, output: Output) -> Result<Status, Stop> {
    let Exec { files: paths, outputs, runtime, job, command } = arguments;
    job::check_destination(&job, &outputs)?;
    let files = worker::upload_by_name(&mut worker::connect().await?, &paths).await?;
    let exec =
        wire::Exec { command, files: Some(files), outputs: Some(outputs), runtime, fresh: None };
    let request = Submit { exec: Some(exec), ..Submit::default() };
    Ok(job::run(request, job, Style::Transparent, output).await?.outcome.into())
}
