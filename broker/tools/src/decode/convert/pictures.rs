//! Writes frames in each of the raster formats.

use std::{
    fs::{self, File},
    io::{BufWriter, Seek, Write},
    iter,
};

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageFormat, codecs::jpeg::JpegEncoder};
use stillmade_formats::media::MediaType;
use tiff::{
    encoder::{Compression, TiffEncoder, colortype},
    tags::Tag,
};

use super::scratch_file;
use crate::{
    decoder::TypedFile,
    frame::{self, Frame, Frames},
    program::{FfmpegCommand, ffmpeg},
};

const JPEG_QUALITY: u8 = 95;
/// The quantiser's scale runs from 1, which is slow and best, to 30.
const GIF_SPEED: i32 = 10;
const TIFF_PREMULTIPLIED_ALPHA: u16 = 1;
const TIFF_STRAIGHT_ALPHA: u16 = 2;

type Output = BufWriter<File>;

/// `count` is the number of frames.
pub fn write(mut frames: Frames, count: u64, target: &TypedFile) -> Result<()> {
    let (first, to) = (frames.next().context("it has no frame")??, target.media_type);
    let is_animation = first.milliseconds.is_some();
    let things = if is_animation { "frames" } else { "pages or layers" };
    ensure!(
        count == 1 || to.holds_several(is_animation),
        "it has {count} {things}, and only one can be written as {to}"
    );

    let size = first.size;
    let mut frames: Frames = Box::new(iter::once(Ok(first)).chain(frames));
    let mut only_image = || frames.next().context("it has no frame")??.into_image();
    if to == MediaType::Avif {
        return write_avif(frame::to_integers(only_image()?), target);
    }
    let mut file = BufWriter::new(File::create(&target.path)?);
    match to {
        MediaType::Png => write_png(frames, None, &mut file)?,
        MediaType::Apng => write_png(frames, Some(count as u32), &mut file)?,
        MediaType::Gif => write_gif(frames, size, &mut file)?,
        MediaType::Tiff => write_tiff(frames, &mut file)?,
        MediaType::Exr => write_exr(only_image()?, &mut file)?,
        MediaType::Jpeg => {
            let encoder = JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY);
            to_8_bits(on_white(only_image()?)).write_with_encoder(encoder)?;
        }
        MediaType::Pnm | MediaType::Pgm => write_pnm(on_white(only_image()?), to, &mut file)?,
        MediaType::Pbm => write_pbm(on_white(only_image()?), &mut file)?,
        MediaType::WebP => to_8_bits(only_image()?).write_to(&mut file, ImageFormat::WebP)?,
        MediaType::Bmp => to_8_bits(only_image()?).write_to(&mut file, ImageFormat::Bmp)?,
        _ => bail!("{to} is not a raster format"),
    }
    Ok(file.flush()?)
}

fn to_8_bits(image: DynamicImage) -> DynamicImage {
    let image = frame::to_integers(image);
    if image.color().has_alpha() { image.into_rgba8().into() } else { image.into_rgb8().into() }
}

fn on_white(image: DynamicImage) -> DynamicImage {
    let image = frame::to_integers(image);
    if !image.color().has_alpha() {
        return image;
    }
    let (is_deep, mut words) = (frame::has_16_bits(&image), image.into_rgba16());
    for pixel in words.pixels_mut() {
        let [colours @ .., alpha] = &mut pixel.0;
        for colour in colours {
            *colour = !((u32::from(!*colour) * u32::from(*alpha) + 32_767) / 65_535) as u16;
        }
    }
    let flat = DynamicImage::from(words);
    if is_deep { flat.into_rgb16().into() } else { flat.into_rgb8().into() }
}

/// PNG and PNM store the high byte of a sample first.
fn big_endian_bytes(image: DynamicImage) -> Vec<u8> {
    let (is_deep, mut bytes) = (frame::has_16_bits(&image), image.into_bytes());
    if is_deep {
        for pair in bytes.as_chunks_mut().0 {
            *pair = u16::from_ne_bytes(*pair).to_be_bytes();
        }
    }
    bytes
}

