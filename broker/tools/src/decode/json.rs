//! Checks that a file is one JSON document, within the limits of the worker's parser.

use std::fs;

use anyhow::Result;
use serde_json::Value;
use stillmade_formats::{
    json,
    media::{Facts, MediaType},
};

use crate::decoder::{Content, Decoder, Parts, hash};

pub const DECODER: Decoder =
    Decoder { decode, has_signature: false, content: Content::Parts(parts) };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    json::parse::<Value>(&fs::read(path)?)?;
    Ok(Facts::default())
}

fn parts(path: &str) -> Result<Parts> {
    Ok(Parts { name: "values", hashes: hashes(&json::parse(&fs::read(path)?)?) })
}

/// Hashes each value of a document together with its place in the document.
pub fn hashes(document: &Value) -> Vec<u64> {
    let mut hashes = Vec::new();
    add_values(document, 0, &mut hashes);
    hashes
}

fn add_values(value: &Value, place: u64, hashes: &mut Vec<u64>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                add_values(item, hash((place, index)), hashes);
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let mut fields = Vec::from_iter(fields);
            fields.sort_by_key(|(key, _)| *key);
            for (key, item) in fields {
                add_values(item, hash((place, key)), hashes);
            }
        }
        // 1 and 1.0 are the same number.
        Value::Number(number) => hashes.push(hash((place, number.as_f64().map(f64::to_bits)))),
        _ => hashes.push(hash((place, value.to_string()))),
    }
}
