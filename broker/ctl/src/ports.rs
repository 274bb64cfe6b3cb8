//! Turns the inputs on the command line into values for an operation's ports.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use stillmade_package::{MAX_VALUES_BYTES, PortType, Ports};
use stillmade_protocol::{
    Label, json,
    worker::{Error, Object},
};

use crate::{
    arguments::Inputs,
    error::Result,
    input::{files_in, read_text},
    media,
};

/// Converts `--input` and `--input-file` to port values, importing each media file as an asset of
/// the project. `field` names the inputs' place in the request, for error messages.
pub async fn read(
    Inputs { inputs, input_files }: &Inputs,
    ports: &Ports,
    project: Option<&Label>,
    field: &str,
) -> Result<Object> {
    let (mut texts, mut sequences) = (inputs.clone(), BTreeMap::<_, Vec<_>>::new());
    for (name, file) in input_files {
        let file = Path::new(file);
        match ports.get(name) {
            Ok(port) if port.kind == PortType::Sequence => {
                for file in files_in(file)? {
                    let asset = media::import(project, port, &file).await?.asset;
                    sequences.entry(name).or_default().push(json!({"asset": asset}));
                }
            }
            Ok(port) if port.kind.is_media() => {
                let asset = media::import(project, port, file).await?;
                texts.push((name.clone(), asset.value().to_string()));
            }
            _ => texts.push((name.clone(), read_text(file, MAX_VALUES_BYTES)?)),
        }
    }
    let as_text = |(name, items): (&String, _)| (name.clone(), json!({"items": items}).to_string());
    texts.extend(sequences.into_iter().map(as_text));
    Ok(values(ports, texts).map_err(|error| Error::from(error.within(field)))?)
}

/// Parses each value by its port's type, so that `007` and `true` stay text on a text port.
fn values(ports: &Ports, texts: Vec<(String, String)>) -> Result<Object, json::Error> {
    let mut values = Object::new();
    for (name, text) in texts {
        let value = match ports.get(&name)?.kind {
            PortType::Text => Value::String(text),
            kind => json::parse(text.as_bytes()).map_err(|error| {
                let hint = if kind.is_media() { "; for a file, use --input-file" } else { "" };
                json::Error::new(&name, format!("expected {kind}, written as JSON ({error}){hint}"))
            })?,
        };
        if values.insert(name.clone(), value).is_some() {
            return Err(json::Error::new(name, "it is given twice"));
        }
    }
    Ok(values)
}
