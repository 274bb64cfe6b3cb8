//! Decodes MP3 and FLAC in full, with Symphonia. The library skips a damaged frame and takes a cut
//! for the end, so what it delivers is checked against what the file declares.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    iter,
    ops::Range,
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, bail, ensure};
use stillmade_formats::media::{Facts, MediaType};
use symphonia::core::{
    codecs::audio::{AudioDecoder, AudioDecoderOptions, well_known::CODEC_ID_FLAC},
    errors::Error,
    formats::{FormatReader, TrackType, probe::Hint},
    io::{MediaSourceStream, ReadBytes, ReadOnlySource},
};
use symphonia::default::formats::MpaReader;

use crate::{
    decoder::{Content, Decoder},
    sound::{SampleEncoding, Sound},
    speakers::{self, Speakers},
};

/// The last whole frame of a cut MP3 is well within this distance of the end.
const TAIL_BYTES: u64 = 1 << 16;
/// Encoders disagree on whether the count in an MP3's header includes the header's own frame.
const MP3_FRAME_SAMPLES: u64 = 1152;
/// FLAC's signature, and the start of the block that always follows it.
const FLAC_START: &[u8] = b"fLaC\0\0\0\x22";
const SEARCH_BYTES: u64 = 1 << 20;
const ID3V1_BYTES: u64 = 128;
/// An APE tag's footer and its optional header both have this length.
const APE_HEADER_BYTES: u64 = 32;

// An MP3 may start with padding, and a long tag hides FLAC's signature.
pub const DECODER: Decoder =
    Decoder { decode, has_signature: false, content: Content::Sound(sound) };

struct Reader {
    file: File,
    /// The offset in the file at which the library's stream starts.
    start: u64,
    /// Reads the current recording. MP3s that were joined end to end are several recordings, each
    /// with its own tags and header.
    recording: Option<Box<dyn FormatReader>>,
    decoder: Box<dyn AudioDecoder>,
    is_flac: bool,
    declared_samples: u64,
    samples: u64,
    last_frame: Box<[u8]>,
    tail: Vec<u8>,
}

fn decode(claimed: MediaType, path: &str) -> Result<Facts> {
    let sound = sound(path)?;
    let found = if sound.exact_encoding.is_some() { MediaType::Flac } else { MediaType::Mp3 };
    ensure!(found == claimed, "it is {found}");
    sound.measure(found.extension())
}

fn sound(path: &str) -> Result<Sound> {
    let mut file = File::open(path)?;
    let frames = without_tags(&file)?;
    let mut tail = vec![0; (frames.end - frames.start).min(TAIL_BYTES) as usize];
    let tail_start = frames.end - tail.len() as u64;
    file.read_exact_at(&mut tail, tail_start)?;
    file.seek(SeekFrom::Start(frames.start))?;
    // Given a source that can seek, the library would guess an MP3's length and cut the sound
    // there.
    let source = ReadOnlySource::new(file.try_clone()?.take(frames.end - frames.start));
    let source = MediaSourceStream::new(Box::new(source), Default::default());
    let mut format = symphonia::default::get_probe()
        .probe(&Hint::new(), source, Default::default(), Default::default())
        .context("it is truncated in its header, or holds neither MP3 nor FLAC")?;
    let speaker_tag = speaker_tag(&mut *format);

    let track = format.default_track(TrackType::Audio).context("it has no sound")?;
    let codec = track.codec_params.as_ref().and_then(|it| it.audio()).context("it has no sound")?;
    let channels = codec.channels.as_ref().map_or(0, |it| it.count() as u32);
    let (sample_rate, is_flac) = (codec.sample_rate.unwrap_or(0), codec.codec == CODEC_ID_FLAC);
    ensure!(channels > 0 && sample_rate > 0, "it declares {channels} channels at {sample_rate} Hz");
    let exact_encoding = codec.bits_per_sample.filter(|_| is_flac).map(SampleEncoding::integer);
    let speakers = Speakers::of_tag(speaker_tag.as_deref(), channels);
    let mut options = AudioDecoderOptions::default();
    options.verify = true;
    let mut reader = Reader {
        decoder: symphonia::default::get_codecs().make_audio_decoder(codec, &options)?,
        declared_samples: track.num_frames.unwrap_or(0),
        file,
        start: frames.start,
        recording: Some(format),
        is_flac,
        samples: 0,
        last_frame: Box::default(),
        tail,
    };
    let blocks = Box::new(iter::from_fn(move || reader.next_block().transpose()));
    Ok(Sound { channels, speakers, sample_rate, exact_encoding, blocks })
}

fn speaker_tag(format: &mut dyn FormatReader) -> Option<String> {
    let metadata = format.metadata();
    let mut tags = metadata.current()?.media.tags.iter().map(|it| &it.raw);
    tags.find(|it| it.key.eq_ignore_ascii_case(speakers::TAG)).map(|it| it.value.to_string())
}

/// Returns where the sound is. A fault in a tag loses no sound, and a cover in a tag can look like
/// a frame, so the library never sees the ID3 and APE tags.
fn without_tags(file: &File) -> Result<Range<u64>> {
    let (start, mut end) = (skip_tags(file, 0), file.metadata()?.len());
    if end >= ID3V1_BYTES && peek(file, end - ID3V1_BYTES).starts_with(b"TAG") {
        end -= ID3V1_BYTES;
    }
    if let Some(length) = end.checked_sub(APE_HEADER_BYTES).and_then(|it| ape_bytes(file, it)) {
        end = end.saturating_sub(length);
    }
    ensure!(start < end, "it is truncated: it has no sound behind its tags");
    Ok(start..end)
}

