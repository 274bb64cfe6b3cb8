//! Decodes every layer and every resolution of an OpenEXR image.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use exr::prelude::{
    AnyChannels, FlatSamples, Layer, Levels, MetaData, ReadChannels, ReadLayers, read,
};
use image::{DynamicImage, Rgba32FImage};
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frame, Frames, MAX_FRAME_BYTES},
};

/// A frame has four floats for each pixel.
const FRAME_PIXEL_BYTES: u64 = 16;
/// All layers are in memory together.
const MAX_SAMPLE_BYTES: u64 = 2 * MAX_FRAME_BYTES;

type Part = Layer<AnyChannels<Levels<FlatSamples>>>;
/// The indices of the channels that give a picture's red, green, blue and alpha.
type Picture = [Option<usize>; 4];

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Frames(frames) };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let parts = read_parts(path)?;
    let pages = parts.iter().map(|part| pictures(part).len() as u64).sum();
    let first = parts.first().context("it has no layer")?;
    Ok(Facts { pages: Some(pages), ..frame::size_facts(size(first)) })
}

fn read_parts(path: &str) -> Result<Vec<Part>> {
    const DAMAGED: &str = "it is truncated, damaged or of a kind that is not supported";
    let mut bytes = 0_u64;
    for header in MetaData::read_from_file(path, false).context(DAMAGED)?.headers {
        ensure!(!header.deep, "it has deep samples, which are not supported; flatten it");
        let size = (header.layer_size.0.try_into()?, header.layer_size.1.try_into()?);
        frame::check_size(size, FRAME_PIXEL_BYTES)?;
        bytes += (header.layer_size.area() * header.channels.bytes_per_pixel) as u64;
        ensure!(bytes <= MAX_SAMPLE_BYTES, "its samples take more than {MAX_SAMPLE_BYTES} bytes");
    }
    let layers = read().no_deep_data().all_resolution_levels().all_channels().all_layers();
    let image = layers.all_attributes().non_parallel().from_file(path).context(DAMAGED)?;
    Ok(image.layer_data.into_vec())
}

fn size(part: &Part) -> (u32, u32) {
    (part.size.0 as u32, part.size.1 as u32)
}

/// Channels such as `diffuse.R` and `diffuse.G` make one picture. Any other channel, such as the
/// depth `Z`, is a grey picture of its own.
fn pictures(part: &Part) -> Vec<Picture> {
    let mut pictures = BTreeMap::<(bool, String), Picture>::new();
    for (index, channel) in part.channel_data.list.iter().enumerate() {
        let name = channel.name.to_string();
        let (layer, last) = name.rsplit_once('.').unwrap_or(("", &name));
        let has_red = |it: &exr::image::AnyChannel<_>| {
            it.name.to_string().strip_suffix('R') == name.strip_suffix('Y')
        };
        let (key, places) = match last {
            "R" | "r" => ((false, layer), 0..1),
            "G" | "g" => ((false, layer), 1..2),
            "B" | "b" => ((false, layer), 2..3),
            "A" | "a" => ((false, layer), 3..4),
            "Y" if !part.channel_data.list.iter().any(has_red) => ((false, layer), 0..3),
            _ => ((true, name.as_str()), 0..3),
        };
        pictures.entry((key.0, key.1.into())).or_default()[places].fill(Some(index));
    }
    pictures.into_values().collect()
}

fn frames(path: &str) -> Result<Frames> {
    Ok(Box::new(read_parts(path)?.into_iter().flat_map(|part| {
        let mut pictures = pictures(&part).into_iter();
        let mut part = Some(part);
        std::iter::from_fn(move || {
            let image = draw(part.as_ref()?, pictures.next()?);
            // The samples are freed early, to leave room for the other file of a comparison.
            part.take_if(|_| pictures.len() == 0);
            Some(Ok(Frame::still(image)))
        })
    })))
}

fn draw(part: &Part, picture: Picture) -> DynamicImage {
    let (width, height) = size(part);
    let mut image = Rgba32FImage::from_pixel(width, height, [0.0, 0.0, 0.0, 1.0].into());
    for (place, channel) in picture.into_iter().enumerate() {
        let Some(channel) = channel else { continue };
        let largest = &part.channel_data.list[channel].sample_data.levels_as_slice()[0];
        for (pixel, value) in image.pixels_mut().zip(largest.values_as_f32()) {
            pixel[place] = value;
        }
    }
    image.into()
}
