//! Checks that a file is one JSON document, within the limits of the worker's parser.

use std::fs;

use anyhow::Result;
use stillmade_formats::{
    json,
    media::{Facts, MediaType},
};

use crate::decoder::Decoder;

pub const DECODER: Decoder = Decoder { decode, has_signature: false, pixels: None };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    json::parse::<serde_json::Value>(&fs::read(path)?)?;
    Ok(Facts::default())
}
