//! Reads a font in any of its containers, and draws the outline of every glyph.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::{Context, Result, anyhow, ensure};
use skrifa::{
    FontRef, GlyphId, MetadataProvider, Tag,
    instance::{LocationRef, Size},
    outline::OutlinePen,
    raw::{FileRef, TableProvider},
    string::StringId,
};
use stillmade_formats::media::{Facts, MediaType};

use crate::decoder::{Content, Decoder, Parts, hash};

const MAX_UNPACKED_BYTES: u32 = 256 << 20;
const MAX_FONTS: usize = 1000;
const MAX_FAMILY_CHARACTERS: usize = 64;
/// Beside the outlines, these tables decide how text looks. They are compared as they are stored.
const SHAPING_TABLES: [&[u8; 4]; 11] = [
    b"GSUB", b"GPOS", b"kern", b"COLR", b"CPAL", b"CBDT", b"EBDT", b"sbix", b"SVG ", b"fvar",
    b"gvar",
];

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Parts(parts) };

fn decode(container: MediaType, path: &str) -> Result<Facts> {
    let bytes = unpack(path)?;
    let fonts = fonts(&bytes)?;
    let mut glyphs = 0;
    for font in &fonts {
        glyphs += read_glyphs(font)?.len() as u64;
    }
    let container = Some(container.extension().into());
    Ok(Facts { container, glyphs: Some(glyphs), family: family(&fonts[0]), ..Facts::default() })
}

/// Returns the font without the compression of WOFF or WOFF2.
pub fn unpack(path: &str) -> Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    let decompress = match MediaType::of_content(&bytes) {
        Some(MediaType::Woff) => wuff::decompress_woff1,
        Some(MediaType::Woff2) => wuff::decompress_woff2,
        _ => return Ok(bytes),
    };
    let field = |index: usize| {
        let word = bytes.as_chunks().0.get(index).context("it is truncated in its header");
        word.map(|it| u32::from_be_bytes(*it))
    };
    let (held, declared, unpacked) = (bytes.len(), field(2)?, field(4)?);
    ensure!(held >= declared as usize, "it is truncated after {held} of its {declared} bytes");
    let limit = MAX_UNPACKED_BYTES;
    ensure!(unpacked <= limit, "it unpacks to {unpacked} bytes; the limit is {limit}");
    decompress(&bytes[..declared as usize])
        .map_err(|_| anyhow!("its compressed tables are damaged"))
}

fn fonts(bytes: &[u8]) -> Result<Vec<FontRef<'_>>> {
    const DAMAGED: &str = "it is truncated or damaged in its list of tables";
    let fonts = FileRef::new(bytes).context(DAMAGED)?.fonts().take(MAX_FONTS + 1);
    let fonts: Vec<_> = fonts.collect::<Result<_, _>>().context(DAMAGED)?;
    ensure!((1..=MAX_FONTS).contains(&fonts.len()), "it must hold 1 to {MAX_FONTS} fonts");
    for font in &fonts {
        let tables = font.table_directory.table_records();
        ensure!(tables.len() == usize::from(font.table_directory.num_tables()), DAMAGED);
        for table in tables {
            let is_whole = table.offset() as usize + table.length() as usize <= bytes.len();
            ensure!(is_whole, "it is truncated in its table {}", table.tag());
        }
    }
    Ok(fonts)
}

/// Returns a hash of each glyph's outline and width.
fn read_glyphs(font: &FontRef) -> Result<Vec<u64>> {
    let count = font.maxp().context("its table maxp is missing or damaged")?.num_glyphs();
    font.cmap().context("its table cmap is missing or damaged")?;
    let (outlines, location) = (font.outline_glyphs(), LocationRef::default());
    let has_any = |tags: &[&[u8; 4]]| {
        tags.iter().any(|tag| font.table_data(Tag::new(tag)).is_some_and(|it| !it.is_empty()))
    };
    let has_outlines = has_any(&[b"glyf", b"CFF ", b"CFF2"]);
    ensure!(
        has_outlines || has_any(&[b"CBDT", b"EBDT", b"bdat", b"sbix", b"loca"]),
        "it has no glyphs"
    );
    let metrics = font.glyph_metrics(Size::unscaled(), location);
    let read = |glyph: GlyphId| {
        let mut pen = HashingPen::default();
        if has_outlines {
            let damaged = || format!("its glyph {} is damaged", glyph.to_u32());
            let outline = outlines.get(glyph).with_context(damaged)?;
            let drawn = outline.draw((Size::unscaled(), location), &mut pen);
            drawn.map_err(|error| anyhow!("{}: {error}", damaged()))?;
        }
        pen.add('w', metrics.advance_width(glyph).as_slice());
        Ok(pen.0.finish())
    };
    (0..count).map(GlyphId::from).map(read).collect()
}

fn family(font: &FontRef) -> Option<String> {
    let ids = [StringId::TYPOGRAPHIC_FAMILY_NAME, StringId::FAMILY_NAME];
    let name = ids.into_iter().find_map(|id| font.localized_strings(id).english_or_first())?;
    Some(name.chars().filter(|it| !it.is_control()).take(MAX_FAMILY_CHARACTERS).collect())
}

fn parts(path: &str) -> Result<Parts> {
    let (bytes, mut hashes) = (unpack(path)?, Vec::new());
    for font in fonts(&bytes)? {
        let mut glyphs = read_glyphs(&font)?;
        for (character, glyph) in font.charmap().mappings() {
            if let Some(glyph) = glyphs.get_mut(glyph.to_u32() as usize) {
                *glyph = hash((*glyph, character));
            }
        }
        let tables =
            SHAPING_TABLES.map(|tag| font.table_data(Tag::new(tag)).map(|it| it.as_bytes()));
        let metrics = font.metrics(Size::unscaled(), LocationRef::default());
        let lines = [metrics.ascent, metrics.descent, metrics.leading].map(f32::to_bits);
        hashes.extend(glyphs);
        hashes.push(hash((family(&font), metrics.units_per_em, lines, tables)));
    }
    Ok(Parts { name: "glyphs and settings", hashes })
}

#[derive(Default)]
struct HashingPen(DefaultHasher);

impl HashingPen {
    fn add(&mut self, command: char, numbers: &[f32]) {
        command.hash(&mut self.0);
        numbers.iter().for_each(|number| number.to_bits().hash(&mut self.0));
    }
}

impl OutlinePen for HashingPen {
    fn move_to(&mut self, x: f32, y: f32) {
        self.add('m', &[x, y]);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.add('l', &[x, y]);
    }

    fn quad_to(&mut self, control_x: f32, control_y: f32, x: f32, y: f32) {
        self.add('q', &[control_x, control_y, x, y]);
    }

    fn curve_to(&mut self, x0: f32, y0: f32, x1: f32, y1: f32, x: f32, y: f32) {
        self.add('c', &[x0, y0, x1, y1, x, y]);
    }

    fn close(&mut self) {
        self.add('z', &[]);
    }
}
