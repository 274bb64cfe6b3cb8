//! Validates JSON against a generated schema. Serde stops at the first fault, but a model must get
//! every fault at once, because each turn costs money.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stillmade_package::PortType;
use stillmade_protocol::{
    Digest, Name, RelativePath,
    json::{self, Error as Fault},
};

use super::schema::{self, choices_of, is_nullable, strings, type_of};

const DEFAULT_MAX_STRING_BYTES: u64 = 4096;
const DEFAULT_MAX_ITEMS: u64 = 64;
/// The format of a map from ports to values. A strict schema cannot have a map, so a model sends
/// a list of `{port, json}` instead.
pub const VALUES_BY_PORT: &str = "ValuesByPort";

/// Also drops each key of `value` that is null, and turns a model's list of values into a map.
pub fn read<T: JsonSchema + DeserializeOwned>(
    value: &mut Value,
    at: &str,
) -> Result<T, Vec<Fault>> {
    let mut faults = Vec::new();
    check(&schema::of::<T>(), value, at, &mut faults);
    match faults.is_empty() {
        true => T::deserialize(&*value).map_err(|error| vec![Fault::new(at, error)]),
        false => Err(faults),
    }
}

fn check(schema: &Value, value: &mut Value, at: &str, faults: &mut Vec<Fault>) {
    if let Some(choices) = choices_of(schema) {
        return match choices.iter().find(|it| has_shape(it, value)) {
            Some(choice) => check(choice, value, at, faults),
            None => {
                let shapes = Vec::from_iter(choices.iter().map(describe_shape)).join(", or ");
                faults.push(Fault::new(at, format!("expected {shapes}")))
            }
        };
    }
    let mut fault = |reason: String| faults.push(Fault::new(at, reason));
    let (variants, is_map) = (strings(&schema["enum"]), schema["format"] == VALUES_BY_PORT);
    match (type_of(schema), &mut *value) {
        ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => {}
        ("array", Value::Object(_)) if is_map => {}
        ("string", Value::String(text)) if variants.contains(&text.as_str()) => {}
        ("string", Value::String(text)) if variants.is_empty() => {
            check_string(schema, text).unwrap_or_else(fault)
        }
        ("integer", number) if number.as_u64().is_some_and(|it| range_of(schema).contains(&it)) => {
        }
        ("array", Value::Array(items)) => {
            let most = schema["maxItems"].as_u64().unwrap_or(DEFAULT_MAX_ITEMS);
            if items.len() as u64 > most {
                fault(format!("there are more than {most}"));
            } else {
                for (index, item) in items.iter_mut().enumerate() {
                    check(&schema["items"], item, &format!("{at}[{index}]"), faults);
                }
            }
            if is_map {
                *value = values_by_port(items, at, faults);
            }
        }
        ("object", Value::Object(given)) => {
            let keys = strings(&schema["required"]);
            let place = |key: &str| if at.is_empty() { key.into() } else { format!("{at}.{key}") };
            for key in given.keys().filter(|it| !keys.contains(&it.as_str())) {
                let reason = format!("there is no such key; the keys are {keys:?}");
                faults.push(Fault::new(place(key), reason));
            }
            given.retain(|_, it| !it.is_null());
            for key in keys {
                let field = &schema["properties"][key];
                if let Some(value) = given.get_mut(key) {
                    check(field, value, &place(key), faults);
                } else if !is_nullable(field) && !["array", "boolean"].contains(&type_of(field)) {
                    let reason = format!("missing; expected {}", describe(field));
                    faults.push(Fault::new(place(key), reason));
                }
            }
        }
        _ => fault(format!("expected {}", describe(schema))),
    }
}

/// Whether a value is meant as this variant of an enum, which its type or its keys show.
fn has_shape(schema: &Value, value: &Value) -> bool {
    match type_of(schema) {
        "object" => strings(&schema["required"]).iter().all(|key| !value[key].is_null()),
        _ => value.is_string(),
    }
}

fn describe_shape(schema: &Value) -> String {
    match type_of(schema) {
        "object" => format!("{{{}}}", strings(&schema["required"]).join(", ")),
        _ => describe(schema),
    }
}

fn range_of(schema: &Value) -> RangeInclusive<u64> {
    schema["minimum"].as_u64().unwrap_or(0)..=schema["maximum"].as_u64().unwrap_or(u32::MAX.into())
}

fn check_string(schema: &Value, text: &str) -> Result<(), String> {
    fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<(), String> {
        text.parse::<T>().map(drop).map_err(|error| error.to_string())
    }
    let most = schema["maxLength"].as_u64().unwrap_or(DEFAULT_MAX_STRING_BYTES);
    match schema["format"].as_str() {
        _ if text.contains('\0') => Err("it contains a NUL".into()),
        // A file of the source may have any name, but a path that a plan invents must be literal.
        Some("LiteralPath")
            if text.contains(['*', '?', '[', '{', '$']) || text.starts_with('~') =>
        {
            Err("a path is literal, with no pattern or variable".into())
        }
        Some("Path" | "LiteralPath") => parse::<RelativePath>(text),
        Some("Name") => parse::<Name>(text),
        Some("Sha256") => parse::<Digest>(text),
        _ if text.len() as u64 > most => Err(format!("it has more than {most} bytes")),
        _ => Ok(()),
    }
}

fn describe(schema: &Value) -> String {
    match type_of(schema) {
        _ if schema["enum"].is_array() => format!("one of {:?}", strings(&schema["enum"])),
        "string" => "a string".into(),
        "integer" => {
            let (least, most) = range_of(schema).into_inner();
            format!("a whole number from {least} to {most}")
        }
        "number" => "a number".into(),
        "boolean" => "true or false".into(),
        "array" if schema["format"] != VALUES_BY_PORT => "an array".into(),
        _ => "an object".into(),
    }
}

fn values_by_port(items: &[Value], at: &str, faults: &mut Vec<Fault>) -> Value {
    let mut values = serde_json::Map::new();
    for item in items {
        let Some((port, text)) = item["port"].as_str().zip(item["json"].as_str()) else { continue };
        let value = json::parse(text.as_bytes())
            .map_err(|error| format!("it is not JSON, in which a text has quotes: {error}"))
            .and_then(|value| PortType::Json.check(&value).map(|()| value));
        match value.map(|value| values.insert(port.into(), value)) {
            Ok(None) => {}
            Ok(Some(_)) => faults.push(Fault::new(format!("{at}.{port}"), "it is given twice")),
            Err(reason) => faults.push(Fault::new(format!("{at}.{port}"), reason)),
        }
    }
    values.into()
}
