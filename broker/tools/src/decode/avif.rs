//! Has FFmpeg decode a still or an animated AVIF image. FFmpeg gives the colours, the alpha and
//! each tile as separate streams, so they are put together here.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frame, Frames, Timeline},
    orientation::Orientation,
    program::{FfmpegCommand, ffmpeg},
    video::{self, Ffprobe, mp4::Mp4},
};

/// FFmpeg holds several copies of a frame while it converts the colours.
const MAX_PIXELS: u64 = 1 << 26;
const ENTRIES: &str = "stream=index,width,height,pix_fmt,nb_frames,time_base\
    :stream_disposition=default,dependent:stream_group_component:subcomponent";

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Frames(frames) };

#[derive(Deserialize)]
struct ProbedFile {
    streams: Vec<Stream>,
    #[serde(default)]
    stream_groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Stream {
    index: usize,
    width: Option<u32>,
    height: Option<u32>,
    pix_fmt: Option<String>,
    nb_frames: Option<String>,
    time_base: String,
    disposition: Disposition,
}

#[derive(Deserialize)]
struct Disposition {
    default: u8,
    dependent: u8,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    components: Vec<Grid>,
}

#[derive(Deserialize)]
struct Grid {
    width: u32,
    height: u32,
    subcomponents: Vec<Tile>,
}

#[derive(Deserialize)]
struct Tile {
    stream_index: usize,
    tile_horizontal_offset: u32,
    tile_vertical_offset: u32,
}

/// A stream or a grid of streams, which holds either colours or alpha.
struct Plane<'a> {
    /// The stream, or the grid's first one.
    stream: &'a Stream,
    size: (u32, u32),
    /// The start of a filter chain that gives the whole plane.
    source: String,
}

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let (orientation, file) = open(path)?;
    let (colours, _) = file.planes()?;
    Ffprobe { path, demuxer: "mov" }
        .run(&["-show_entries", "frame=stream_index"], |mut output| {
            Ok(io::copy(&mut output, &mut io::sink())?)
        })?;
    let mut timeline = Timeline::default();
    durations(path, colours.stream)?.into_iter().try_for_each(|it| timeline.add(it))?;
    Ok(orientation.add_to(timeline.facts(colours.size)?))
}

fn open(path: &str) -> Result<(Orientation, ProbedFile)> {
    let boxes = Mp4::open(path)?;
    let missing = boxes.missing_bytes();
    ensure!(missing == 0, "it is truncated: it declares at least {missing} more bytes");
    let [rotation, mirror] = [b"irot", b"imir"].map(|kind| boxes.image_property(kind));
    let file = Ffprobe { path, demuxer: "mov" }.entries(ENTRIES)?;
    Ok((Orientation::from_avif(rotation, mirror), file))
}

/// Returns the milliseconds of each frame that can be decoded.
fn durations(path: &str, stream: &Stream) -> Result<Vec<u32>> {
    let tick = video::fraction(&stream.time_base).context("it has no time base")?;
    let index = stream.index.to_string();
    let options = ["-select_streams", &index, "-show_entries", "frame=duration"];
    let options = [&options[..], &["-output_format", "default=noprint_wrappers=1"]].concat();
    Ffprobe { path, demuxer: "mov" }.run(&options, |output| {
        let mut durations = Vec::new();
        for line in BufReader::new(output).lines() {
            if let Some(ticks) = line?.strip_prefix("duration=") {
                let seconds = ticks.parse().unwrap_or(0.0) * tick.0 as f64 / tick.1 as f64;
                durations.push((seconds * 1000.0).round() as u32);
                frame::check_count(durations.len() as u64)?;
            }
        }
        Ok(durations)
    })
}

