//! Has the runtime's FFmpeg decode every frame of a video, and every sample of its sound.

use std::{
    error::Error,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    process::{ChildStdout, Command, Stdio},
    thread,
};

use serde::Deserialize;
use stillmade_formats::media::{Facts, MediaType};

/// 8,192 squared.
const MAX_PIXELS: &str = "67108864";
const MAX_HEADER_BYTES: u64 = 1 << 20;
const SIGNS_OF_TRUNCATION: [&str; 3] = ["partial file", "ended prematurely", "moov atom not found"];
/// An H.264 clip that was cut without re-encoding says this at its start, and loses no frame.
const HARMLESS: &str = "mmco: unref short failure";
const HEADER_ENTRIES: &str = "stream=index,codec_type,codec_name,width,height,r_frame_rate,\
    avg_frame_rate,time_base,channels,sample_rate:stream_disposition=attached_pic\
    :stream_side_data=rotation";

type Failure = Box<dyn Error>;

#[derive(Deserialize)]
struct Header {
    streams: Vec<Stream>,
}

#[derive(Deserialize)]
struct Stream {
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
    /// Anticlockwise.
    rotation: Option<f64>,
}

/// When the frames are shown, in the stream's own ticks.
#[derive(Default)]
struct Timing {
    frames: u64,
    first: i64,
    last: i64,
    /// When the last one stops being shown.
    end: i64,
    /// The shortest and the longest time between two.
    gaps: Option<(i64, i64)>,
}

pub fn decode(claimed: MediaType, path: &str) -> Result<Facts, Failure> {
    // Naming the demuxer is what keeps a playlist from being read as one.
    let is_matroska = matches!(claimed, MediaType::WebM | MediaType::Mkv);
    let container = container(path, is_matroska)?;
    if !is_matroska && ends_inside_a_box(&File::open(path)?)? {
        return Err("it is truncated: it ends before the length that it declares".into());
    }
    let demuxer = if is_matroska { "matroska" } else { "mov" };
    let Header { streams } = probe(path, demuxer, [HEADER_ENTRIES, "json"], |output| {
        Ok(serde_json::from_reader(BufReader::new(output.take(MAX_HEADER_BYTES)))?)
    })?;
    let first = |kind| {
        let is_it = |it: &&Stream| it.codec_type.as_deref() == Some(kind);
        streams.iter().filter(is_it).find(|it| it.disposition.attached_pic == 0)
    };
    let (video, audio) = (first("video").ok_or("it has no video stream")?, first("audio"));
    let entries = ["frame=stream_index,best_effort_timestamp,duration", "csv=print_section=0"];
    let timing = probe(path, demuxer, entries, |output| Timing::read(output, video.index))?;
    if timing.frames == 0 {
        return Err("it has no frame that can be decoded".into());
    }
    let (rate, is_variable) = timing.rate(video).ok_or("it has no frame rate")?;
    let seconds = match fraction(&video.time_base).filter(|_| is_variable) {
        Some(tick) => (timing.end as f64 - timing.first as f64) * value(tick),
        None => timing.frames as f64 / value(rate),
    };
    let turned = video.side_data_list.iter().find_map(|it| it.rotation).unwrap_or(0.0);
    Ok(Facts {
        width: video.width,
        height: video.height,
        rotation: Some((-turned).round().rem_euclid(360.0) as u32),
        container: Some(container.extension().into()),
        codec: video.codec_name.clone(),
        frames: Some(timing.frames),
        frame_rate: Some(format!("{}/{}", rate.0, rate.1)),
        variable_rate: Some(is_variable),
        milliseconds: Some((seconds * 1000.0).round() as u64),
        channels: audio.and_then(|it| it.channels),
        sample_rate: audio.and_then(|it| it.sample_rate.as_ref()?.parse().ok()),
    })
}

