//! The inputs or the outputs of one run, in a form that belongs to no project.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_protocol::{
    Name, json,
    worker::{Conclusion, Media},
};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub enum PortValue {
    Plain(Value),
    /// One file, or the files of a sequence.
    Files(Vec<Media>),
}

pub type PortValues = BTreeMap<Name, PortValue>;

pub fn outputs_of(end: &Conclusion) -> PortValues {
    let read = |(port, value): (&String, &Value)| {
        let assets = Vec::from_iter(end.assets.iter().filter(|it| it.port.as_str() == port));
        // A text or JSON output can come from a file too, and its value is then the file's content.
        let named = [&value["asset"], &value["items"][0]["asset"]];
        let value = match assets.first().is_some_and(|it| named.contains(&&json!(it.asset))) {
            true => PortValue::Files(assets.iter().map(|it| it.media()).collect()),
            false => PortValue::Plain(value.clone()),
        };
        (port.parse().expect("an output is named by its port"), value)
    };
    end.outputs.iter().map(read).collect()
}

/// Describes values for a person or a model, each cut to a readable length.
pub fn describe(values: &PortValues) -> String {
    let each = values.iter().map(|(port, value)| format!("{port} = {}", value.describe()));
    format!("{{{}}}", Vec::from_iter(each).join(", "))
}

impl PortValue {
    pub fn describe(&self) -> String {
        match self {
            Self::Plain(value) => json::shorten(value),
            Self::Files(files) => {
                let Some(Media { mime_type, extension, blob }) = files.first() else {
                    return "no file".into();
                };
                let format = extension.clone().unwrap_or(mime_type.to_string());
                match files.len() {
                    1 => format!("a file ({format}, SHA-256 {blob})"),
                    count => format!("{count} files ({format})"),
                }
            }
        }
    }
}
