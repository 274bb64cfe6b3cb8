//! Checks that a file is one JSON document, within the limits of the worker's parser.

use std::fs;

use stillmade_formats::{
    json,
    media::{Facts, MediaType},
};

use crate::decoder::{Decoder, Result};

pub struct Json;

impl Decoder for Json {
    fn decode(&self, _: MediaType, path: &str) -> Result<Facts> {
        json::parse::<serde_json::Value>(&fs::read(path)?)?;
        Ok(Facts::default())
    }

    fn has_signature(&self) -> bool {
        false
    }
}