fn write_png(frames: Frames, animated_frames: Option<u32>, file: &mut Output) -> Result<()> {
    let mut images = frames
        .map(|frame| {
            let frame = frame?;
            anyhow::Ok((frame.milliseconds.unwrap_or(0), frame::to_integers(frame.into_image()?)))
        })
        .peekable();
    let first = match images.peek() {
        Some(Ok((_, image))) => image,
        _ => return images.next().context("it has no frame")?.map(drop),
    };
    let mut encoder = png::Encoder::new(file, first.width(), first.height());
    encoder.set_depth(if frame::has_16_bits(first) {
        png::BitDepth::Sixteen
    } else {
        png::BitDepth::Eight
    });
    encoder.set_color(match first.color().channel_count() {
        1 => png::ColorType::Grayscale,
        2 => png::ColorType::GrayscaleAlpha,
        3 => png::ColorType::Rgb,
        _ => png::ColorType::Rgba,
    });
    if let Some(count) = animated_frames {
        encoder.set_animated(count, 0)?;
    }
    let mut writer = encoder.write_header()?;
    for image in images {
        let (milliseconds, image) = image?;
        if animated_frames.is_some() {
            match u16::try_from(milliseconds) {
                Ok(milliseconds) => writer.set_frame_delay(milliseconds, 1000)?,
                Err(_) => writer.set_frame_delay((milliseconds / 1000).try_into()?, 1)?,
            }
        }
        writer.write_image_data(&big_endian_bytes(image))?;
    }
    Ok(writer.finish()?)
}

fn write_pnm(image: DynamicImage, to: MediaType, file: &mut Output) -> Result<()> {
    let (kind, image) = match to {
        MediaType::Pgm => ("P5", image.grayscale()),
        _ if frame::has_16_bits(&image) => ("P6", image.into_rgb16().into()),
        _ => ("P6", image.into_rgb8().into()),
    };
    let white = if frame::has_16_bits(&image) { 65_535 } else { 255 };
    write!(file, "{kind}\n{} {}\n{white}\n", image.width(), image.height())?;
    Ok(file.write_all(&big_endian_bytes(image))?)
}

fn write_pbm(image: DynamicImage, file: &mut Output) -> Result<()> {
    let greys = image.into_luma8();
    write!(file, "P4\n{} {}\n", greys.width(), greys.height())?;
    for eight in greys.chunks(greys.width() as usize).flat_map(|row| row.chunks(8)) {
        // A set bit is black, and the first pixel is the highest bit.
        let bits = eight.iter().enumerate().map(|(at, grey)| u8::from(*grey < 128) << (7 - at));
        file.write_all(&[bits.sum()])?;
    }
    Ok(())
}

fn write_gif(frames: Frames, size: (u32, u32), file: &mut Output) -> Result<()> {
    let side = |pixels| u16::try_from(pixels).ok().context("it is too large for a GIF");
    let (width, height) = (side(size.0)?, side(size.1)?);
    let mut encoder = gif::Encoder::new(file, width, height, &[])?;
    encoder.set_repeat(gif::Repeat::Infinite)?;
    let (mut milliseconds, mut hundredths) = (0, 0);
    for frame in frames {
        let frame = frame?;
        milliseconds += u64::from(frame.milliseconds.unwrap_or(0));
        let mut pixels = frame::to_integers(frame.into_image()?).into_rgba8();
        // A GIF's pixel is either opaque or clear.
        for pixel in pixels.pixels_mut() {
            pixel.0 = if pixel[3] < 128 { [0; 4] } else { [pixel[0], pixel[1], pixel[2], 255] };
        }
        let mut stored = gif::Frame::from_rgba_speed(width, height, &mut pixels, GIF_SPEED);
        // Rounding the total, and not each delay, keeps the animation's length.
        stored.delay = ((milliseconds + 5) / 10 - hundredths).try_into().unwrap_or(u16::MAX);
        hundredths += u64::from(stored.delay);
        stored.dispose = gif::DisposalMethod::Background;
        encoder.write_frame(&stored)?;
    }
    encoder.into_inner()?;
    Ok(())
}

