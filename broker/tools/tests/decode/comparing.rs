//! The same content has a share of 0 in any encoding, and other content does not.

use png::ColorType;
use stillmade_formats::media::{
    FileKind,
    MediaType::{self, *},
};

use crate::support::*;

/// The length of the header that the program itself writes.
const WAV_HEADER_BYTES: usize = 44;

fn check_same_content(is_wanted: fn(MediaType) -> bool) {
    for name in samples(is_wanted).keys() {
        let file = sample(name);
        let reference = match file.media_type.kind() {
            _ if name.contains("exact") => "magick-exact.png",
            _ if name.contains("moving") => "apngasm-moving.apng",
            _ if name.contains("bilevel") => "netpbm-bilevel.pbm",
            _ if name.contains("flac") => "flac-cover.flac",
            _ if name.starts_with("qpdf") => "ghostscript-text.pdf",
            _ if name.starts_with("iconv") => "cairo-paths.svg",
            // STL has only geometry, and the other samples differ in their materials.
            FileKind::Model => "assimp-binary.stl",
            FileKind::Table => "sqlite-comma.csv",
            _ => name,
        };
        assert_eq!(share(&file, &sample(reference)), 0.0, "{name}");
    }
}

fn with_gain(wav: &File, gain: i16) -> File {
    let mut louder = wav.clone();
    for sample in louder.bytes[WAV_HEADER_BYTES..].as_chunks_mut().0 {
        *sample = (i16::from_le_bytes(*sample) * gain).to_le_bytes();
    }
    louder
}

#[test]
fn the_encoding_does_not_count() {
    check_same_content(|it| it.packages_to_compare().is_empty());
    assert_eq!(share(&sample("fontforge-plain.ttf"), &sample("google-plain.woff2")), 0.0);
    assert_eq!(share(&sample("ffmpeg-half.exr"), &sample("openexr-mipmap.exr")), 0.0);
    assert_eq!(share(&file(Text, "\u{feff}a\r\nb"), &file(Text, "a\nb\n")), 0.0);
    assert_eq!(share(&file(Json, r#"{"a":1,"b":[]}"#), &file(Json, r#"{"b":[],"a":1.0}"#)), 0.0);
}

#[test]
fn only_what_is_seen_counts() {
    let grey = png((2, 1), ColorType::GrayscaleAlpha, &[7, 255, 9, 0]);
    assert_eq!(share(&grey, &png((2, 1), ColorType::Rgba, &[7, 7, 7, 255, 1, 2, 3, 0])), 0.0);
    assert_eq!(share(&grey, &png((2, 1), ColorType::Rgb, &[7, 7, 7, 9, 9, 9])), 0.5);
    assert_eq!(share(&grey, &png((1, 2), ColorType::GrayscaleAlpha, &[7, 255, 9, 0])), 1.0);
}

#[test]
fn every_frame_and_its_duration_count() {
    let moving = sample("magick-moving.gif");
    assert_eq!(share(&moving, &sample("magick-exact.png")), 1.0);
    let mut slower = moving.clone();
    let control = slower.bytes.windows(3).rposition(|it| it == b"\x21\xF9\x04").unwrap();
    slower.bytes[control + 4] *= 2;
    assert_eq!(share(&slower, &moving), 1.0 / 3.0);
}

#[test]
fn a_small_change_has_a_small_share() {
    let table = file(Csv, "a,b\n1,2\n3,4\n5,6\n");
    assert_eq!(share(&replaced(&table, "4", "7"), &table), 0.25);
    let model = sample("trimesh-plain.obj");
    assert_eq!(share(&replaced(&model, "0.7", "0.8"), &model), 4.0 / 6.0);
    assert_eq!(share(&replaced(&model, "f 1 4 3", "f 1 3 4"), &model), 1.0 / 6.0);
    let scene = sample("pygltflib-data.gltf");
    assert!(
        share(&replaced(&scene, "\"metallicFactor\": 0", "\"metallicFactor\": 1"), &scene) > 0.0
    );
}

#[test]
fn another_sound_is_far_and_an_encoded_one_is_near() {
    let sound = make(Wav, 1);
    let mut cut = file(Wav, &sound.bytes[..sound.bytes.len() - 4000]);
    cut.bytes[WAV_HEADER_BYTES - 4..WAV_HEADER_BYTES].fill(0);
    for other in [make(Wav, 2), with_gain(&sound, 0), with_gain(&sound, 2), cut] {
        assert!(share(&other, &sound) >= 0.5 && share(&sound, &other) >= 0.5);
    }
    for name in samples(|it| it == Mp3).keys() {
        let found = share(&sample(name), &sample("flac-cover.flac"));
        assert!(0.0 < found && found < 0.02, "{name}: {found}");
    }
}

#[test]
fn nothing_of_the_second_file_is_given_away() {
    let (first, second) =
        (sample("magick-exact.png"), png((37, 1), ColorType::Grayscale, &[0; 37]));
    let found = compare(&first, &second).description;
    assert!(found.contains("24 by 16") && !found.contains("37"), "{found}");
    let reason = try_compare(
        &sample("trimesh-data.gltf"),
        &replaced(&sample("trimesh-data.gltf"), "data:", "secret"),
    );
    assert_eq!(reason.unwrap_err(), "the second file cannot be read");
}

#[test]
#[ignore = "needs FFmpeg, Poppler and librsvg"]
fn drawn_and_encoded_content_is_compared_too() {
    check_same_content(|it| !it.packages_to_compare().is_empty());
    for name in samples(|it| it == Ogg).keys() {
        assert!(share(&sample("flac-cover.flac"), &sample(name)) < 0.02, "{name}");
    }
    let drawing = sample("graphviz-text.svg");
    assert_eq!(share(&replaced(&drawing, "<g ", "<!-- note -->\n<g  "), &drawing), 0.0);
    assert!(share(&replaced(&drawing, ">a</text>", ">b</text>"), &drawing) > 0.0);
}
