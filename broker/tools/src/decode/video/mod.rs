//! Has the runtime's FFmpeg decode every frame of a video, and every sample of its sound.

mod complaints;
pub mod mp4;
pub mod tracks;

use std::{
    io::{self, BufRead, BufReader, Read},
    process::{ChildStdout, Command},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use stillmade_formats::media::{Facts, MediaType};

use self::{complaints::Complaints, mp4::Mp4};
use crate::{
    decoder::{Content, Decoder},
    orientation::Orientation,
    program::{FfmpegCommand, Program},
};

/// The most pixels in one frame, which is 8,192 squared.
const MAX_PIXELS: &str = "67108864";
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Muxers round a declared duration, and count the priming of the sound in different ways.
const DURATION_TOLERANCE_SECONDS: f64 = 0.25;
const HEADER_ENTRIES: &str = "stream=index,codec_type,codec_name,width,height,r_frame_rate,\
    avg_frame_rate,time_base,channels,sample_rate:stream_disposition=attached_pic\
    :stream_side_data=displaymatrix:format=duration";
const FRAME_ENTRIES: &str = "frame=stream_index,best_effort_timestamp,duration";

#[derive(Deserialize)]
struct ProbedFile {
    streams: Vec<ProbedStream>,
    format: ProbedContainer,
}

#[derive(Deserialize)]
struct ProbedContainer {
    /// The duration is in seconds. For a fragmented MP4, FFmpeg adds up the fragments that it
    /// finds.
    duration: Option<String>,
}

#[derive(Deserialize)]
struct ProbedStream {
    index: u32,
    codec_type: Option<String>,
    codec_name: Option<String>,
    width: Option<u32>,
    height: Option<u32>,
    r_frame_rate: String,
    avg_frame_rate: String,
    time_base: String,
    channels: Option<u32>,
    sample_rate: Option<String>,
    disposition: Disposition,
    #[serde(default)]
    side_data_list: Vec<SideData>,
}

#[derive(Deserialize)]
struct Disposition {
    attached_pic: u8,
}

#[derive(Deserialize)]
struct SideData {
    displaymatrix: Option<String>,
}

/// When the frames are shown, in the stream's own ticks.
#[derive(Default)]
struct FrameTiming {
    frames: u64,
    first: i64,
    last: i64,
    /// When the last frame stops being shown.
    end: i64,
    /// The shortest and the longest time between two frames.
    gaps: Option<(i64, i64)>,
}

pub const DECODER: Decoder = Decoder { decode, has_signature: true, content: Content::Video };

pub fn decode(container: MediaType, path: &str) -> Result<Facts> {
    let mp4 = (demuxer(container) == "mov").then(|| Mp4::open(path)).transpose()?;
    if let Some(bytes @ 1..) = mp4.as_ref().map(Mp4::missing_bytes) {
        bail!("it is truncated: it declares at least {bytes} more bytes");
    }
    let ffprobe = Ffprobe { path, demuxer: demuxer(container) };
    let ProbedFile { streams, format } = ffprobe.header()?;
    if let Some(declared) = mp4.as_ref().and_then(Mp4::declared_seconds)
        && let Some(found) = format.duration.and_then(|it| it.parse::<f64>().ok())
        && found + DURATION_TOLERANCE_SECONDS < declared
    {
        bail!("it is truncated after {found:.1} of its {declared:.1} seconds");
    }

    let first = |kind| {
        let is_it = |it: &&ProbedStream| it.codec_type.as_deref() == Some(kind);
        streams.iter().filter(is_it).find(|it| it.disposition.attached_pic == 0)
    };
    let (video, audio) = (first("video").context("it has no video stream")?, first("audio"));
    // The selector V leaves out cover images. The worker checks neither covers nor subtitles.
    let timing = ffprobe.frames("V", |output| FrameTiming::read(output, video.index))?;
    if audio.is_some() {
        ffprobe.frames("a", |mut output| Ok(io::copy(&mut output, &mut io::sink())?))?;
    }
    ensure!(timing.frames > 0, "it has no frame that can be decoded");
    let (rate, is_variable) = timing.rate(video).context("it has no frame rate")?;
    let seconds = match fraction(&video.time_base).filter(|_| is_variable) {
        Some(tick) => (timing.end as f64 - timing.first as f64) * value(tick),
        None => timing.frames as f64 / value(rate),
    };
    let matrix = video.side_data_list.iter().find_map(|it| it.displaymatrix.as_deref());
    let orientation = matrix.and_then(Orientation::from_display_matrix).unwrap_or_default();
    Ok(orientation.add_to(Facts {
        width: video.width,
        height: video.height,
        container: Some(container.extension().into()),
        codec: video.codec_name.clone(),
        frames: Some(timing.frames),
        frame_rate: Some(format!("{}/{}", rate.0, rate.1)),
        variable_rate: Some(is_variable),
        milliseconds: Some((seconds * 1000.0).round() as u64),
        channels: audio.and_then(|it| it.channels),
        sample_rate: audio.and_then(|it| it.sample_rate.as_ref()?.parse().ok()),
        ..Facts::default()
    }))
}

pub fn demuxer(container: MediaType) -> &'static str {
    if matches!(container, MediaType::WebM | MediaType::Mkv) { "matroska" } else { "mov" }
}

