//! Has FFmpeg put a video into another container, and encode only what that container cannot hold.

use anyhow::{Result, ensure};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{TypedFile, decode},
    program::{FfmpegCommand, ffmpeg},
    video::{
        self,
        tracks::{Track, Tracks},
    },
};

/// How to write one of the containers.
pub struct Container {
    pub muxer: &'static str,
    /// The codecs that are copied as they are. Matroska has none listed, because it holds any.
    copied: &'static [&'static str],
    pub video_encoder: &'static str,
    pub audio_encoder: &'static str,
}

impl Container {
    pub fn of(media_type: MediaType) -> Self {
        let mp4 = Self {
            muxer: "mp4",
            copied: &["h264", "hevc", "aac"],
            video_encoder: "-c:v libx264 -preset veryfast -crf 14",
            audio_encoder: "-c:a aac -b:a 320k",
        };
        match media_type {
            MediaType::Mov => Self { muxer: "mov", ..mp4 },
            MediaType::Mkv => {
                Self { muxer: "matroska", copied: &[], audio_encoder: "-c:a flac", ..mp4 }
            }
            MediaType::WebM => Self {
                muxer: "webm",
                copied: &["vp8", "vp9", "av1", "opus", "vorbis"],
                video_encoder: "-c:v libvpx-vp9 -crf 16 -b:v 0 -cpu-used 5",
                audio_encoder: "-c:a libvorbis -q:a 9",
            },
            _ => mp4,
        }
    }
}

pub fn convert(path: &str, facts: &Facts, target: &TypedFile) -> Result<()> {
    let (tracks, container) = (Tracks::of(path, facts)?, Container::of(target.media_type));
    let is_copied = |track: &Track| {
        container.copied.is_empty() || container.copied.contains(&track.codec_name.as_str())
    };

    let mut command = ffmpeg();
    command.input(tracks.demuxer, path).options("-map 0:V -map 0:a? -fps_mode passthrough");
    // Matroska's rotation is not widely understood, so a rotated video is encoded upright.
    let is_upright = facts.rotation.unwrap_or(0) == 0 && facts.mirrored.is_none();
    let keeps_rotation = is_upright || video::demuxer(target.media_type) == "mov";
    if keeps_rotation && tracks.pictures.iter().all(is_copied) {
        command.options("-c:v copy");
    } else {
        let to = target.media_type;
        ensure!(!tracks.has_transparency()?, "its transparency would be lost in {to}");
        // Most players need 4:2:0, which cannot have an odd side.
        let is_even = [facts.width, facts.height].iter().flatten().all(|side| side % 2 == 0);
        command.options(container.video_encoder).options("-enc_time_base:v demux");
        let planes = if is_even { "yuv420p" } else { "yuv444p" };
        // The tags of a high dynamic range are carried over, and such a range needs 10 bits.
        let depth = if tracks.pictures.iter().any(Track::is_deep) { "10le" } else { "" };
        command.options(&format!("-pix_fmt {planes}{depth}"));
    }
    let is_sound_copied = tracks.sounds.iter().all(is_copied);
    command.options(if is_sound_copied { "-c:a copy" } else { container.audio_encoder });
    command.write(container.muxer, &target.path)?;

    let [had, has] = [facts.frames, decode(target)?.frames].map(|it| it.unwrap_or(0));
    ensure!(had == has, "it has {had} frames, but would have {has} as {}", target.media_type);
    Ok(())
}
