//! `stillmadectl build`.

use std::path::Path;

use stillmade_protocol::worker::{self as wire, Error, SealSource, SealedSource, Submit};

use crate::{
    arguments::Build,
    job::{self, Style},
    output::Output,
    stop::{Status, Stop},
    worker::{self, Worker},
};

pub async fn build(arguments: Build, output: Output) -> Result<Status, Stop> {
    let Build { source, commit, subdir, definitions, targets, test, artifacts, runtime, job } =
        arguments;
    job::check_destination(&job, &artifacts)?;
    let mut worker = worker::connect().await?;
    output.note(format!("==> verify {}", source.display()));
    let sealed = seal(&mut worker, &source, commit).await?;
    output.note(format!("Sealed {} files of commit {}", sealed.files, sealed.commit));

    let build = wire::Build {
        source: sealed.source,
        subdir: subdir.and_then(|folder| folder.0),
        // As for CMake, the last of two definitions holds.
        definitions: Some(definitions.into_iter().collect()),
        targets: Some(targets),
        test: Some(test),
        artifacts,
        runtime,
    };
    let request = Submit { build: Some(build), ..Submit::default() };
    let end = job::run(worker, request, job, Style::Narrated, output).await?;
    for file in &end.files {
        output.text(&format!("{}  {}\n", file.sha256, file.path));
    }
    Ok(end.outcome.into())
}

/// The broker reads no path of the caller's, so a folder travels as a bundle of one commit.
async fn seal(
    worker: &mut Worker,
    source: &Path,
    mut commit: Option<String>,
) -> Result<SealedSource, Stop> {
    let bundle = if source.is_dir() {
        let mut file = tempfile::NamedTempFile::new().map_err(Stop::at(&std::env::temp_dir()))?;
        let bundled =
            stillmade_source::bundle_folder(source, commit.as_deref(), file.as_file_mut());
        commit = Some(bundled.map_err(|error| Error::SourceRefused {
            cause: error.cause().into(),
            path: error.path().map(String::from),
            reason: error.to_string(),
        })?);
        worker::upload(worker, file.path()).await?
    } else if !source.exists() && source.to_string_lossy().contains(':') {
        return Err(Stop::at(source)(
            "this release fetches nothing; clone it, and name the folder",
        ));
    } else {
        worker::upload(worker, source).await?
    };
    Ok(worker.call(&SealSource { bundle, commit }).await?)
}
