//! Holds a WAV file to its header. Any bytes are valid samples, so only their number can be wrong.

use std::{
    error::Error,
    fs::File,
    io::{Read, Seek},
};

use stillmade_formats::media::Facts;
use symphonia_core::{
    codecs::audio::well_known::*,
    errors::Error as Fault,
    formats::FormatReader,
    io::{MediaSourceStream, ReadBytes},
};
use symphonia_format_riff::WavReader;

pub fn decode(mut file: File) -> Result<Facts, Box<dyn Error>> {
    let mut marker = [0; 4];
    file.read_exact(&mut marker).map_err(|_| "it is empty, or nearly")?;
    if matches!(&marker, b"RF64" | b"BW64") {
        return Err("it is RF64, and must be saved as plain WAV".into());
    }
    file.rewind()?;
    let length = file.metadata()?.len();
    let stream = MediaSourceStream::new(Box::new(file), Default::default());
    let reader = WavReader::try_new(stream, Default::default()).map_err(|fault| match fault {
        Fault::IoError(_) => "it is truncated".into(),
        other => other.to_string(),
    })?;
    let track = reader.tracks()[0].clone();
    let sound = track.codec_params.as_ref().and_then(|it| it.audio()).ok_or("it has no sound")?;
    let (kind, bytes) = match sound.codec {
        CODEC_ID_PCM_U8 => ("int", 1),
        CODEC_ID_PCM_S16LE => ("int", 2),
        CODEC_ID_PCM_S24LE => ("int", 3),
        CODEC_ID_PCM_S32LE => ("int", 4),
        CODEC_ID_PCM_F32LE => ("float", 4),
        CODEC_ID_PCM_F64LE => ("float", 8),
        _ => return Err("its samples are compressed".into()),
    };
    let channels = sound.channels.as_ref().map_or(0, |it| it.count() as u32);
    let sample_rate = sound.sample_rate.filter(|it| *it > 0).ok_or("its sample rate is 0")?;
    let held = (length - Box::new(reader).into_inner().pos())
        .checked_div(bytes * u64::from(channels))
        .ok_or("it has no channel")?;
    // One that was written to a pipe declares no length.
    let frames = track.num_frames.unwrap_or(held);
    if frames > held {
        return Err(format!("it is truncated after {held} of its {frames} samples").into());
    }
    Ok(Facts {
        codec: Some(format!("{kind}{}", bytes * 8)),
        milliseconds: Some(frames * 1000 / u64::from(sample_rate)),
        channels: Some(channels),
        sample_rate: Some(sample_rate),
        ..Facts::default()
    })
}
