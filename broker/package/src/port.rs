//! A port is a named, typed input or output. This module checks values against ports.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use stillmade_protocol::{Name, json::Error, media::MediaType, worker::Object};

use crate::{
    ensure::ensure,
    format::{Format, extension_of},
    port_type::PortType,
};

/// The limit for all of an operation's inputs as one JSON document, and likewise for its outputs.
pub const MAX_VALUES_BYTES: u64 = 8 << 20;
const MAX_PORTS: usize = 256;
const MAX_CHOICES: usize = 1024;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    #[serde(rename = "type")]
    pub kind: PortType,
    pub description: Option<String>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub default: Option<Value>,
    #[serde(default)]
    pub optional: bool,
    /// The only values that the port takes, unless the list is empty.
    #[serde(default)]
    pub choices: Vec<Value>,
    /// The only file formats that the port takes, unless the list is empty.
    #[serde(default)]
    pub formats: Vec<Format>,
}

impl Port {
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.kind.check(value)?;
        let is_it = |choice: &Value| match choice.as_f64() {
            Some(number) => value.as_f64() == Some(number),
            None => choice == value,
        };
        match self.choices.is_empty() || self.choices.iter().any(is_it) {
            true => Ok(()),
            false => Err(format!("expected one of {}", Value::from(self.choices.clone()))),
        }
    }

    /// Chooses the type to claim for a file with this name and this signature. A port that takes any file
    /// gets it undecoded, so that even a damaged file arrives. For a port of one kind, the decoder says
    /// what is wrong with a file of another.
    pub fn type_to_claim(&self, name: &str, by_content: Option<MediaType>) -> MediaType {
        let extension = extension_of(name).unwrap_or_default();
        let takes_any = self.kind == PortType::File && self.formats.is_empty();
        if takes_any || self.formats.contains(&Format::Undecoded(extension.clone())) {
            return MediaType::Other;
        }
        let known = by_content.or(MediaType::of_extension(&extension));
        let usual = || MediaType::all().find(|it| PortType::of_file(*it) == self.kind);
        known.filter(|it| self.kind.takes(*it)).or_else(usual).unwrap_or(MediaType::Other)
    }

    /// An output has no default, because a result must come from the job.
    fn validate(&self, is_input: bool) -> Result<(), Error> {
        let Self { kind, default, choices, formats, .. } = self;
        let fits = choices.len() <= MAX_CHOICES;
        ensure(fits, "choices", format!("there are more than {MAX_CHOICES}"))?;
        ensure(choices.is_empty() || !kind.is_media(), "choices", format!("{kind} has none"))?;
        ensure(choices.iter().all(|it| kind.admits(it)), "choices", format!("expected {kind}"))?;
        let takes_files = is_input && kind.is_media();
        ensure(formats.is_empty() || takes_files, "formats", "only an input of files has them")?;
        if let Some(other) = formats.iter().find(|it| !kind.takes(it.media_type())) {
            return Err(Error::new("formats", format!("the port takes {kind}, and not {other}")));
        }
        let Some(default) = default else { return Ok(()) };
        ensure(is_input, "default", "an output has no default")?;
        ensure(!kind.is_media(), "default", format!("{kind} has none"))?;
        self.check(default).map_err(|reason| Error::new("default", reason))
    }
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
            self.get(name)?.check(value).map_err(|reason| Error::new(name, reason))?;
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

    pub(crate) fn validate(&self, is_input: bool) -> Result<(), Error> {
        ensure(self.0.len() <= MAX_PORTS, "", format!("there are more than {MAX_PORTS} ports"))?;
        self.iter().try_for_each(|(name, port)| {
            port.validate(is_input).map_err(|error| error.within(name.as_str()))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(values: Value) -> Result<Value, String> {
        let ports: Ports = serde_json::from_value(json!({
            "text": {"type": "text"},
            "count": {"type": "integer", "default": 2, "choices": [2, 3]},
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
            (json!({"text": "", "count": 4}), "count: expected one of [2,3]"),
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
