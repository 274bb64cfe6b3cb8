//! What a renderer of SVG or PDF would leave out is never lost unnoticed.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::ZlibEncoder};
use stillmade_formats::media::MediaType::*;

use crate::support::*;

fn svg(body: &str) -> File {
    let root = r#"<svg xmlns="http://www.w3.org/2000/svg" width="24" height="16">"#;
    file(Svg, format!("{root}{body}</svg>"))
}

fn embedding(File { media_type, bytes }: &File) -> File {
    let uri = format!("data:{media_type};base64,{}", STANDARD.encode(bytes));
    svg(&format!(r#"<image width="24" height="16" href="{uri}"/>"#))
}

/// Makes a PDF of one page. It has no table of its objects, which readers then find by searching.
fn pdf(filters: &str, content: &[u8]) -> File {
    let head = format!(
        "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n\
        2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n\
        3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Contents 4 0 R>> endobj\n\
        4 0 obj <</Length {}/Filter[{filters}]>> stream\n",
        content.len()
    );
    let tail = b"\nendstream endobj\ntrailer <</Root 1 0 R>>\n%%EOF\n";
    file(Pdf, [head.as_bytes(), content, tail].concat())
}

#[test]
fn a_cut_stream_is_refused_but_a_missing_checksum_is_not() {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    (0..300).for_each(|x| writeln!(encoder, "{x} 0 3 3 re f").unwrap());
    let stream = encoder.finish().unwrap();
    for missing in [0, 2, 4] {
        decode(&pdf("/FlateDecode", &stream[..stream.len() - missing])).unwrap();
    }
    assert_refused(decode(&pdf("/FlateDecode", &stream[..stream.len() / 2])), "truncated");
    let (filters, text) = ("/ASCII85Decode/FlateDecode", br#"GapQd0MjG-_P1"`1^+O81]fuT#67%l"`4~>"#);
    decode(&pdf(filters, text)).unwrap();
    assert_refused(decode(&pdf(filters, &[&text[..10], b"~>"].concat())), "truncated");
}

#[test]
fn a_cut_embedded_image_is_refused() {
    for name in ["magick-exact.png", "magick-cmyk.jpg", "magick-moving.gif", "cairo-paths.svg"] {
        let mut image = sample(name);
        decode(&embedding(&image)).unwrap();
        image.bytes.truncate(image.bytes.len() / 2);
        assert_refused(decode(&embedding(&image)), "embedded image");
    }
}

#[test]
fn what_would_not_be_drawn_is_refused() {
    let html = r#"<foreignObject requiredExtensions="html"/>"#;
    for (drawing, words) in [
        (svg(&format!("<switch>{html}</switch>")), "foreignObject"),
        (svg("<switch><foreignObject/><text>a</text></switch>"), "foreignObject"),
        (replaced(&svg(""), "width", "x"), "states no size"),
        (embedding(&sample("cwebp-exact.webp")), "image/webp cannot be drawn"),
        (embedding(&file(Jpeg, sample("magick-exact.png").bytes)), "declared as image/jpeg"),
        (embedding(&svg(html)), "foreignObject"),
    ] {
        assert_refused(try_convert(&drawing, Png), words);
    }
}

#[test]
#[ignore = "needs FFmpeg and librsvg"]
fn fallbacks_and_embedded_images_are_drawn() {
    let (html, shape) = (r#"<foreignObject requiredExtensions="html"/>"#, r#"<circle r="9"/>"#);
    let drawing = svg(&format!("<switch>{html}{shape}</switch>"));
    assert_eq!(share(&drawing, &convert(&svg(shape), Png)), 0.0);
    let image = sample("magick-exact.png");
    assert_eq!(share(&convert(&embedding(&image), Png), &image), 0.0);
    assert_eq!(try_convert(&drawing, Avif).unwrap().1.width, Some(24));
}

#[test]
#[ignore = "needs librsvg"]
fn undrawn_elements_are_compared_by_their_xml() {
    for body in [
        "<foreignObject><p>11</p></foreignObject>",
        r#"<g transform="scale(11)"><foreignObject/></g>"#,
        r##"<path id="p" d="M0 9H24"/><text><textPath href="#p">11</textPath></text>"##,
        r##"<defs><path id="p" d="M0 9H11"/></defs><text><textPath href="#p">a</textPath></text>"##,
        r#"<image href="11.png"/>"#,
        r#"<rect><animate attributeName="x" to="11"/></rect>"#,
    ] {
        let drawing = svg(body);
        assert!(share(&replaced(&drawing, "11", "22"), &drawing) > 0.0, "{body}");
        assert_eq!(share(&svg(&body.replace("><", "><!-- note --><")), &drawing), 0.0, "{body}");
    }
}
