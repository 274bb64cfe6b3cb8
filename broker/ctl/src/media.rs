//! `stillmadectl media`.

use std::{fs, path::Path};

use serde::de::IgnoredAny;
use serde_json::json;
use stillmade_domain::Cause;
use stillmade_package::PortType;
use stillmade_protocol::{
    Label,
    media::{Facts, MediaType},
    worker::{Asset, Conclusion, ImportMedia, JobResult, Outcome, Submit},
};

use crate::{
    error::{AtPath, CommandError, ExitStatus, Result},
    input::{open_regular, read_text},
    job,
    output::{self, counted, note, say},
    transfer,
};

pub async fn check(file: &Path, required: Option<MediaType>) -> Result<ExitStatus> {
    let media_type = required.map_or_else(|| guess_type(file), Ok)?;
    let JobResult { conclusion, receipt } = decode(None, file, media_type).await?;
    let Conclusion { mut outcome, mut failure, mut assets, usage, .. } = conclusion;
    // The worker detects the type from the content. `--type` asks more: whether a job could declare
    // the file as that type.
    let is_other = |asset: &mut Asset| {
        required.is_some_and(|required| required != asset.mime_type && !required.is_video())
    };
    if let Some(Asset { mime_type, .. }) = assets.pop_if(is_other) {
        let message = format!("the file is refused as {media_type}: it is {mime_type}");
        (outcome, failure) = (Outcome::Failed, Some(Cause::OutputInvalid.failure(message)));
    }
    let asset = assets.first();
    output::document(&json!({
        "valid": asset.is_some(), "outcome": outcome, "failure": failure,
        "asset": asset, "usage": usage, "receipt": receipt,
    }));
    if let Some(Asset { mime_type, bytes, sha256, facts, .. }) = asset {
        let (file, facts) = (file.display(), describe(facts));
        say!("{file}: valid {mime_type}, {facts}{bytes} bytes, SHA-256 {sha256}");
    }
    if let Some(failure) = failure {
        note!("stillmadectl: {}: {}", file.display(), failure.message);
    }
    Ok(outcome.into())
}

/// Imports a file as an asset for a port of the given type.
pub async fn import(project: Option<&Label>, port: PortType, file: &Path) -> Result<Asset> {
    // This type is only a hint. The worker uses the content's real type, if the port accepts that
    // type.
    let media_type = match port {
        PortType::Video => MediaType::Mp4,
        PortType::Audio => MediaType::Wav,
        _ => MediaType::Png,
    };
    let Conclusion { outcome, failure, mut assets, .. } =
        decode(project, file, media_type).await?.conclusion;
    assets.pop().ok_or_else(|| {
        let status = ExitStatus::from(outcome).fault_or(ExitStatus::Refused);
        CommandError::at(file, failure.unwrap_or_default().message).with_status(status)
    })
}

async fn decode(project: Option<&Label>, file: &Path, mime_type: MediaType) -> Result<JobResult> {
    let most = mime_type.max_bytes();
    if fs::metadata(file).at_path(file)?.len() > most {
        return Err(CommandError::at(file, format!("the limit for {mime_type} is {most} bytes")));
    }
    let blob = transfer::upload(file).await?;
    let media = Some(ImportMedia { blob, mime_type: Some(mime_type) });
    job::run_quietly(Submit { project: project.cloned(), media, ..Submit::default() }).await
}

/// Guesses a file's type from its first bytes, or else from its extension. Using the extension
/// means that an error page saved as `photo.png` is refused, instead of being read as text.
pub fn guess_type(file: &Path) -> Result<MediaType> {
    let by_content = MediaType::of_file(open_regular(file)?).at_path(file)?;
    let by_extension = || MediaType::of_extension(file.extension()?.to_str()?);
    Ok(by_content.or_else(by_extension).unwrap_or_else(|| text_or_json(file)))
}

/// A bare number or word is JSON too, but only an object or a list is likely to be meant as JSON.
fn text_or_json(file: &Path) -> MediaType {
    let is_json = read_text(file, MediaType::Json.max_bytes()).is_ok_and(|text| {
        text.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<IgnoredAny>(&text).is_ok()
    });
    if is_json { MediaType::Json } else { MediaType::Text }
}

fn describe(facts: &Facts) -> String {
    let about = if facts.variable_rate == Some(true) { "a varying " } else { "" };
    let frames = facts.frames.zip(facts.frame_rate.as_ref());
    let sound = facts.channels.zip(facts.sample_rate);
    let parts = [
        facts.codec.clone(),
        facts.width.zip(facts.height).map(|(width, height)| format!("{width} by {height} pixels")),
        facts.rotation.filter(|it| *it > 0).map(|it| format!("turned {it} degrees")),
        facts.mirrored.map(|_| "mirrored".into()),
        frames.map(|(n, rate)| format!("{} at {about}{rate}", counted(n, "frame"))),
        sound.map(|(n, rate)| format!("{n}-channel sound at {rate} Hz")),
        facts.milliseconds.map(|it| format!("{:.3} s", it as f64 / 1000.0)),
    ];
    parts.into_iter().flatten().map(|part| part + ", ").collect()
}