impl ProbedFile {
    /// Returns the plane of colours, and the plane of alpha if there is one.
    fn planes(&self) -> Result<(Plane<'_>, Option<Plane<'_>>)> {
        let grids = self.stream_groups.iter().flat_map(|group| &group.components);
        let streams = self.streams.iter().filter(|it| it.disposition.dependent == 0);
        let mut planes = Vec::from_iter(grids.filter_map(|grid| self.join(grid)));
        planes.extend(streams.filter_map(|stream| {
            let source = format!("[0:{}]null", stream.index);
            Some(Plane { stream, size: stream.width.zip(stream.height)?, source })
        }));
        // An animation also holds a still image, for viewers that cannot play it.
        let most = planes.iter().map(|it| it.stream.frames()).max();
        planes.retain(|it| Some(it.stream.frames()) == most);
        let is_main =
            |it: &Plane| it.stream.disposition.dependent + it.stream.disposition.default > 0;
        ensure!(!planes.is_empty(), "it has no image");
        let colours = planes.remove(planes.iter().position(is_main).unwrap_or(0));
        frame::check_size(
            colours.size,
            (frame::MAX_FRAME_BYTES / MAX_PIXELS).max(colours.pixel_bytes()),
        )?;
        let is_alpha = |it: &Plane| it.size == colours.size && it.format().starts_with("gray");
        let alpha = planes.into_iter().rfind(is_alpha);
        Ok((colours, alpha))
    }

    fn join(&self, Grid { width, height, subcomponents: tiles }: &Grid) -> Option<Plane<'_>> {
        let inputs = String::from_iter(tiles.iter().map(|it| format!("[0:{}]", it.stream_index)));
        let place =
            |it: &Tile| format!("{}_{}", it.tile_horizontal_offset, it.tile_vertical_offset);
        let layout = Vec::from_iter(tiles.iter().map(place)).join("|");
        let stack = match tiles.len() {
            1 => "null".into(),
            count => format!("xstack=inputs={count}:layout={layout}"),
        };
        let source = format!("{inputs}{stack},crop={width}:{height}:0:0:exact=1");
        let stream = self.streams.get(tiles.first()?.stream_index)?;
        Some(Plane { stream, size: (*width, *height), source })
    }
}

impl Stream {
    fn frames(&self) -> u64 {
        self.nb_frames.as_ref().and_then(|it| it.parse().ok()).unwrap_or(1)
    }
}

impl Plane<'_> {
    fn format(&self) -> &str {
        self.stream.pix_fmt.as_deref().unwrap_or_default()
    }

    /// Only a format of more than eight bits has a byte order in its name.
    fn pixel_bytes(&self) -> u64 {
        if self.format().ends_with("le") { 8 } else { 4 }
    }
}

fn frames(path: &str) -> Result<Frames> {
    let (orientation, file) = open(path)?;
    let (colours, alpha) = file.planes()?;
    let (size, is_deep) = (colours.size, colours.pixel_bytes() == 8);
    let [planar, grey, packed] = match is_deep {
        true => ["gbrap16le", "gray16le", "rgba64be"],
        false => ["gbrap", "gray", "rgba"],
    };
    let mut graph = format!("{},format={planar}", colours.source);
    if let Some(Plane { source, .. }) = alpha {
        graph =
            format!("{graph}[colours];{source},format={grey}[alpha];[colours][alpha]alphamerge");
    }
    let mut command = ffmpeg();
    command.arg("-noautorotate").input("mov", path).args(["-filter_complex", &graph]);
    let mut output =
        command.args(["-fps_mode", "passthrough", "-pix_fmt", packed]).pipe("rawvideo")?;
    let frame_bytes = size.0 as usize * size.1 as usize * colours.pixel_bytes() as usize;
    let durations = durations(path, colours.stream)?;
    let is_animated = durations.len() > 1;
    Ok(Box::new(durations.into_iter().map(move |milliseconds| {
        let mut bytes = vec![0; frame_bytes];
        output.read_exact(&mut bytes)?;
        let image = match is_deep {
            true => frame::of_words(size, 4, frame::big_endian_words(&bytes))?,
            false => frame::of_bytes(size, 4, bytes)?,
        };
        let milliseconds = is_animated.then_some(milliseconds);
        Ok(Frame { milliseconds, ..Frame::still(orientation.show(image)) })
    })))
}
