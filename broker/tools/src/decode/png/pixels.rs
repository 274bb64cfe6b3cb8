//! Gives the pixels of a PNG, and plays an animated one.

use std::{io::Cursor, iter};

use anyhow::{Context, Result};
use image::{DynamicImage, ImageBuffer, Rgba, imageops};
use png::{BitDepth, BlendOp, DisposeOp, Transformations};

use crate::frame::{self, Frame, Frames};

type Reader = png::Reader<Cursor<Vec<u8>>>;

pub fn frames_of(bytes: Vec<u8>) -> Result<Frames> {
    let mut decoder = super::open(bytes);
    decoder.set_transformations(Transformations::EXPAND);
    let mut reader = decoder.read_info()?;
    let (size, orientation) = (reader.info().size(), super::orientation(reader.info()));
    if let Some(animation) = reader.info().animation_control {
        return play(reader, animation.num_frames);
    }
    let is_huge = frame::check_size(size, pixel_bytes(&reader)).is_err();
    if is_huge && !reader.info().interlaced && orientation.is_none_or(|it| it == Default::default())
    {
        let rows = iter::repeat_with(move || {
            let row = reader.next_row()?.context("a row is missing")?.data().to_vec();
            to_image(&reader, (size.0, 1), row)
        });
        let bands = Box::new(rows.take(size.1 as usize));
        return Ok(frame::only(Frame { size, milliseconds: None, bands }));
    }
    Ok(frame::only(Frame::still(orientation.unwrap_or_default().show(next_image(&mut reader)?))))
}

fn play(mut reader: Reader, mut frames_left: u32) -> Result<Frames> {
    let (width, height) = reader.info().size();
    frame::check_canvas((width, height))?;
    if reader.info().frame_control.is_none() {
        // This still image is only for viewers that cannot play the animation.
        next_image(&mut reader)?;
    }
    let orientation = super::orientation(reader.info()).unwrap_or_default();
    let mut canvas = ImageBuffer::<Rgba<u16>, _>::new(width, height);
    Ok(frame::frames_from(move || {
        let Some(left) = frames_left.checked_sub(1) else { return Ok(None) };
        frames_left = left;
        let patch = next_image(&mut reader)?;
        let (is_deep, mut patch) = (frame::has_16_bits(&patch), patch.into_rgba16());
        let control = reader.info().frame_control.context("a frame has no header")?;
        let (x, y, mut shown) = (control.x_offset.into(), control.y_offset.into(), canvas.clone());
        match control.blend_op {
            BlendOp::Source => imageops::replace(&mut shown, &patch, x, y),
            BlendOp::Over => imageops::overlay(&mut shown, &patch, x, y),
        }
        if control.dispose_op != DisposeOp::Previous {
            canvas.clone_from(&shown);
        }
        if control.dispose_op == DisposeOp::Background {
            patch.fill(0);
            imageops::replace(&mut canvas, &patch, x, y);
        }
        let shown = DynamicImage::from(shown);
        let shown = if is_deep { shown } else { shown.into_rgba8().into() };
        Ok(Some(Frame::timed(orientation.show(shown), super::milliseconds(&control))))
    }))
}

fn next_image(reader: &mut Reader) -> Result<DynamicImage> {
    frame::check_size(reader.info().size(), pixel_bytes(reader))?;
    let mut bytes = vec![0; reader.output_buffer_size().context("it is too large")?];
    let stored = reader.next_frame(&mut bytes)?;
    bytes.truncate(stored.buffer_size());
    to_image(reader, (stored.width, stored.height), bytes)
}

fn pixel_bytes(reader: &Reader) -> u64 {
    let (colour, depth) = reader.output_color_type();
    colour.samples() as u64 * depth as u64 / 8
}

fn to_image(reader: &Reader, size: (u32, u32), bytes: Vec<u8>) -> Result<DynamicImage> {
    match reader.output_color_type() {
        (colour, BitDepth::Sixteen) => {
            frame::of_words(size, colour.samples(), frame::big_endian_words(&bytes))
        }
        (colour, _) => frame::of_bytes(size, colour.samples(), bytes),
    }
}
