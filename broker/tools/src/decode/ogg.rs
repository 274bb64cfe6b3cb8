//! Checks the pages of an Ogg file, and has FFmpeg decode its Vorbis, Opus or FLAC.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Read},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use stillmade_formats::media::{Facts, MediaType};
use symphonia::core::{checksum::Crc32, io::Monitor};

use crate::{
    decoder::{Content, Decoder},
    sound::{self, SampleEncoding, Sound},
    speakers::{self, Speakers},
    video::Ffprobe,
};

const ENTRIES: &str = "stream=codec_type,codec_name,channels,sample_rate,bits_per_raw_sample,\
    channel_layout:stream_tags=WAVEFORMATEXTENSIBLE_CHANNEL_MASK";
const LAST_PAGE_FLAG: u8 = 4;
const CUT_PAGE: &str = "it is truncated in a page";

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Sound(|path| sound_near(path, None)) };

#[derive(Deserialize)]
struct ProbedFile {
    streams: Vec<Stream>,
}

#[derive(Deserialize)]
struct Stream {
    codec_type: String,
    #[serde(default)]
    codec_name: String,
    #[serde(default)]
    channels: u32,
    sample_rate: Option<String>,
    bits_per_raw_sample: Option<String>,
    channel_layout: Option<String>,
    #[serde(default)]
    tags: HashMap<String, String>,
}

impl Stream {
    fn speakers(&self) -> Option<Speakers> {
        // Opus can also hold channels that are not meant for any speaker.
        self.channel_layout
            .as_ref()
            .filter(|it| !it.contains("ambisonic") && !it.contains("channels"))?;
        let tag = self.tags.iter().find(|(key, _)| key.eq_ignore_ascii_case(speakers::TAG));
        let tag = tag.filter(|_| self.codec_name == "flac").map(|(_, value)| value.as_str());
        Speakers::of_tag(tag, self.channels)
    }
}

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    check_pages(path)?;
    let (stream, sample_rate) = probe(path)?;
    let options = ["-select_streams", "a:0", "-show_entries", "frame=nb_samples"];
    let samples = Ffprobe { path, demuxer: "ogg" }.run(&options, |output| {
        BufReader::new(output).lines().try_fold(0, |samples: u64, line| {
            Ok(samples + line?.strip_prefix("nb_samples=").map_or(Ok(0), str::parse)?)
        })
    })?;
    Ok(sound::facts(&stream.codec_name, stream.channels, sample_rate, samples))
}

/// Opus always plays at 48 kHz, whatever its source's rate was. So an Opus file is given at the
/// `wanted` rate, and any other at its own.
pub fn sound_near(path: &str, wanted: Option<u32>) -> Result<Sound> {
    let (stream, sample_rate) = probe(path)?;
    let sample_rate = wanted.filter(|_| stream.codec_name == "opus").unwrap_or(sample_rate);
    let bits = stream.bits_per_raw_sample.as_ref().and_then(|it| it.parse().ok());
    let exact_encoding = bits.filter(|_| stream.codec_name == "flac").map(SampleEncoding::integer);
    let sound = Sound::of_ffmpeg("ogg", path, 0, stream.channels, sample_rate)?;
    Ok(Sound { exact_encoding, speakers: stream.speakers(), ..sound })
}

fn probe(path: &str) -> Result<(Stream, u32)> {
    let ProbedFile { mut streams } = Ffprobe { path, demuxer: "ogg" }.entries(ENTRIES)?;
    let has_video = streams.iter().any(|it| matches!(it.codec_name.as_str(), "theora" | "vp8"));
    ensure!(!has_video, "it is a video; save it as WebM or MP4");
    streams.retain(|it| it.codec_type == "audio" && it.channels > 0);
    ensure!(streams.len() == 1, "it has {} sound tracks, and not one", streams.len());
    let stream = streams.remove(0);
    let sample_rate = stream.sample_rate.as_ref().and_then(|it| it.parse().ok());
    Ok((stream, sample_rate.filter(|it| *it > 0).context("it has no sample rate")?))
}

/// FFmpeg reads a file with cut, missing or damaged pages as a shorter one.
fn check_pages(path: &str) -> Result<()> {
    let (mut file, mut next_pages) = (BufReader::new(File::open(path)?), HashMap::new());
    // Some programs append a tag.
    while file.fill_buf()?.starts_with(b"O") {
        let mut header = [0; 27];
        file.read_exact(&mut header).ok().context(CUT_PAGE)?;
        let mut lengths = vec![0; header[26].into()];
        file.read_exact(&mut lengths).ok().context(CUT_PAGE)?;
        let mut body = vec![0; lengths.iter().map(|it| usize::from(*it)).sum()];
        file.read_exact(&mut body).ok().context(CUT_PAGE)?;

        let [stream, page, checksum] =
            [0, 1, 2].map(|it| u32::from_le_bytes(header[14..].as_chunks().0[it]));
        header[22..26].fill(0);
        let mut found = Crc32::new(0);
        [&header[..], &lengths, &body].into_iter().for_each(|it| found.process_buf_bytes(it));
        ensure!(found.crc() == checksum, "it is damaged: page {page} does not match its checksum");
        let expected = next_pages.remove(&stream).unwrap_or(page);
        ensure!(page == expected, "it is damaged: page {expected} is missing");
        if header[5] & LAST_PAGE_FLAG == 0 {
            next_pages.insert(stream, page.wrapping_add(1));
        }
    }
    ensure!(next_pages.is_empty(), "it is truncated: its last page is missing");
    Ok(())
}
