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
    let mut worker = worker::connect().await?;
    let mut files = Vec::new();
    for local in &paths {
        let name = local.file_name().ok_or("it is not a regular file").map_err(Stop::at(local))?;
        let name = name.to_str().ok_or("its name is not UTF-8").map_err(Stop::at(local))?;
        if files.iter().any(|file: &wire::File| file.path.as_str() == name) {
            return Err(Stop::at(local)(
                "another --file has the same name, and /app has no folders",
            ));
        }
        files.push(
            worker::upload_file(&mut worker, local, name.parse().map_err(Stop::at(local))?).await?,
        );
    }
    let exec = wire::Exec { command, files: Some(files), outputs: Some(outputs), runtime };
    let request = Submit { exec: Some(exec), ..Submit::default() };
    Ok(job::run(worker, request, job, Style::Transparent, output).await?.outcome.into())
}