fn write_tiff(frames: Frames, file: &mut (impl Write + Seek)) -> Result<()> {
    let mut encoder = TiffEncoder::new(file)?.with_compression(Compression::Lzw);
    for frame in frames {
        let image = frame.and_then(Frame::into_image)?;
        let (width, height, has_alpha) = (image.width(), image.height(), image.color().has_alpha());
        macro_rules! write_page {
            ($colour:ident, $samples:expr, $alpha:expr) => {{
                let mut page = encoder.new_image::<colortype::$colour>(width, height)?;
                if has_alpha {
                    page.encoder().write_tag(Tag::ExtraSamples, $alpha)?;
                }
                page.write_data(&$samples)?
            }};
        }
        let straight = TIFF_STRAIGHT_ALPHA;
        match image {
            DynamicImage::ImageLuma8(samples) => write_page!(Gray8, samples, straight),
            DynamicImage::ImageLuma16(samples) => write_page!(Gray16, samples, straight),
            DynamicImage::ImageRgb8(samples) => write_page!(RGB8, samples, straight),
            DynamicImage::ImageRgb16(samples) => write_page!(RGB16, samples, straight),
            DynamicImage::ImageRgba32F(samples) => {
                write_page!(RGBA32Float, samples, TIFF_PREMULTIPLIED_ALPHA)
            }
            _ if frame::has_16_bits(&image) => write_page!(RGBA16, image.into_rgba16(), straight),
            _ => write_page!(RGBA8, image.into_rgba8(), straight),
        }
    }
    Ok(())
}

fn write_exr(image: DynamicImage, file: &mut Output) -> Result<()> {
    use exr::prelude::{Encoding, Image, SpecificChannels, Vec2, WritableImage};
    let floats = frame::to_floats(image);
    let size = (floats.width() as usize, floats.height() as usize);
    let channels = SpecificChannels::rgba(|Vec2(x, y)| {
        <(f32, f32, f32, f32)>::from(floats.get_pixel(x as u32, y as u32).0)
    });
    let image = Image::from_encoded_channels(size, Encoding::SMALL_LOSSLESS, channels);
    Ok(image.write().non_parallel().to_buffered(file)?)
}

fn write_avif(image: DynamicImage, target: &TypedFile) -> Result<()> {
    let (raw, _guard) = scratch_file(target, MediaType::Other)?;
    let (size, is_deep) =
        (format!("{}x{}", image.width(), image.height()), frame::has_16_bits(&image));
    let pixels = image.into_rgba16();
    let is_opaque = pixels.pixels().all(|pixel| pixel[3] == u16::MAX);
    let (bytes, [packed, colour, grey]) = match is_deep {
        true => (big_endian_bytes(pixels.into()), ["rgba64be", "yuv444p12le", "gray12le"]),
        false => (DynamicImage::from(pixels).into_rgba8().into_raw(), ["rgba", "yuv444p", "gray"]),
    };
    fs::write(&raw.path, bytes)?;
    let mut command = ffmpeg();
    command.args(["-pixel_format", packed, "-video_size", &size]).input("rawvideo", &raw.path);
    command.options(&format!(
        "-map 0 -filter:0 scale=out_range=pc:out_color_matrix=bt601,format={colour}"
    ));
    command.options("-color_range pc -colorspace:0 smpte170m");
    command.options("-color_primaries:0 bt709 -color_trc:0 iec61966-2-1");
    if !is_opaque {
        command.options(&format!(
            "-map 0 -filter:1 alphaextract,format={grey},setparams=colorspace=bt709"
        ));
    }
    command
        .options("-c:v libaom-av1 -still-picture 1 -crf 6 -cpu-used 6")
        .write("avif", &target.path)
}
