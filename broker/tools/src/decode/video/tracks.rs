//! Lists the tracks of a valid video, and decodes them for a comparison or a conversion.

use std::{collections::HashMap, io::Read};

use anyhow::{Context, Result};
use serde::Deserialize;
use stillmade_formats::media::{Facts, MediaType};

use super::{Disposition, Ffprobe};
use crate::{
    program::{FfmpegCommand, Output, ffmpeg},
    sound::Sound,
};

const ENTRIES: &str = "stream=index,codec_type,codec_name,pix_fmt,channels,sample_rate\
    :stream_disposition=attached_pic:stream_tags=alpha_mode";
/// FFmpeg's names for the pixel formats that can hold alpha start with one of these.
const ALPHA_FORMATS: [&str; 10] =
    ["yuva", "gbrap", "rgba", "bgra", "argb", "abgr", "ya", "ayuv", "vuya", "pal8"];
const BLOCK_BYTES: u64 = 1 << 20;

pub struct Tracks<'a> {
    pub path: &'a str,
    pub demuxer: &'static str,
    /// The tracks of moving pictures. A cover image is not one of them.
    pub pictures: Vec<Track>,
    pub sounds: Vec<Track>,
}

#[derive(Deserialize)]
struct ProbedFile {
    streams: Vec<Track>,
}

#[derive(Deserialize)]
pub struct Track {
    index: u32,
    codec_type: Option<String>,
    #[serde(default)]
    pub codec_name: String,
    #[serde(default)]
    pix_fmt: String,
    #[serde(default)]
    channels: u32,
    sample_rate: Option<String>,
    disposition: Disposition,
    #[serde(default)]
    tags: HashMap<String, String>,
}

/// The RGBA pixels of all frames of a track.
pub struct Pixels(Output);

impl<'a> Tracks<'a> {
    pub fn of(path: &'a str, facts: &Facts) -> Result<Self> {
        let container = facts.container.as_deref().and_then(MediaType::of_extension);
        let demuxer = super::demuxer(container.context("it has no container")?);
        let ProbedFile { streams } = Ffprobe { path, demuxer }.entries(ENTRIES)?;
        let (mut pictures, mut sounds) = (Vec::new(), Vec::new());
        for track in streams {
            match track.codec_type.as_deref() {
                Some("video") if track.disposition.attached_pic == 0 => pictures.push(track),
                Some("audio") => sounds.push(track),
                _ => {}
            }
        }
        Ok(Self { path, demuxer, pictures, sounds })
    }

    pub fn pixels(&self, track: &Track) -> Result<Pixels> {
        let (mut command, index) = (ffmpeg(), track.index);
        if let Some(decoder) = track.alpha_decoder() {
            command.options(&format!("-c:{index} {decoder}"));
        }
        let options = format!("-map 0:{index} -fps_mode passthrough -pix_fmt rgba");
        command.input(self.demuxer, self.path).options(&options).pipe("rawvideo").map(Pixels)
    }

    /// `position` is the track's position in [`Self::sounds`].
    pub fn sound(&self, position: usize, sample_rate: u32) -> Result<Sound> {
        let channels = self.sounds[position].channels;
        Sound::of_ffmpeg(self.demuxer, self.path, position, channels, sample_rate)
    }

    /// Many recorders declare alpha for pictures that are opaque, so this looks at the pixels.
    pub fn has_transparency(&self) -> Result<bool> {
        for track in self.pictures.iter().filter(|it| it.declares_alpha()) {
            let mut pixels = self.pixels(track)?;
            while let block @ [_, ..] = &pixels.next_block()?[..] {
                if block.iter().any(|[.., alpha]| *alpha < u8::MAX) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

impl Track {
    pub fn sample_rate(&self) -> Option<u32> {
        self.sample_rate.as_ref()?.parse().ok().filter(|_| self.channels > 0)
    }

    /// Whether a sample has more than 8 bits. The name of such a pixel format ends in a byte order,
    /// and otherwise only the names of packed formats such as `rgb565le` do.
    pub fn is_deep(&self) -> bool {
        let name = self.pix_fmt.strip_suffix("le").or(self.pix_fmt.strip_suffix("be"));
        name.is_some_and(|it| !["444", "555", "565"].iter().any(|bits| it.ends_with(bits)))
    }

    fn declares_alpha(&self) -> bool {
        self.alpha_decoder().is_some()
            || ALPHA_FORMATS.iter().any(|it| self.pix_fmt.starts_with(it))
    }

    /// WebM stores the alpha of VP8 and VP9 beside the frames, where only libvpx looks for it.
    fn alpha_decoder(&self) -> Option<&'static str> {
        self.tags
            .iter()
            .find(|(key, value)| key.eq_ignore_ascii_case("alpha_mode") && *value != "0")?;
        match self.codec_name.as_str() {
            "vp8" => Some("libvpx"),
            "vp9" => Some("libvpx-vp9"),
            _ => None,
        }
    }
}

impl Pixels {
    /// Returns an empty block at the end. Every block but the last has the same length.
    pub fn next_block(&mut self) -> Result<Vec<[u8; 4]>> {
        let mut bytes = Vec::new();
        self.0.by_ref().take(BLOCK_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes.as_chunks().0.to_vec())
    }
}