/// Returns the offset behind the tags that start at `offset`.
fn skip_tags(file: &File, mut offset: u64) -> u64 {
    loop {
        offset += match (peek(file, offset), ape_bytes(file, offset)) {
            ([b'I', b'D', b'3', _, _, flags, length @ ..], _) => {
                let footer = if flags & 0x10 == 0 { 0 } else { 10 };
                10 + footer + length.iter().fold(0, |sum, byte| sum << 7 | u64::from(*byte))
            }
            ([b'T', b'A', b'G', ..], _) => ID3V1_BYTES,
            (_, Some(length @ 1..)) => length,
            _ => return offset,
        };
    }
}

/// Returns the length of the APE tag whose header or footer is at `offset`.
fn ape_bytes(file: &File, offset: u64) -> Option<u64> {
    peek(file, offset).strip_prefix(b"APETAGEX")?;
    let ([a, b, c, d, ..], [_, _, _, flags, ..]) =
        (peek(file, offset + 12), peek(file, offset + 20));
    let header = if flags & 0x80 == 0 { 0 } else { APE_HEADER_BYTES };
    Some(u64::from(u32::from_le_bytes([a, b, c, d])) + header)
}

fn peek(file: &File, offset: u64) -> [u8; 10] {
    let mut bytes = [0; 10];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap_or_default()
}

impl Reader {
    fn next_block(&mut self) -> Result<Option<Vec<f64>>> {
        let Some(recording) = &mut self.recording else { return self.check_end().map(|()| None) };
        let packet = match recording.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) | Err(Error::IoError(_)) => return self.check_end().map(|()| None),
            Err(error) => bail!("it is damaged after {} samples: {error}", self.samples),
        };
        let decoded = self.decoder.decode(&packet);
        let decoded =
            decoded.with_context(|| format!("it is damaged after {} samples", self.samples))?;
        let mut block = vec![0.0; decoded.samples_interleaved()];
        decoded.copy_to_slice_interleaved(&mut block);
        self.samples += decoded.frames() as u64;
        self.last_frame = packet.data;
        // The library would discard all sound beyond the length that an MP3's header declares.
        let track = &recording.tracks()[0];
        let is_at_declared_end = track.num_frames.is_some()
            && self.samples >= self.declared_samples
            && packet.trim_end.get() >= track.padding.unwrap_or(0).into();
        if is_at_declared_end && !self.is_flac {
            self.start_next_recording()?;
        }
        Ok(Some(block))
    }

    fn start_next_recording(&mut self) -> Result<()> {
        let Some(ended) = self.recording.take() else { return Ok(()) };
        let form = |recording: &dyn FormatReader| {
            let codec = recording.tracks()[0].codec_params.as_ref()?.audio()?;
            Some((codec.sample_rate, codec.channels.clone()))
        };
        let (ended_form, mut stream) = (form(&*ended), ended.into_inner());
        let offset = self.start + stream.pos();
        let skipped = stream.ignore_bytes(skip_tags(&self.file, offset) - offset);
        let next = skipped.ok().and_then(|()| MpaReader::try_new(stream, Default::default()).ok());
        let Some(next) = next else { return Ok(()) };
        let is_same_form = form(&next) == ended_form;
        ensure!(is_same_form, "its rate or its channels change after {} samples", self.samples);
        self.declared_samples += next.tracks()[0].num_frames.unwrap_or(0);
        self.recording = Some(Box::new(next));
        Ok(())
    }

    fn check_end(&mut self) -> Result<()> {
        let Self { samples, declared_samples: declared, .. } = *self;
        let slack = if self.is_flac { 0 } else { MP3_FRAME_SAMPLES };
        let is_complete = samples + slack >= declared && !self.last_frame.is_empty();
        ensure!(is_complete, "it is truncated or damaged: it has {samples} of {declared} samples");
        let length = self.last_frame.len();
        let last = self.tail.windows(length).rposition(|it| *it == *self.last_frame);
        // Every frame of either format starts with this byte.
        let has_part_of_a_frame = last.is_some_and(|it| self.tail.get(it + length) == Some(&0xFF));
        ensure!(!has_part_of_a_frame, "it is truncated in a frame, after {samples} samples");
        let matches_checksum = self.decoder.finalize().verify_ok;
        ensure!(
            matches_checksum != Some(false),
            "it is damaged: its samples do not match their checksum"
        );
        // The library skips the frames of a second FLAC file, and only a checksum would show that.
        let is_joined = self.is_flac && matches_checksum.is_none() && self.has_second_flac()?;
        ensure!(!is_joined, "it is damaged: several FLAC files were joined end to end");
        Ok(())
    }

    fn has_second_flac(&self) -> Result<bool> {
        let length = self.file.metadata()?.len();
        for offset in (self.start + 1..length).step_by(SEARCH_BYTES as usize) {
            // The blocks overlap, so that a signature between two of them is found too.
            let mut block =
                vec![0; (length - offset).min(SEARCH_BYTES + FLAC_START.len() as u64) as usize];
            self.file.read_exact_at(&mut block, offset)?;
            if block.windows(FLAC_START.len()).any(|it| it == FLAC_START) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
