//! Decodes, compares, converts and makes up files. It reads untrusted files, so the worker runs it
//! only in a sandbox.
//!
//! It carries out the [`DecoderOrder`] in `/inputs/order.json`, and writes one answer for each of
//! the order's items to `/work/result.json`. For tests, `STILLMADE_DECODE_ROOT` names a folder that
//! holds `inputs` and `work`.
//!
//! `docs/glossary.md` defines the project's terms.

mod answers;
mod avif;
mod bitmap;
mod compare;
mod convert;
mod csv;
mod decoder;
mod embedded;
mod exr;
mod font;
mod frame;
mod gif;
mod gltf;
mod jpeg;
mod json;
mod make;
mod mesh;
mod mp3_and_flac;
mod obj;
mod ogg;
mod orientation;
mod pdf;
mod png;
mod polygon;
mod program;
mod sound;
mod speakers;
mod stl;
mod svg;
mod text;
mod tiff;
mod video;
mod wav;
mod webp;

use std::{env, fs};

use anyhow::{Context, Result};
use stillmade_formats::media::{DecoderOrder, Facts, MediaType};

use crate::{
    answers::answer_each,
    decoder::{TypedFile, decode},
};

fn main() -> Result<()> {
    let root = env::var("STILLMADE_DECODE_ROOT").unwrap_or_default();
    let order = fs::read(format!("{root}/inputs/order.json")).context("cannot read the order")?;
    let result = format!("{root}/work/result.json");
    let input =
        |index, media_type| TypedFile { path: format!("{root}/inputs/{index}"), media_type };
    let output = |index, media_type: MediaType, write: &dyn Fn(&TypedFile) -> Result<()>| {
        fs::create_dir_all(format!("{root}/work/out"))?;
        write_and_decode(&TypedFile { path: format!("{root}/work/out/{index}"), media_type }, write)
    };
    match serde_json::from_slice(&order).context("cannot parse the order")? {
        DecoderOrder::Decode(types) => {
            answer_each(result, types, |index, claimed| decode(&input(index, claimed)))
        }
        DecoderOrder::Compare(pairs) => answer_each(result, pairs, |index, [first, second]| {
            compare::compare(&input(2 * index, first), &input(2 * index + 1, second))
        }),
        DecoderOrder::Convert(pairs) => answer_each(result, pairs, |index, [source, target]| {
            output(index, target, &|file| convert::convert(&input(index, source), file))
        }),
        DecoderOrder::Make(seeds) => answer_each(result, seeds, |index, (media_type, seed)| {
            output(index, media_type, &|file| make::make(seed, file))
        }),
    }
}

/// A new file is checked as any other is. Nothing is left of a file that fails.
fn write_and_decode(file: &TypedFile, write: &dyn Fn(&TypedFile) -> Result<()>) -> Result<Facts> {
    let facts = write(file).and_then(|()| decode(file).context("the new file is not valid"));
    if facts.is_err() {
        fs::remove_file(&file.path).ok();
    }
    facts
}
