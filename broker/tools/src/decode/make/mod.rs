//! Makes up a small file from a seed. Reviews use such files as inputs that no adapter can know.

mod documents;
mod models;
mod pictures;
mod sounds;

use std::fs;

use anyhow::{Result, bail};
use fastrand::Rng;
use stillmade_formats::media::{FileKind, MediaType};

use crate::{
    convert::{self, scratch_file, videos::Container},
    decoder::TypedFile,
    frame::{self, Frame},
    program::{FfmpegCommand, ffmpeg},
};

const VIDEO_FRAMES: u32 = 24;
const ANIMATION_FRAMES: u32 = 4;
const ANIMATION_FRAME_MILLISECONDS: u32 = 100;

pub fn make(seed: u64, target: &TypedFile) -> Result<()> {
    let (rng, to) = (&mut Rng::with_seed(seed), target.media_type);
    let bytes = match to {
        MediaType::Text => documents::text(rng).into(),
        MediaType::Json => documents::json(rng).into(),
        MediaType::Csv => documents::table(rng).into(),
        MediaType::Svg => pictures::Scene::new(rng).svg().into(),
        MediaType::Pdf => documents::pdf(rng).into(),
        MediaType::Obj => models::Solid::new(rng).obj().into(),
        MediaType::Gltf => models::Solid::new(rng).gltf().into(),
        MediaType::Glb => models::Solid::new(rng).glb(),
        MediaType::Stl => {
            return convert::meshes::write_stl(&models::Solid::new(rng).mesh()?, &target.path);
        }
        MediaType::Apng => {
            let scene = pictures::Scene::new(rng);
            let frame = move |index| {
                Ok(Frame::timed(scene.draw(index).into(), ANIMATION_FRAME_MILLISECONDS))
            };
            let frames = Box::new((0..ANIMATION_FRAMES).map(frame));
            return convert::pictures::write(frames, ANIMATION_FRAMES.into(), target);
        }
        _ if to.is_raster() => {
            let frame = Frame::still(pictures::Scene::new(rng).draw(0).into());
            return convert::pictures::write(frame::only(frame), 1, target);
        }
        _ if to.kind() == FileKind::Audio => {
            return convert::sounds::write(sounds::tones(rng), target);
        }
        _ if to.is_video() => return make_video(rng, target),
        _ => bail!("no file of the type {to} can be made up"),
    };
    Ok(fs::write::<_, Vec<u8>>(&target.path, bytes)?)
}

fn make_video(rng: &mut Rng, target: &TypedFile) -> Result<()> {
    let (pixels, _pixels_guard) = scratch_file(target, MediaType::Other)?;
    let (sound, _sound_guard) = scratch_file(target, MediaType::Wav)?;
    let scene = pictures::Scene::new(rng);
    fs::write(
        &pixels.path,
        Vec::from_iter((0..VIDEO_FRAMES).flat_map(|it| scene.draw(it).into_raw())),
    )?;
    convert::sounds::write(sounds::tones(rng), &sound)?;

    let (container, mut command) = (Container::of(target.media_type), ffmpeg());
    let size = format!("{}x{}", pictures::WIDTH, pictures::HEIGHT);
    command.options(&format!("-pixel_format rgb24 -video_size {size} -framerate {VIDEO_FRAMES}"));
    command.input("rawvideo", &pixels.path).input("wav", &sound.path).options("-pix_fmt yuv420p");
    command.options(container.video_encoder).options(container.audio_encoder);
    command.write(container.muxer, &target.path)
}
