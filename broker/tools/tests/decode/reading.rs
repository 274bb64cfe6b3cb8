//! Real files are accepted with their facts, and damaged ones are refused.

use stillmade_formats::media::{
    FileKind,
    MediaType::{self, *},
};

use crate::support::*;

fn is_built_in(media_type: MediaType) -> bool {
    media_type.packages_to_read().is_empty()
}

fn check_facts(is_wanted: fn(MediaType) -> bool) {
    for (name, expected) in samples(is_wanted) {
        let file = sample(&name);
        let facts = decode(&file).unwrap_or_else(|why| panic!("{name}: {why}"));
        assert_eq!(facts.container, None, "{name}");
        let mut found = serde_json::to_value(facts).unwrap();
        found["mimeType"] = file.media_type.to_string().into();
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&found[field], value, "{name}: {field}");
        }
    }
}

/// Cuts each sample at `cuts` places. Only padding and tags may be lost unnoticed.
fn check_cuts(is_wanted: fn(MediaType) -> bool, cuts: usize) {
    for name in samples(is_wanted).keys() {
        let whole = sample(name);
        let tag_bytes = match name.as_str() {
            "lame-cover.mp3" => 128,
            // The solid's name is repeated behind "endsolid".
            "admesh-ascii.stl" | "assimp-ascii.stl" => 40,
            _ => 0,
        };
        let padding = whole.bytes.iter().rev().take_while(|it| b"\0\r\n ".contains(it)).count();
        let end = whole.bytes.len() - tag_bytes - padding.min(4);
        // Without a count in its header, an MP3 cannot show a cut between two frames.
        let can_show = |length: &usize| name != "lame-bare.mp3" || !length.is_multiple_of(432);
        let lengths = Vec::from_iter((0..end - 3).rev().step_by(end / cuts + 1).filter(can_show));
        let files =
            Vec::from_iter(lengths.iter().map(|it| file(whole.media_type, &whole.bytes[..*it])));
        for (length, finding) in lengths.iter().zip(decode_all(&files)) {
            let reason = finding.err().unwrap_or_else(|| panic!("{name} passes at {length} bytes"));
            assert!(!reason.contains("gave up"), "{name} at {length} bytes: {reason}");
        }
    }
}

#[test]
fn files_of_real_encoders_have_their_facts() {
    check_facts(is_built_in);
}

#[test]
fn cut_files_are_refused() {
    check_cuts(|it| is_built_in(it) && !matches!(it, Csv | Obj), 60);
}

#[test]
#[ignore = "needs FFmpeg"]
fn ffmpegs_types_have_their_facts_and_show_cuts() {
    check_facts(|it| !is_built_in(it));
    check_cuts(|it| !is_built_in(it), 30);
}

#[test]
fn every_signature_is_recognised() {
    for name in samples(|it| !matches!(it, Csv | Obj | Gltf)).keys() {
        let File { media_type, bytes } = sample(name);
        let head = &bytes[..bytes.len().min(MediaType::SIGNATURE_BYTES)];
        let expected = (!name.ends_with("binary.stl")).then_some(media_type);
        assert_eq!(MediaType::of_content(head), expected, "{name}");
    }
}

#[test]
fn a_file_is_refused_as_any_type_that_it_is_not() {
    let names = ["magick-exact.png", "flac-cover.flac", "lame-cover.mp3", "cairo-page.pdf"];
    for name in names.into_iter().chain(["assimp-binary.glb", "admesh-binary.stl"]) {
        let File { media_type, bytes } = sample(name);
        let others = MediaType::all().filter(|it| !it.stands_in_for(media_type));
        let files = Vec::from_iter(others.map(|it| file(it, &bytes[..])));
        for (claimed, finding) in files.iter().zip(decode_all(&files)) {
            assert!(finding.is_err(), "{name} passes as {}", claimed.media_type);
        }
    }
}

#[test]
fn text_may_look_like_a_format_that_is_text() {
    for name in ["cairo-paths.svg", "assimp-ascii.stl", "magick-exact-ascii.ppm"] {
        assert!(decode(&file(Text, sample(name).bytes)).is_ok(), "{name}");
    }
    assert!(decode(&file(Json, sample("trimesh-data.gltf").bytes)).is_ok());
    assert_eq!(decode(&file(Csv, "%PDF-1.4,GIF89a\n")).unwrap().columns, Some(2));
}

