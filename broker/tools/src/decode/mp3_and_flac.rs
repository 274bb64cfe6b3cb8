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
    io::{MediaSourceStream, ReadOnlySource},
};

use crate::{
    decoder::{Content, Decoder},
    sound::{SampleEncoding, Sound},
};

/// The last whole frame of a cut MP3 is well within this distance of the end.
const TAIL_BYTES: u64 = 1 << 16;
/// Encoders disagree on whether the count in an MP3's header includes the header's own frame.
const MP3_FRAME_SAMPLES: u64 = 1152;

// An MP3 may start with padding, and a long tag hides FLAC's signature.
pub const DECODER: Decoder =
    Decoder { decode, has_signature: false, content: Content::Sound(sound) };

struct Reader {
    format: Box<dyn FormatReader>,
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
    let source = ReadOnlySource::new(file.take(frames.end - frames.start));
    let source = MediaSourceStream::new(Box::new(source), Default::default());
    let format = symphonia::default::get_probe()
        .probe(&Hint::new(), source, Default::default(), Default::default())
        .context("it is truncated in its header, or holds neither MP3 nor FLAC")?;

    let track = format.default_track(TrackType::Audio).context("it has no sound")?;
    let codec = track.codec_params.as_ref().and_then(|it| it.audio()).context("it has no sound")?;
    let channels = codec.channels.as_ref().map_or(0, |it| it.count() as u32);
    let (sample_rate, is_flac) = (codec.sample_rate.unwrap_or(0), codec.codec == CODEC_ID_FLAC);
    ensure!(channels > 0 && sample_rate > 0, "it declares {channels} channels at {sample_rate} Hz");
    let exact_encoding = codec.bits_per_sample.filter(|_| is_flac).map(SampleEncoding::integer);
    let mut options = AudioDecoderOptions::default();
    options.verify = true;
    let mut reader = Reader {
        decoder: symphonia::default::get_codecs().make_audio_decoder(codec, &options)?,
        declared_samples: track.num_frames.unwrap_or(0),
        format,
        is_flac,
        samples: 0,
        last_frame: Box::default(),
        tail,
    };
    let blocks = Box::new(iter::from_fn(move || reader.next_block().transpose()));
    Ok(Sound { channels, sample_rate, exact_encoding, blocks })
}

/// Returns where the sound is. A fault in a tag loses no sound, and a cover in a tag can look like
/// a frame, so the library never sees the ID3 and APE tags.
fn without_tags(file: &File) -> Result<Range<u64>> {
    let read = |offset: u64| {
        let mut bytes = [0; 10];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap_or_default()
    };
    let (mut start, mut end) = (0, file.metadata()?.len());
    while let [b'I', b'D', b'3', _, _, flags, length @ ..] = read(start) {
        let footer = if flags & 0x10 == 0 { 0 } else { 10 };
        start += 10 + footer + length.iter().fold(0, |sum, byte| sum << 7 | u64::from(*byte));
    }
    if end >= 128 && read(end - 128).starts_with(b"TAG") {
        end -= 128;
    }
    if end >= 32 && read(end - 32).starts_with(b"APETAGEX") {
        let ([a, b, c, d, ..], [_, _, _, flags, ..]) = (read(end - 20), read(end - 12));
        let header = if flags & 0x80 == 0 { 0 } else { 32 };
        end = end.saturating_sub(u64::from(u32::from_le_bytes([a, b, c, d])) + header);
    }
    ensure!(start < end, "it is truncated: it has no sound behind its tags");
    Ok(start..end)
}

impl Reader {
    fn next_block(&mut self) -> Result<Option<Vec<f64>>> {
        let packet = match self.format.next_packet() {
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
        Ok(Some(block))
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
        let is_intact = self.decoder.finalize().verify_ok != Some(false);
        ensure!(is_intact, "it is damaged: its samples do not match their checksum");
        Ok(())
    }
}
