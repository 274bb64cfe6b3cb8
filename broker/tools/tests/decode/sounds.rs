//! No part of a sound is lost unnoticed: not its end, its layout or its peaks.

use stillmade_formats::media::MediaType::*;

use crate::support::*;

/// FFmpeg can leave out the end of a Vorbis file that has less than a second of sound.
const SAMPLES: u32 = 72_000;

/// Makes a float WAV file with a tone in each channel that `mask` names.
fn wav(mask: u32, peak: f32) -> File {
    let channels = mask.count_ones();
    let tone = |index: u32| ((index / channels * (1 + index % channels)) as f32 / 99.0).sin();
    let samples = (0..SAMPLES * channels).map(|index| (peak * tone(index)).to_bits());
    let format = [0xFFFE | channels << 16, 48_000, 192_000 * channels, (4 * channels) | 32 << 16];
    let extension = [22 | 32 << 16, mask, 3, 0x10_0000, 0xAA00_0080, 0x719B_3800];
    let data = [u32::from_le_bytes(*b"data"), 4 * SAMPLES * channels];
    let numbers = [40].into_iter().chain(format).chain(extension).chain(data).chain(samples);
    let mut bytes = b"RIFF\0\0\0\0WAVEfmt ".to_vec();
    bytes.extend(numbers.flat_map(u32::to_le_bytes));
    file(Wav, bytes)
}

#[test]
fn joined_mp3s_are_read_to_their_end() {
    for name in ["lame-cover.mp3", "ffmpeg-variable.mp3", "lame-bare.mp3"] {
        let (one, header_bytes) = (sample(name), 44);
        let joined = file(Mp3, one.bytes.repeat(3));
        let [short, long] = [&one, &joined].map(|it| convert(it, Wav).bytes.len() - header_bytes);
        assert_eq!(long, 3 * short, "{name}");
        assert_eq!(share(&joined, &one), 1.0, "{name}");
        assert_refused(decode(&file(Mp3, &joined.bytes[..joined.bytes.len() - 300])), "truncated");
    }
}

#[test]
fn joined_flac_files_are_refused() {
    for name in ["flac-cover.flac", "ffmpeg-piped.flac"] {
        assert_refused(decode(&file(Flac, sample(name).bytes.repeat(2))), "damaged");
    }
}

#[test]
fn the_layout_of_speakers_is_content() {
    let (with_centre, with_bass) = (wav(0x7, 0.5), wav(0xB, 0.5));
    assert_eq!(share(&with_centre, &with_bass), 1.0);
    assert!(convert(&with_bass, Wav).bytes[8..] == with_bass.bytes[8..]);
    assert_refused(try_convert(&with_bass, Ogg), "layout of speakers");
}

#[test]
#[ignore = "needs FFmpeg"]
fn encoders_keep_the_layout_and_never_clip() {
    for (mask, to) in [(0x7, Flac), (0xB, Flac), (0x3F, Flac), (0x7, Ogg), (0x33, Ogg)] {
        let source = wav(mask, 0.5);
        let back = convert(&convert(&source, to), Wav);
        assert_eq!(back.bytes[40..44], mask.to_le_bytes(), "{to}");
        assert!(share(&convert(&source, to), &source) < 0.05, "{mask:#x} as {to}");
    }
    for to in [Flac, Mp3] {
        assert_refused(try_convert(&wav(0x3, 1.5), to), "clipped");
    }
    assert!(share(&convert(&wav(0x3, 1.5), Ogg), &wav(0x3, 1.5)) < 0.05);
}
