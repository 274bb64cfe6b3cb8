//! `stillmadectl media`.

use std::{fs, path::Path};

use serde_json::json;
use stillmade_package::PortType;
use stillmade_protocol::{
    Label,
    media::{Facts, MediaType},
    worker::{Asset, Conclusion, JobResult, Media, Submit},
};

use crate::{
    job,
    output::{Output, counted},
    stop::{Status, Stop},
    worker::{self, Worker},
};

pub async fn check(
    file: &Path,
    media_type: Option<MediaType>,
    output: Output,
) -> Result<Status, Stop> {
    let media_type = media_type.or_else(|| by_extension(file));
    let media_type = media_type
        .ok_or("its extension names no format that the worker reads; give --type")
        .map_err(Stop::at(file))?;
    let JobResult { conclusion, receipt } =
        decode(&mut worker::connect().await?, None, file, media_type).await?;
    let Conclusion { outcome, failure, assets, usage, .. } = conclusion;
    let asset = assets.first();
    output.document(&json!({
        "valid": asset.is_some(), "outcome": outcome, "failure": failure,
        "asset": asset, "usage": usage, "receipt": receipt,
    }));
    if let Some(Asset { mime_type, bytes, sha256, facts, .. }) = asset {
        let (file, facts) = (file.display(), describe(facts));
        output
            .text(&format!("{file}: valid {mime_type}, {facts}{bytes} bytes, SHA-256 {sha256}\n"));
    }
    if let Some(failure) = failure {
        output.note(format!("stillmadectl: {}: {}", file.display(), failure.message));
    }
    Ok(outcome.into())
}

/// Makes a file an asset that a port of this type can take.
pub async fn import(
    worker: &mut Worker,
    project: Option<&Label>,
    port: PortType,
    file: &Path,
) -> Result<Asset, Stop> {
    let usual = match port {
        PortType::Video => MediaType::Mp4,
        PortType::Audio => MediaType::Wav,
        _ => MediaType::Png,
    };
    let media_type =
        by_extension(file).filter(|it| PortType::of_file(*it) == port).unwrap_or(usual);
    let Conclusion { outcome, failure, mut assets, .. } =
        decode(worker, project, file, media_type).await?.conclusion;
    assets.pop().ok_or_else(|| {
        let status =
            if Status::from(outcome) == Status::Fault { Status::Fault } else { Status::Refused };
        Stop::new(status, format!("{}: {}", file.display(), failure.unwrap_or_default().message))
    })
}

async fn decode(
    worker: &mut Worker,
    project: Option<&Label>,
    file: &Path,
    mime_type: MediaType,
) -> Result<JobResult, Stop> {
    let most = mime_type.max_bytes();
    if fs::metadata(file).map_err(Stop::at(file))?.len() > most {
        return Err(Stop::at(file)(format!("the limit for {mime_type} is {most} bytes")));
    }
    let media = Some(Media { blob: worker::upload(worker, file).await?, mime_type });
    job::run_quietly(worker, Submit { project: project.cloned(), media, ..Submit::default() }).await
}

fn by_extension(file: &Path) -> Option<MediaType> {
    MediaType::of_extension(file.extension()?.to_str()?)
}

fn describe(facts: &Facts) -> String {
    let about = if facts.variable_rate == Some(true) { "a varying " } else { "" };
    let parts = [
        facts.codec.clone(),
        facts.width.zip(facts.height).map(|(width, height)| format!("{width} by {height} pixels")),
        facts.rotation.filter(|it| *it > 0).map(|it| format!("turned {it} degrees")),
        facts
            .frames
            .zip(facts.frame_rate.as_ref())
            .map(|(n, rate)| format!("{} at {about}{rate}", counted(n, "frame"))),
        facts
            .channels
            .zip(facts.sample_rate)
            .map(|(n, rate)| format!("{n}-channel sound at {rate} Hz")),
        facts.milliseconds.map(|it| format!("{:.3} s", it as f64 / 1000.0)),
    ];
    parts.into_iter().flatten().map(|part| part + ", ").collect()
}
