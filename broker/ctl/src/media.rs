//! `stillmadectl media`.

use std::{fs, path::Path};

use serde::de::IgnoredAny;
use serde_json::json;
use stillmade_domain::Cause;
use stillmade_package::{Port, extension_of};
use stillmade_protocol::{
    Label,
    media::{Facts, MediaType},
    worker::{Asset, Conclusion, JobResult, Media, Outcome, Submit},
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
        required.is_some_and(|required| !asset.mime_type.stands_in_for(required))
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

/// Imports a file as an asset for a port.
pub async fn import(project: Option<&Label>, port: &Port, file: &Path) -> Result<Asset> {
    let by_content = MediaType::of_file(open_regular(file)?).at_path(file)?;
    if let Some(found) = by_content.filter(|it| !it.can_be_text() && !port.kind.takes(*it)) {
        let taken = MediaType::all().filter(|it| port.kind.takes(*it)).map(MediaType::extension);
        let (kind, taken) = (port.kind, Vec::from_iter(taken).join(", "));
        return Err(CommandError::at(
            file,
            format!("it is {found}, and the port takes {kind}: {taken}"),
        ));
    }
    let claimed = port.type_to_claim(&file.to_string_lossy(), by_content);
    let Conclusion { outcome, failure, mut assets, .. } =
        decode(project, file, claimed).await?.conclusion;
    assets.pop().ok_or_else(|| {
        let status = ExitStatus::from(outcome).fault_or(ExitStatus::Refused);
        CommandError::at(file, failure.unwrap_or_default().message).with_status(status)
    })
}

fn extension(file: &Path) -> Option<String> {
    extension_of(&file.file_name()?.to_string_lossy())
}

pub async fn upload(file: &Path, mime_type: MediaType) -> Result<Media> {
    let most = mime_type.max_bytes();
    if fs::metadata(file).at_path(file)?.len() > most {
        return Err(CommandError::at(file, format!("the limit for {mime_type} is {most} bytes")));
    }
    let extension = extension(file).filter(|_| mime_type == MediaType::Other);
    Ok(Media { blob: transfer::upload(file).await?, mime_type, extension })
}

async fn decode(project: Option<&Label>, file: &Path, mime_type: MediaType) -> Result<JobResult> {
    let media = Some(upload(file, mime_type).await?.into());
    job::run_quietly(Submit { project: project.cloned(), media, ..Submit::default() }).await
}

/// Finds a file's type from its first bytes, or else from its extension. Using the extension means
/// that an error page saved as `photo.png` is refused, instead of being read as text.
pub fn known_type(file: &Path) -> Result<Option<MediaType>> {
    let by_content = MediaType::of_file(open_regular(file)?).at_path(file)?;
    let by_extension = extension(file).and_then(|it| MediaType::of_extension(&it));
    // A note may well begin with a quoted SVG, so a text's name counts for more than its start.
    let is_text = by_extension == Some(MediaType::Text);
    Ok(by_content
        .filter(|it| !(is_text && it.can_be_text()))
        .or(by_extension)
        .filter(|it| *it != MediaType::Other))
}

fn guess_type(file: &Path) -> Result<MediaType> {
    Ok(known_type(file)?.unwrap_or_else(|| text_or_json(file)))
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
    let rate =
        facts.frame_rate.as_ref().map(|rate| format!(" at {about}{rate}")).unwrap_or_default();
    let sound = facts.channels.zip(facts.sample_rate);
    let parts = [
        facts.codec.clone(),
        facts.width.zip(facts.height).map(|(width, height)| format!("{width} by {height} pixels")),
        facts.rotation.filter(|it| *it > 0).map(|it| format!("turned {it} degrees")),
        facts.mirrored.map(|_| "mirrored".into()),
        facts.frames.map(|it| counted(it, "frame") + &rate),
        sound.map(|(n, rate)| format!("{n}-channel sound at {rate} Hz")),
        facts.milliseconds.map(|it| format!("{:.3} s", it as f64 / 1000.0)),
        facts.pages.map(|it| counted(it, "page")),
        facts.triangles.map(|it| counted(it, "triangle")),
        facts.rows.map(|it| counted(it, "row")),
        facts.columns.map(|it| counted(it, "column")),
        facts.family.as_ref().map(|it| format!("{it:?}")),
        facts.glyphs.map(|it| counted(it, "glyph")),
        facts.decoded.map(|_| "not decoded".into()),
    ];
    parts.into_iter().flatten().map(|part| part + ", ").collect()
}
