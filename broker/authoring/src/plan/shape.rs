//! The shape of a JSON value. One description gives the provider its schema, and finds every fault.

use serde_json::{Value, json};
use stillmade_package::PortType;
use stillmade_protocol::json::{self, Error as Fault};

pub enum Shape {
    /// With a check that says what is wrong.
    Text(fn(&str) -> Result<(), String>),
    Choice(&'static [&'static str]),
    /// A whole number from 1.
    Line,
    Flag,
    /// With the most items that it may have.
    List(&'static Shape, usize),
    Maybe(&'static Shape),
    Record(&'static [(&'static str, Shape)]),
    /// Any values by name. A strict schema has no open map, so a model sends a list of `{port, json}`.
    Values,
}

use Shape::*;

const VALUE_LIST: Shape =
    List(&Record(&[("port", Text(|_| Ok(()))), ("json", Text(|_| Ok(())))]), 256);

impl Shape {
    /// Strict, as OpenAI has it: every key is required, and no other is allowed. Bounds are left to [`Self::check`].
    pub fn schema(&self) -> Value {
        match self {
            Text(_) => json!({"type": "string"}),
            Choice(words) => json!({"type": "string", "enum": words}),
            Line => json!({"type": "integer"}),
            Flag => json!({"type": "boolean"}),
            List(item, _) => json!({"type": "array", "items": item.schema()}),
            Maybe(inner) => json!({"anyOf": [inner.schema(), {"type": "null"}]}),
            Record(fields) => {
                object_schema(fields.iter().map(|(key, it)| (*key, it.schema())).collect())
            }
            Values => VALUE_LIST.schema(),
        }
    }

    /// Also drops the keys that are null, and makes a map of a model's list of values.
    pub fn check(&self, value: &mut Value, at: &str, faults: &mut Vec<Fault>) {
        let mut fault = |reason: String| faults.push(Fault::new(at, reason));
        match (self, &mut *value) {
            (Maybe(_), Value::Null) | (Flag, Value::Bool(_)) | (Values, Value::Object(_)) => {}
            (Maybe(inner), value) => inner.check(value, at, faults),
            (Text(_), Value::String(text)) if text.contains('\0') => {
                fault("it contains a NUL".into())
            }
            (Text(check), Value::String(text)) => check(text).unwrap_or_else(fault),
            (Choice(words), Value::String(word)) if words.contains(&word.as_str()) => {}
            (Line, Value::Number(number))
                if number.as_u64().is_some_and(|it| (1..=u32::MAX.into()).contains(&it)) => {}
            (List(_, most), Value::Array(items)) if items.len() > *most => {
                fault(format!("there are more than {most}"))
            }
            (List(shape, _), Value::Array(items)) => {
                items
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, it)| shape.check(it, &format!("{at}[{index}]"), faults));
            }
            (Record(fields), Value::Object(given)) => {
                let (keys, dot) = (
                    Vec::from_iter(fields.iter().map(|(key, _)| *key)),
                    if at.is_empty() { "" } else { "." },
                );
                for key in given.keys().filter(|it| !keys.contains(&it.as_str())) {
                    faults.push(Fault::new(
                        format!("{at}{dot}{key}"),
                        format!("there is no such key; the keys are {keys:?}"),
                    ));
                }
                given.retain(|_, it| !it.is_null());
                for (key, shape) in *fields {
                    match (given.get_mut(*key), shape) {
                        (None, Maybe(_) | List(..) | Flag | Values) => {}
                        (None, _) => faults.push(Fault::new(
                            format!("{at}{dot}{key}"),
                            format!("missing; expected {}", shape.noun()),
                        )),
                        (Some(value), _) => shape.check(value, &format!("{at}{dot}{key}"), faults),
                    }
                }
            }
            (Values, Value::Array(_)) => *value = values_by_name(value, at, faults),
            _ => fault(format!("expected {}", self.noun())),
        }
    }

    fn noun(&self) -> String {
        match self {
            Text(_) => "a string".into(),
            Choice(words) => format!("one of {words:?}"),
            Line => "a line's number, from 1".into(),
            Flag => "true or false".into(),
            List(..) => "an array".into(),
            Maybe(inner) => inner.noun(),
            Record(_) | Values => "an object".into(),
        }
    }
}

pub fn object_schema(fields: Vec<(&str, Value)>) -> Value {
    let keys = Value::from_iter(fields.iter().map(|(key, _)| *key));
    json!({"type": "object", "required": keys, "properties": Value::from_iter(fields), "additionalProperties": false})
}

fn values_by_name(list: &mut Value, at: &str, faults: &mut Vec<Fault>) -> Value {
    let mut values = serde_json::Map::new();
    VALUE_LIST.check(list, at, faults);
    for item in list.as_array().into_iter().flatten() {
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