#[test]
fn a_close_relative_is_accepted_under_its_true_type() {
    for (name, claimed) in [
        ("pillow-moving.apng", Png),
        ("magick-exact.png", Apng),
        ("fontforge-plain.otf", Ttf),
        ("google-plain.woff2", Woff),
    ] {
        let facts = decode(&file(claimed, sample(name).bytes)).unwrap();
        assert_eq!(facts.container.as_deref(), name.rsplit('.').next());
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let gif = sample("magick-moving.gif").bytes;
    let mut huge_gif = gif.clone();
    huge_gif[6..10].fill(0xFF);
    let mut flac = sample("flac-cover.flac");
    flac.bytes[30] ^= 1;
    let linearised = sample("qpdf-linearised.pdf").bytes;
    let first_end = linearised.windows(5).position(|it| it == b"%%EOF").unwrap() + 6;
    let gltf = sample("trimesh-data.gltf");
    for (file, words) in [
        (file(Gif, &gif[..gif.len() - 1]), "trailer"),
        (file(Gif, huge_gif), "65535 by 65535"),
        (file(Pnm, "P6 60000 60000 255\n"), "the limit is"),
        (flac, "checksum"),
        (file(Pdf, &linearised[..first_end]), "truncated after"),
        (file(Csv, "a,b\n1,\"two"), "never closed"),
        (file(Obj, "v 0 0 0\nv 1 0 0\nf 1 2 3\n"), "damaged"),
        (file(Obj, "v 0 0 0\nv 1 0"), "truncated"),
        (file(Obj, "some words"), "no vertex"),
        (file(Svg, "<html/>"), "root element"),
        (replaced(&gltf, "data:", "mesh.bin#"), "needs the file \"mesh.bin"),
        (replaced(&gltf, "\"count\":5", "\"count\":9"), "past the end"),
    ] {
        assert_refused(decode(&file), words);
    }
}

#[test]
fn loosely_written_files_are_accepted() {
    let mut binary = sample("admesh-binary.stl");
    binary.bytes[..12].copy_from_slice(b"solid part \n");
    let ascii = String::from_utf8(sample("assimp-ascii.stl").bytes).unwrap();
    let two_solids = format!("\u{feff}{ascii}{ascii}").to_uppercase().replace('\n', "\r\n");
    let quad = b"\xEF\xBB\xBFmtllib\r\n# caf\xE9\r\nv 0 0 0\r\nv 1 0 0\r\nv 1 1 0\r\nv 0 1 0\r\nf -4 -3 \\\r\n-2 -1";
    for (file, triangles) in [
        (binary, 6),
        (file(Stl, two_solids), 12),
        (file(Obj, quad), 2),
        (file(Obj, "v 1 2 3\nv 4 5 6\n"), 0),
    ] {
        assert_eq!(decode(&file).unwrap().triangles, Some(triangles));
    }
    for (table, rows, columns) in [
        ("", 0, 0),
        ("one\ntwo", 2, 1),
        ("sep=;\r\na;b,c,d\r\n", 1, 2),
        ("1,5;2,5\n3,5;4\n", 2, 2),
        ("Title\na;b;c\n1;2;3\n", 3, 3),
        ("size,note\n5\" disk,a;b\n", 2, 2),
    ] {
        let facts = decode(&file(Csv, table)).unwrap();
        assert_eq!((facts.rows, facts.columns), (Some(rows), Some(columns)), "{table}");
    }
}

#[test]
fn changed_bytes_never_stop_the_decoder() {
    let mut rng = fastrand::Rng::with_seed(1);
    for name in samples(|it| is_built_in(it) && it.kind() != FileKind::Audio).keys() {
        let files = Vec::from_iter((0..10).map(|_| {
            let mut changed = sample(name);
            let offset = rng.usize(..changed.bytes.len());
            changed.bytes[offset] ^= 1 << rng.u8(..8);
            changed
        }));
        for reason in decode_all(&files).into_iter().filter_map(Result::err) {
            assert!(!reason.contains("gave up"), "{name}: {reason}");
        }
    }
}

#[test]
fn an_order_may_have_ten_thousand_items() {
    let findings = decode_all(&vec![sample("magick-exact.png"); 10_000]);
    assert!(findings.iter().all(Result::is_ok));
}
