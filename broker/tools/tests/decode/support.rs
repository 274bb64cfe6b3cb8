//! Runs the program, and supplies files for it.

use std::{fs, path::Path, process::Command};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use stillmade_formats::media::{Comparison, DecoderOrder, Difference, Facts, Finding, MediaType};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples");

#[derive(Clone)]
pub struct File {
    pub media_type: MediaType,
    pub bytes: Vec<u8>,
}

pub fn file(media_type: MediaType, bytes: impl Into<Vec<u8>>) -> File {
    File { media_type, bytes: bytes.into() }
}

pub fn sample(name: &str) -> File {
    let media_type = MediaType::of_extension(name.rsplit_once('.').unwrap().1).unwrap();
    file(media_type, fs::read(Path::new(SAMPLES).join(name)).unwrap())
}

/// Returns the name and the expected facts of each sample whose type `is_wanted`.
pub fn samples(is_wanted: impl Fn(MediaType) -> bool) -> Map<String, Value> {
    let text = fs::read(Path::new(SAMPLES).join("expected.json")).unwrap();
    let mut all: Map<String, Value> = serde_json::from_slice(&text).unwrap();
    all.retain(|name, _| is_wanted(sample(name).media_type));
    assert!(!all.is_empty());
    all
}

/// Returns the answers, and the file that was written for each of them, if any.
fn run<T: DeserializeOwned>(order: DecoderOrder, inputs: &[&File]) -> Vec<(T, Option<Vec<u8>>)> {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for name in ["inputs", "work"] {
        fs::create_dir(path(name)).unwrap();
    }
    for (index, input) in inputs.iter().enumerate() {
        fs::write(path(&format!("inputs/{index}")), &input.bytes).unwrap();
    }
    fs::write(path("inputs/order.json"), serde_json::to_vec(&order).unwrap()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_decode"));
    let ended = command.env("STILLMADE_DECODE_ROOT", folder.path()).output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    let answers: Vec<T> =
        serde_json::from_slice(&fs::read(path("work/result.json")).unwrap()).unwrap();
    let outputs = (0..).map(|index| fs::read(path(&format!("work/out/{index}"))).ok());
    answers.into_iter().zip(outputs).collect()
}

pub fn decode_all(files: &[File]) -> Vec<Finding> {
    let order = DecoderOrder::Decode(files.iter().map(|it| it.media_type).collect());
    let answers = run(order, &Vec::from_iter(files));
    assert_eq!(answers.len(), files.len());
    answers.into_iter().map(|(finding, _)| finding).collect()
}

pub fn decode(file: &File) -> Finding {
    decode_all(std::slice::from_ref(file)).remove(0)
}

pub fn try_compare(a: &File, b: &File) -> Comparison {
    run(DecoderOrder::Compare(vec![[a.media_type, b.media_type]]), &[a, b]).remove(0).0
}

pub fn compare(a: &File, b: &File) -> Difference {
    try_compare(a, b).unwrap()
}

pub fn share(a: &File, b: &File) -> f64 {
    compare(a, b).share
}

fn written(order: DecoderOrder, inputs: &[&File], to: MediaType) -> Result<(File, Facts), String> {
    let (finding, bytes): (Finding, _) = run(order, inputs).remove(0);
    assert_eq!(finding.is_ok(), bytes.is_some(), "a refusal leaves no file");
    Ok((file(to, bytes.unwrap_or_default()), finding?))
}

pub fn try_convert(source: &File, to: MediaType) -> Result<(File, Facts), String> {
    written(DecoderOrder::Convert(vec![[source.media_type, to]]), &[source], to)
}

pub fn convert(source: &File, to: MediaType) -> File {
    try_convert(source, to).unwrap_or_else(|why| panic!("{} to {to}: {why}", source.media_type)).0
}

pub fn make(to: MediaType, seed: u64) -> File {
    written(DecoderOrder::Make(vec![(to, seed)]), &[], to)
        .unwrap_or_else(|why| panic!("{to}: {why}"))
        .0
}

pub fn png(size: (u32, u32), colour: png::ColorType, samples: &[u8]) -> File {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, size.0, size.1);
    encoder.set_color(colour);
    encoder.write_header().unwrap().write_image_data(samples).unwrap();
    file(MediaType::Png, bytes)
}

/// Returns the RGBA samples of an image, by way of a conversion.
pub fn pixels(source: &File) -> Vec<u8> {
    let image = image::load_from_memory(&convert(source, MediaType::Bmp).bytes).unwrap();
    image.into_rgba8().into_raw()
}

pub fn replaced(source: &File, old: &str, new: &str) -> File {
    let at = source.bytes.windows(old.len()).position(|it| it == old.as_bytes()).unwrap();
    let parts = [&source.bytes[..at], new.as_bytes(), &source.bytes[at + old.len()..]];
    file(source.media_type, parts.concat())
}

#[track_caller]
pub fn assert_refused<T>(answer: Result<T, String>, words: &str) {
    let reason = answer.err().unwrap_or_else(|| panic!("accepted, though {words:?} was expected"));
    assert!(reason.contains(words), "{reason:?} lacks {words:?}");
}