pub struct Ffprobe<'a> {
    pub path: &'a str,
    pub demuxer: &'static str,
}

impl Ffprobe<'_> {
    fn header(&self) -> Result<ProbedFile> {
        self.entries(HEADER_ENTRIES)
    }

    /// Returns the entries of the file's header that `entries` selects.
    pub fn entries<T: DeserializeOwned>(&self, entries: &str) -> Result<T> {
        self.run(&["-show_entries", entries, "-output_format", "json"], |output| {
            Ok(serde_json::from_reader(BufReader::new(output.take(MAX_HEADER_BYTES)))?)
        })
    }

    /// Decodes the streams that `selector` picks, and gives `read` a line for each frame.
    fn frames<T>(&self, selector: &str, read: impl FnOnce(ChildStdout) -> Result<T>) -> Result<T> {
        let entries = ["-show_entries", FRAME_ENTRIES, "-output_format", "csv=print_section=0"];
        self.run(&[&["-select_streams", selector][..], &entries].concat(), read)
    }

    pub fn run<T>(
        &self,
        options: &[&str],
        read: impl FnOnce(ChildStdout) -> Result<T>,
    ) -> Result<T> {
        let mut command = Command::new("ffprobe");
        command.args(["-hide_banner", "-loglevel", complaints::LOG_LEVEL]);
        command.args(["-max_pixels", MAX_PIXELS]).args(options).input(self.demuxer, self.path);
        let (mut ffprobe, output) =
            Program::start(&mut command, |log| Complaints::read(BufReader::new(log)))?;
        let value = read(output);
        let (status, Complaints { damage, first_error }) = ffprobe.wait()?;
        match (damage, first_error) {
            (None, _) if status.success() => value,
            (Some(reason), _) | (None, Some(reason)) => bail!(reason),
            (None, None) => bail!("ffprobe ended with {status}"),
        }
    }
}

impl FrameTiming {
    fn read(output: impl Read, stream: u32) -> Result<Self> {
        let (mut timing, prefix) = (Self::default(), format!("{stream},"));
        for line in BufReader::new(output).lines() {
            let line = line?;
            let Some(fields) = line.strip_prefix(&prefix) else { continue };
            let mut fields = fields.split(',').map(|it| it.parse().ok());
            timing.add(fields.next().flatten().context("one of its frames has no time")?);
            timing.end = timing.last.saturating_add(fields.next().flatten().unwrap_or(0));
        }
        Ok(timing)
    }

    fn add(&mut self, time: i64) {
        let gap = time.saturating_sub(self.last);
        match (self.frames, self.gaps.unwrap_or((gap, gap))) {
            (0, _) => self.first = time,
            (_, (least, most)) => self.gaps = Some((least.min(gap), most.max(gap))),
        }
        (self.frames, self.last) = (self.frames + 1, time);
    }

    /// Returns the frame rate, and whether the rate varies. A constant rate is taken as declared,
    /// because Matroska rounds each time to a millisecond. A variable rate is the average.
    fn rate(&self, stream: &ProbedStream) -> Option<((u64, u64), bool)> {
        let declared = [&stream.r_frame_rate, &stream.avg_frame_rate].map(|it| fraction(it));
        let (mut declared, tick) = (declared.into_iter().flatten(), fraction(&stream.time_base)?);
        let Some((least, most)) = self.gaps else { return Some((declared.next()?, false)) };
        let span = u64::try_from(self.last.checked_sub(self.first)?).ok().filter(|it| *it > 0)?;
        let average = ((self.frames - 1).checked_mul(tick.1)?, span.checked_mul(tick.0)?);
        let distance = |rate: &(u64, u64)| (value(*rate) - value(average)).abs();
        let nearest = declared.min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let is_variable = most.saturating_sub(least) > (least / 10).max(1);
        Some((nearest.filter(|_| !is_variable).unwrap_or(reduced(average)), is_variable))
    }
}

pub fn fraction(text: &str) -> Option<(u64, u64)> {
    let (above, below) = text.split_once('/')?;
    Some((above.parse().ok()?, below.parse().ok()?)).filter(|(a, b)| *a > 0 && *b > 0)
}

fn value((above, below): (u64, u64)) -> f64 {
    above as f64 / below as f64
}

fn reduced((above, below): (u64, u64)) -> (u64, u64) {
    let (mut divisor, mut rest) = (above, below);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (above / divisor, below / divisor)
}
