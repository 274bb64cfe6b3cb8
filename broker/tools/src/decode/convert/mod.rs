//! Converts a file to another type of its kind. A conversion that would drop a frame, a page, a
//! channel or text is refused.

pub mod meshes;
pub mod pictures;
pub mod sounds;
pub mod videos;

use std::{fs, path::Path};

use anyhow::{Result, bail, ensure};
use stillmade_formats::media::MediaType;
use tempfile::TempPath;

use crate::{
    decoder::{Content, TypedFile, decode},
    font, pdf, svg,
};

pub fn convert(source: &TypedFile, target: &TypedFile) -> Result<()> {
    let (from, to, path) = (source.media_type, target.media_type, source.path.as_str());
    ensure!(from.packages_to_convert(to).is_some(), "{from} cannot be converted to {to}");
    // The readers of content trust that the file is whole.
    let facts = decode(source)?;
    let count = facts.frames.or(facts.pages).unwrap_or(1);
    match source.content()? {
        _ if from == MediaType::Svg => pictures::write(svg::draw_faithfully(path)?, count, target),
        _ if from == MediaType::Pdf => pictures::write(pdf::draw_faithfully(path)?, count, target),
        Content::Frames(read) => pictures::write(read(path)?, count, target),
        Content::Sound(read) => sounds::write(read(path)?, target),
        Content::Video => videos::convert(path, &facts, target),
        Content::Mesh(read) => meshes::write_stl(&read(path)?, &target.path),
        Content::Parts(_) => unpack_font(path, target),
    }
}

fn unpack_font(path: &str, target: &TypedFile) -> Result<()> {
    let font = font::unpack(path)?;
    match MediaType::of_content(&font) {
        // OpenType includes TrueType, but not the other way round.
        Some(MediaType::Ttf) => Ok(fs::write(&target.path, font)?),
        Some(found) if found == target.media_type => Ok(fs::write(&target.path, font)?),
        _ => bail!("its outlines cannot be stored as {}", target.media_type),
    }
}

/// Makes a file that is removed when the value is dropped. It lies beside the target, because there
/// is more room there than in `/tmp`.
pub fn scratch_file(target: &TypedFile, media_type: MediaType) -> Result<(TypedFile, TempPath)> {
    let folder = Path::new(&target.path).parent().unwrap_or(Path::new("."));
    let guard = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    Ok((TypedFile { path: guard.to_string_lossy().into_owned(), media_type }, guard))
}
