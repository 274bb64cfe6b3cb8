//! Parses an SVG document in full, and has librsvg draw it for a comparison or a conversion.

mod images;
mod undrawn;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Node, ParsingOptions};
use skrifa::{FontRef, MetadataProvider};
use stillmade_formats::media::{Facts, MediaType};
use svgtypes::{Length, LengthUnit, ViewBox};

use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frames},
    png,
    program::Output,
};

const MAX_NODES: u32 = 4_000_000;
const NAMESPACE: &str = "http://www.w3.org/2000/svg";
/// A browser gives this size to a drawing that states none.
const DEFAULT_SIZE: (f64, f64) = (300.0, 150.0);
/// Cairo's limit on a side is 32,767 pixels. A larger drawing is compared at a smaller scale.
const MAX_COMPARED_SIDE: u32 = 8192;
const FONT_FOLDER: &str = "/usr/share/fonts";

// A long comment can keep the root element out of a signature's sight.
pub const DECODER: Decoder =
    Decoder { decode, has_signature: false, content: Content::Frames(frames) };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let text = read_text(path)?;
    let document = parse(&text)?;
    images::check_all(&document)?;
    Ok(frame::size_facts(size(document.root_element())))
}

fn read_text(path: &str) -> Result<String> {
    text_of(&fs::read(path)?)
}

fn text_of(bytes: &[u8]) -> Result<String> {
    ensure!(!bytes.starts_with(b"\x1F\x8B"), "it is compressed; save it as plain SVG");
    // A byte order mark overrides the declared encoding.
    let (text, encoding, is_malformed) = declared_encoding(bytes).unwrap_or(UTF_8).decode(bytes);
    ensure!(!is_malformed, "it is not valid {}", encoding.name());
    Ok(text.into_owned())
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes()).map(Encoding::output_encoding)
}

fn parse(text: &str) -> Result<Document<'_>> {
    let options = ParsingOptions { allow_dtd: true, nodes_limit: MAX_NODES, ..Default::default() };
    let document = Document::parse_with_options(text, options).map_err(|error| match error {
        roxmltree::Error::UnexpectedEndOfStream | roxmltree::Error::UnclosedRootNode => {
            anyhow!("it is truncated: {error}")
        }
        roxmltree::Error::NodesLimitReached => anyhow!("it has more than {MAX_NODES} nodes"),
        _ => anyhow!("it is not well-formed XML: {error}"),
    })?;
    let root = document.root_element().tag_name();
    let is_svg = root.name() == "svg" && root.namespace().is_none_or(|it| it == NAMESPACE);
    ensure!(is_svg, "its root element is {root:?}, and not SVG's");
    Ok(document)
}

/// Returns the target of an element's link, in whichever namespace the link is.
fn link<'a>(node: Node<'a, '_>) -> Option<&'a str> {
    node.attributes().find(|it| it.name() == "href").map(|it| it.value().trim())
}

fn view_box(root: Node) -> Option<ViewBox> {
    root.attribute("viewBox")?.parse().ok()
}

fn states_size(root: Node) -> bool {
    view_box(root).is_some() || pixels(root, "width").and(pixels(root, "height")).is_some()
}

/// Returns the size in pixels, of which an inch has 96.
fn size(root: Node) -> (u32, u32) {
    let view = view_box(root).map(|it| (it.w, it.h));
    let (width, height) = match (pixels(root, "width"), pixels(root, "height"), view) {
        (Some(width), Some(height), _) => (width, height),
        (Some(width), None, Some(view)) => (width, width * view.1 / view.0),
        (None, Some(height), Some(view)) => (height * view.0 / view.1, height),
        (None, None, Some(view)) => view,
        (width, height, None) => {
            (width.unwrap_or(DEFAULT_SIZE.0), height.unwrap_or(DEFAULT_SIZE.1))
        }
    };
    (width.round().max(1.0) as u32, height.round().max(1.0) as u32)
}

fn pixels(root: Node, side: &str) -> Option<f64> {
    let Length { number, unit } = root.attribute(side)?.trim().parse().ok()?;
    let unit_pixels = match unit {
        LengthUnit::None | LengthUnit::Px => 1.0,
        LengthUnit::In => 96.0,
        LengthUnit::Cm => 96.0 / 2.54,
        LengthUnit::Mm => 96.0 / 25.4,
        LengthUnit::Pt => 96.0 / 72.0,
        LengthUnit::Pc | LengthUnit::Em => 16.0,
        LengthUnit::Ex => 8.0,
        LengthUnit::Percent => return None,
    };
    Some(number * unit_pixels)
}

fn frames(path: &str) -> Result<Frames> {
    let (width, height) = size(parse(&read_text(path)?)?.root_element());
    let divisor = width.max(height).div_ceil(MAX_COMPARED_SIDE);
    draw(path, (width.div_ceil(divisor), height.div_ceil(divisor)))
}

/// Hashes the XML of each element that a drawing of the document does not show. With `only_losses`,
/// just the elements count for which [`draw_faithfully`] refuses.
pub fn hash_undrawn(path: &str, only_losses: bool) -> Result<Vec<u64>> {
    Ok(undrawn::hashes(&parse(&read_text(path)?)?, only_losses))
}

/// Draws the document at its own size, or refuses if any of it would be left out.
pub fn draw_faithfully(path: &str) -> Result<Frames> {
    let text = read_text(path)?;
    let (document, mut characters) = (parse(&text)?, BTreeSet::new());
    if let Some(loss) = document.descendants().find_map(undrawn::loss) {
        bail!(loss);
    }
    for node in document.descendants().filter(|it| it.tag_name().name() == "text") {
        let texts = node.descendants().filter(Node::is_text).filter_map(|it| it.text());
        characters.extend(texts.flat_map(str::chars).filter(|it| !it.is_whitespace()));
    }
    remove_drawable(&mut characters, Path::new(FONT_FOLDER));
    if let Some(character) = characters.first() {
        bail!("no installed font has {character:?}; turn its text into paths");
    }
    draw(path, size(document.root_element()))
}

/// Removes the characters that some font at or below `path` has.
fn remove_drawable(characters: &mut BTreeSet<char>, path: &Path) {
    if characters.is_empty() {
        return;
    }
    if let Ok(entries) = path.read_dir() {
        entries.flatten().for_each(|entry| remove_drawable(characters, &entry.path()));
    } else if let Ok(font) = FontRef::from_index(&fs::read(path).unwrap_or_default(), 0) {
        characters.retain(|character| font.charmap().map(*character).is_none());
    }
}

fn draw(path: &str, size: (u32, u32)) -> Result<Frames> {
    frame::check_size(size, 4)?;
    let mut command = Command::new("rsvg-convert");
    command.args([format!("--width={}", size.0), format!("--height={}", size.1)]);
    // A document from standard input has no folder, so librsvg opens no file that it names.
    command.stdin(File::open(path)?).env("RAYON_NUM_THREADS", "1");
    let mut bytes = Vec::new();
    Output::of(&mut command)?.read_to_end(&mut bytes).context("it cannot be drawn")?;
    png::frames_of(bytes)
}
