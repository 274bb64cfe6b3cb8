//! A port is a named, typed input or output. This module checks values against ports.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use stillmade_protocol::{Name, json::Error, media::MediaType, worker::Object};

use crate::ensure::ensure;

/// The limit for all of an operation's inputs as one JSON document, and likewise for its outputs.
pub const MAX_VALUES_BYTES: u64 = 8 << 20;
/// JSON parsers stop at 128 levels, and the message around a value takes some of them.
const MAX_DEPTH: usize = 100;
const MAX_PORTS: usize = 256;
/// JavaScript's `Number.MAX_SAFE_INTEGER`.
const MAX_INTEGER: f64 = 9_007_199_254_740_991.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PortType {
    Text,
    Integer,
    Number,
    Boolean,
    Json,
    Image,
    Audio,
    Video,
}

impl PortType {
    /// The first part of a media type's name gives the port type, so a new file type needs no line here.
    pub fn of_file(media_type: MediaType) -> Self {
        match media_type.to_string().split('/').next() {
            Some("image") => Self::Image,
            Some("audio") => Self::Audio,
            Some("video") => Self::Video,
            Some("text") => Self::Text,
            _ => Self::Json,
        }
    }

    /// Whether a value of this type names an asset instead of holding the content.
    pub fn is_media(self) -> bool {
        matches!(self, Self::Image | Self::Audio | Self::Video)
    }

    /// Whether every value of this type is also a valid value of the type `input`.
    pub fn feeds(self, input: Self) -> bool {
        self == input
            || (self, input) == (Self::Integer, Self::Number)
            || (!self.is_media() && input == Self::Json)
    }

    pub fn check(self, value: &Value) -> Result<(), String> {
        if !self.admits(value) {
            Err(format!("expected {self}"))
        } else if self == Self::Text && value.as_str().is_some_and(|text| text.contains('\0')) {
            Err("it contains a NUL; send binary data as Base64".into())
        } else {
            check_depth(value, 0)
        }
    }

    /// `3.0` is an integer: JavaScript and canonical JSON cannot tell it from `3`.
    fn admits(self, value: &Value) -> bool {
        match self {
            Self::Text => value.is_string(),
            Self::Integer => {
                value.as_f64().is_some_and(|it| it.fract() == 0.0 && it.abs() <= MAX_INTEGER)
            }
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Json => true,
            Self::Image | Self::Audio | Self::Video => value["asset"].is_string(),
        }
    }
}

impl fmt::Display for PortType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Integer => "an integer within ±(2^53 - 1)",
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::Json => "JSON",
            Self::Image => "an image asset",
            Self::Audio => "an audio asset",
            Self::Video => "a video asset",
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    #[serde(rename = "type")]
    pub kind: PortType,
    pub description: Option<String>,
    #[serde(default, deserialize_with = "even_if_null")]
    default: Option<Value>,
    #[serde(default)]
    pub optional: bool,
}

fn even_if_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Ports(BTreeMap<Name, Port>);

impl Ports {
    pub fn get(&self, name: &str) -> Result<&Port, Error> {
        name.parse().ok().and_then(|name| self.0.get(&name)).ok_or_else(|| {
            let names: Vec<_> = self.0.keys().map(Name::as_str).collect();
            Error::new(name, format!("there is no such port; the ports are {names:?}"))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Port)> {
        self.0.iter()
    }

    pub(crate) fn without(&self, is_left_out: impl Fn(&Name) -> bool) -> Self {
        Self(self.0.clone().into_iter().filter(|(name, _)| !is_left_out(name)).collect())
    }

    /// Returns the values with defaults filled in, if each fits its port and none is missing.
    pub fn check(&self, mut values: Object) -> Result<Object, Error> {
        for (name, value) in &values {
            self.get(name)?.kind.check(value).map_err(|reason| Error::new(name, reason))?;
        }
        for (name, port) in &self.0 {
            match &port.default {
                _ if values.contains_key(name.as_str()) => {}
                Some(default) => drop(values.insert(name.to_string(), default.clone())),
                None if port.optional => {}
                None => return Err(Error::new(name, format!("missing; expected {}", port.kind))),
            }
        }
        Ok(values)
    }

    /// An output has no default, because a result must come from the job.
    pub(crate) fn validate(&self, allow_defaults: bool) -> Result<(), Error> {
        ensure(self.0.len() <= MAX_PORTS, "", format!("there are more than {MAX_PORTS} ports"))?;
        for (name, Port { kind, default, .. }) in &self.0 {
            let Some(default) = default else { continue };
            let field = format!("{name}.default");
            ensure(allow_defaults, &field, "an output has no default")?;
            ensure(!kind.is_media(), &field, format!("{kind} has none"))?;
            ensure(kind.admits(default), &field, format!("expected {kind}"))?;
        }
        Ok(())
    }
}

fn check_depth(value: &Value, depth: usize) -> Result<(), String> {
    match value {
        Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => {
            Err(format!("it nests more than {MAX_DEPTH} levels"))
        }
        Value::Array(items) => items.iter().try_for_each(|it| check_depth(it, depth + 1)),
        Value::Object(fields) => fields.values().try_for_each(|it| check_depth(it, depth + 1)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(values: Value) -> Result<Value, String> {
        let ports: Ports = serde_json::from_value(json!({
            "text": {"type": "text"},
            "count": {"type": "integer", "default": 2},
            "scale": {"type": "number", "optional": true},
            "flag": {"type": "boolean", "optional": true},
            "data": {"type": "json", "default": null},
        }))
        .unwrap();
        let values = serde_json::from_value(values).unwrap();
        ports.check(values).map(Value::Object).map_err(|error| error.to_string())
    }

    #[test]
    fn defaults_fill_in_and_optional_ports_stay_absent() {
        assert_eq!(check(json!({"text": "é"})), Ok(json!({"text": "é", "count": 2, "data": null})));
        assert!(check(json!({"text": "", "count": 3.0, "scale": 1, "flag": false})).is_ok());
        assert!(check(json!({"text": "", "data": [{"\0": "\0"}]})).is_ok());
    }

    #[test]
    fn a_fault_names_its_port() {
        for (values, message) in [
            (json!({}), "text: missing"),
            (json!({"text": null}), "text: expected text"),
            (json!({"text": "", "count": 1.5}), "count: expected an integer"),
            (json!({"text": "", "count": 1e16}), "count: expected an integer"),
            (json!({"text": "", "scale": "1"}), "scale: expected a number"),
            (json!({"text": "", "flag": 1}), "flag: expected true or false"),
            (json!({"text": "a\0"}), "text: it contains a NUL"),
            (json!({"text": "", "txet": ""}), "txet: there is no such port"),
        ] {
            let error = check(values).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
