//! The decoded form of all sound: a stream of samples, whose full scale is -1 to 1.

use std::{io::Read, iter};

use anyhow::Result;
use stillmade_formats::media::Facts;

use crate::{
    program::{FfmpegCommand, ffmpeg},
    speakers::Speakers,
};

const BLOCK_SAMPLES: usize = 1 << 14;

pub struct Sound {
    pub channels: u32,
    /// `None` if the file does not say what its channels are for.
    pub speakers: Option<Speakers>,
    pub sample_rate: u32,
    /// The encoding that holds every sample exactly. A lossy codec has none.
    pub exact_encoding: Option<SampleEncoding>,
    /// The channels' samples take turns, as in a WAV file.
    pub blocks: Box<dyn Iterator<Item = Result<Vec<f64>>>>,
}

#[derive(Clone, Copy)]
pub struct SampleEncoding {
    pub is_float: bool,
    pub bytes: usize,
    pub is_big_endian: bool,
}

impl SampleEncoding {
    pub fn integer(bits: u32) -> Self {
        Self { is_float: false, bytes: bits.div_ceil(8).max(2) as usize, is_big_endian: false }
    }

    fn decode(self, stored: &[u8]) -> f64 {
        let add = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        let bits = if self.is_big_endian {
            stored.iter().fold(0, add)
        } else {
            stored.iter().rfold(0, add)
        };
        match (self.is_float, self.bytes) {
            (true, 4) => f32::from_bits(bits as u32).into(),
            (true, _) => f64::from_bits(bits),
            // Only samples of one byte are unsigned.
            (false, 1) => (bits as f64 - 128.0) / 128.0,
            (false, bytes) => (bits << (64 - 8 * bytes)) as i64 as f64 / -(i64::MIN as f64),
        }
    }
}

impl Sound {
    pub fn of_pcm(
        mut data: impl Read + 'static,
        encoding: SampleEncoding,
        channels: u32,
        sample_rate: u32,
    ) -> Self {
        let blocks = iter::from_fn(move || {
            let mut bytes = Vec::new();
            let read =
                (&mut data).take((BLOCK_SAMPLES * encoding.bytes) as u64).read_to_end(&mut bytes);
            let samples = bytes.chunks_exact(encoding.bytes).map(|it| encoding.decode(it));
            read.map(|length| (length > 0).then(|| samples.collect()))
                .map_err(Into::into)
                .transpose()
        });
        Self {
            channels,
            speakers: None,
            sample_rate,
            exact_encoding: Some(encoding),
            blocks: Box::new(blocks),
        }
    }

    /// Has FFmpeg decode one of a file's sound tracks, at the given rate. `channels` must be the
    /// track's own number. FFmpeg is not told that number, because it would mix the sound into its
    /// own default layout.
    pub fn of_ffmpeg(
        demuxer: &str,
        path: &str,
        track: usize,
        channels: u32,
        sample_rate: u32,
    ) -> Result<Self> {
        let options = format!("-map 0:a:{track} -ar {sample_rate}");
        let output = ffmpeg().input(demuxer, path).options(&options).pipe("f64le")?;
        let encoding = SampleEncoding { is_float: true, bytes: 8, is_big_endian: false };
        Ok(Self { exact_encoding: None, ..Self::of_pcm(output, encoding, channels, sample_rate) })
    }

    /// Reads the sound to its end.
    pub fn measure(self, codec: &str) -> Result<Facts> {
        let mut samples = 0;
        for block in self.blocks {
            samples += block?.len() as u64;
        }
        Ok(facts(codec, self.channels, self.sample_rate, samples / u64::from(self.channels)))
    }
}

pub fn facts(codec: &str, channels: u32, sample_rate: u32, samples: u64) -> Facts {
    Facts {
        codec: Some(codec.into()),
        milliseconds: Some(samples * 1000 / u64::from(sample_rate)),
        channels: Some(channels),
        sample_rate: Some(sample_rate),
        ..Facts::default()
    }
}
