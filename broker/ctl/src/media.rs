//! `stillmadectl media`.

use std::{fs, path::Path};

use serde_json::json;
use stillmade_protocol::{
    Label,
    media::MediaType,
    worker::{Asset, Conclusion, JobResult, Media, Submit},
};

use crate::{
    job,
    output::Output,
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
        .ok_or("it is not named .png, .json or .txt; give --type")
        .map_err(Stop::at(file))?;
    let JobResult { conclusion, receipt } =
        decode(&mut worker::connect().await?, None, file, media_type).await?;
    let Conclusion { outcome, failure, assets, usage, .. } = conclusion;
    let asset = assets.first();
    output.document(&json!({
        "valid": asset.is_some(), "outcome": outcome, "failure": failure,
        "asset": asset, "usage": usage, "receipt": receipt,
    }));
    if let Some(Asset { bytes, sha256, width, height, .. }) = asset {
        let size =
            width.zip(*height).map(|(width, height)| format!("{width} by {height} pixels, "));
        let (file, size) = (file.display(), size.unwrap_or_default());
        output
            .text(&format!("{file}: valid {media_type}, {size}{bytes} bytes, SHA-256 {sha256}\n"));
    }
    if let Some(failure) = failure {
        output.note(format!("stillmadectl: {}: {}", file.display(), failure.message));
    }
    Ok(outcome.into())
}

/// Makes a PNG file an asset that a job can take.
pub async fn import_image(
    worker: &mut Worker,
    project: Option<&Label>,
    file: &Path,
) -> Result<Asset, Stop> {
    let Conclusion { outcome, failure, mut assets, .. } =
        decode(worker, project, file, MediaType::Png).await?.conclusion;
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
    match file.extension()?.to_ascii_lowercase().to_str()? {
        "png" => Some(MediaType::Png),
        "json" => Some(MediaType::Json),
        "txt" => Some(MediaType::Text),
        _ => None,
    }
}
