//! A conversion keeps the content, or is refused with the cause.

use png::ColorType;
use stillmade_formats::media::{
    FileKind,
    MediaType::{self, *},
};

use crate::support::*;

#[track_caller]
fn assert_looks_like(found: &File, expected: &File, levels: f64) {
    let (found, expected) = (pixels(found), pixels(expected));
    let error: f64 = found.iter().zip(&expected).map(|(a, b)| f64::from(a.abs_diff(*b))).sum();
    assert_eq!(found.len(), expected.len());
    assert!(error / found.len() as f64 <= levels, "{} levels", error / found.len() as f64);
}

#[test]
fn a_lossless_target_keeps_every_pixel_and_the_orientation() {
    let targets = MediaType::all().filter(|it| it.is_raster() && it.is_lossless());
    for target in targets {
        for source in [make(Png, 1), sample("pillow-exact-turned.png")] {
            let converted = convert(&source, target);
            assert_eq!(share(&converted, &source), 0.0, "{target}");
            assert!(converted.bytes == convert(&source, target).bytes, "{target}");
        }
    }
}

#[test]
fn lossy_files_keep_their_colours() {
    let exact = sample("magick-exact.png");
    assert_looks_like(&convert(&exact, Jpeg), &exact, 3.0);
    assert_looks_like(&convert(&exact, Gif), &exact, 0.0);
    assert_looks_like(&sample("magick-cmyk.jpg"), &exact, 3.0);
    assert_looks_like(&sample("libtiff-jpeg.tif"), &exact, 9.0);
    assert_looks_like(&sample("openexr-dwa.exr"), &sample("ffmpeg-half.exr"), 3.0);
}

#[test]
fn alpha_and_depth_are_kept_where_the_target_has_them() {
    let deep = sample("magick-alpha16.png");
    let same = convert(&deep, Png);
    assert_eq!(same.bytes[24..26], [16, 6], "the header says 16 bits of RGBA");
    assert!(convert(&convert(&deep, Tiff), Png).bytes == same.bytes);
    for target in [WebP, Bmp, Exr] {
        assert_eq!(share(&convert(&deep, target), &deep), 0.0, "{target}");
    }
    let floats = convert(&deep, Exr);
    assert_eq!(share(&convert(&floats, Tiff), &floats), 0.0);
    let clear = png((2, 1), ColorType::Rgba, &[9, 9, 9, 0, 0, 0, 0, 51]);
    assert_eq!(pixels(&convert(&clear, Pnm)), [255, 255, 255, 255, 204, 204, 204, 255]);
    assert_eq!(convert(&clear, Pgm).bytes, b"P5\n2 1\n255\n\xff\xcc");
    assert_eq!(convert(&file(Pgm, "P2 3 1 255 0 200 9"), Pbm).bytes, b"P4\n3 1\n\xa0");
    assert_eq!(convert(&file(Pgm, "P2 1 1 255 9"), Pnm).bytes, b"P6\n1 1\n255\n\t\t\t");
}

#[test]
fn frames_and_pages_are_never_dropped() {
    let moving = sample("pillow-moving.webp");
    for target in [Gif, Apng, Tiff] {
        assert_eq!(share(&convert(&moving, target), &moving), 0.0, "{target}");
    }
    assert_refused(try_convert(&moving, Png), "3 frames");
    assert_refused(try_convert(&sample("pillow-pages.tif"), Gif), "3 pages");
    assert_refused(try_convert(&sample("openexr-layers.exr"), Jpeg), "2 pages or layers");
    assert_refused(try_convert(&moving, Wav), "image/webp cannot be converted to audio/wav");
    assert_refused(try_convert(&file(WebP, &moving.bytes[..99]), Gif), "truncated");
}

#[test]
fn sound_models_and_fonts_convert_without_a_download() {
    for (name, target) in
        [("flac-cover.flac", Wav), ("assimp-binary.glb", Stl), ("google-plain.woff2", Ttf)]
    {
        assert_eq!(sample(name).media_type.packages_to_convert(target).unwrap().count(), 0);
        assert_eq!(share(&convert(&sample(name), target), &sample(name)), 0.0, "{name}");
    }
    assert_refused(try_convert(&sample("fonttools-plain.woff2"), Ttf), "outlines");
    assert_refused(try_convert(&file(Obj, "v 1 2 3"), Stl), "points or lines");
}

#[test]
#[ignore = "needs FFmpeg"]
fn ffmpeg_converts_sound_video_and_avif() {
    for kind in [FileKind::Audio, FileKind::Video] {
        let types = Vec::from_iter(MediaType::all().filter(|it| it.kind() == kind));
        for from in &types {
            let source = make(*from, 1);
            for to in &types {
                let converted = convert(&source, *to);
                let found = share(&converted, &source);
                assert!(found < 0.05, "{from} to {to}: {found}");
                assert!(converted.bytes == convert(&source, *to).bytes, "{from} to {to}");
            }
        }
    }
    assert_eq!(share(&convert(&make(Wav, 1), Flac), &make(Wav, 1)), 0.0);
    assert_eq!(share(&convert(&make(Mp4, 1), Mov), &make(Mp4, 1)), 0.0);
    let deep = sample("magick-alpha16.png");
    assert_looks_like(&sample("avifenc-alpha.avif"), &deep, 1.5);
    for source in [make(Png, 1), convert(&deep, Bmp), deep] {
        assert_looks_like(&convert(&source, Avif), &source, 1.5);
    }
    assert_eq!(pixels(&sample("avifenc-grid.avif")).len(), 128 * 128 * 4);
}

#[test]
#[ignore = "needs Poppler and librsvg"]
fn drawings_keep_their_text_or_are_refused() {
    let svg = |body: &str| {
        let root = r#"<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20">"#;
        file(Svg, format!("{root}{body}</svg>"))
    };
    let text = convert(&svg(r#"<text y="15">Café</text>"#), Png);
    assert!(share(&text, &convert(&svg(""), Png)) > 0.05);
    assert_refused(try_convert(&svg("<text>\u{10FFFD}</text>"), Png), "no installed font");
    assert_refused(try_convert(&svg(r#"<image href="a.png"/>"#), Png), "a.png");
    assert_refused(try_convert(&svg("<foreignObject/>"), Png), "foreignObject");

    let document = sample("ghostscript-text.pdf");
    assert_eq!(try_convert(&document, Tiff).unwrap().1.pages, Some(2));
    assert_refused(try_convert(&document, Png), "2 pages");
    assert_eq!(try_convert(&sample("cairo-page.pdf"), Png).unwrap().1.height, Some(25));
    assert_refused(try_convert(&replaced(&make(Pdf, 1), "/F 12", "/G 12"), Tiff), "its text");
}