/// FFmpeg has one demuxer for each pair, and does not say which of the two it has met.
fn container(path: &str, is_matroska: bool) -> Result<MediaType, Failure> {
    let mut head = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut head)?;
    match (is_matroska, head.starts_with(b"\x1a\x45\xdf\xa3"), head.get(4..12)) {
        (_, _, None) => Err("it is empty, or nearly".into()),
        (true, true, _) if head.windows(4).any(|it| it == b"webm") => Ok(MediaType::WebM),
        (true, true, _) => Ok(MediaType::Mkv),
        (true, false, _) => Err("it does not start as WebM and Matroska do".into()),
        (false, true, _) => Err("it is WebM or Matroska".into()),
        (false, false, Some(b"ftypqt  ")) => Ok(MediaType::Mov),
        (false, false, Some([b'f', b't', b'y', b'p', ..])) => Ok(MediaType::Mp4),
        (false, false, Some(atom)) => match &atom[..4] {
            b"moov" | b"mdat" | b"wide" | b"free" | b"skip" => Ok(MediaType::Mov),
            _ => Err("it does not start as MP4 and MOV do".into()),
        },
    }
}

/// FFmpeg has no complaint about an MP4 or a MOV that is cut between two frames. Some cameras
/// append notes of their own, so only the boxes of the video itself are held to their lengths.
fn ends_inside_a_box(file: &File) -> io::Result<bool> {
    let (mut at, length) = (0_u64, file.metadata()?.len());
    let mut header = [0; 16];
    while length.saturating_sub(at) >= 8 {
        file.read_exact_at(&mut header[..(length - at).min(16) as usize], at)?;
        let size = match u32::from_be_bytes(*header.first_chunk().expect("it is longer")) {
            1 => u64::from_be_bytes(*header.last_chunk().expect("it is longer")),
            size => size.into(),
        };
        if size < 8 {
            break;
        }
        at = at.saturating_add(size);
    }
    Ok(at > length && matches!(&header[4..8], b"mdat" | b"moof" | b"moov"))
}

/// FFmpeg goes on after most faults and exits 0, so any complaint refuses the file.
fn probe<T>(
    path: &str,
    demuxer: &str,
    [entries, format]: [&str; 2],
    read: impl FnOnce(ChildStdout) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut ffprobe = Command::new("ffprobe")
        .args(["-loglevel", "repeat+error", "-threads", "1", "-max_pixels", MAX_PIXELS])
        .args(["-protocol_whitelist", "file", "-f", demuxer])
        .args(["-show_entries", entries, "-output_format", format, path])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (output, log) = ffprobe.stdout.take().zip(ffprobe.stderr.take()).expect("both are pipes");
    let complaint = thread::spawn(|| worst_complaint(BufReader::new(log)));
    let (value, status) = (read(output), ffprobe.wait()?);
    match complaint.join().expect("it does not panic") {
        Some(complaint) => Err(complaint.into()),
        None if !status.success() => Err(format!("ffprobe ended with {status}").into()),
        None => value,
    }
}

/// Truncation also damages the last frame, and that complaint comes first.
fn worst_complaint(log: impl BufRead) -> Option<String> {
    let mut first = None;
    for line in log.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let words = line.rsplit("] ").next().unwrap_or_default();
        if SIGNS_OF_TRUNCATION.iter().any(|sign| words.contains(sign)) {
            return Some(format!("it is truncated: {words}"));
        }
        first = first.or((words != HARMLESS).then(|| format!("FFmpeg cannot decode it: {words}")));
    }
    first
}

impl Timing {
    fn read(output: impl Read, stream: u32) -> Result<Self, Failure> {
        let (mut timing, prefix) = (Self::default(), format!("{stream},"));
        for line in BufReader::new(output).lines() {
            let line = line?;
            let Some(fields) = line.strip_prefix(&prefix) else { continue };
            let mut fields = fields.split(',').map(|it| it.parse().ok());
            timing.add(fields.next().flatten().ok_or("one of its frames has no time")?);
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

    /// A constant rate is the declared one, since Matroska rounds each time to a millisecond. A
    /// variable one is the average.
    fn rate(&self, stream: &Stream) -> Option<((u64, u64), bool)> {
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

fn fraction(text: &str) -> Option<(u64, u64)> {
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
