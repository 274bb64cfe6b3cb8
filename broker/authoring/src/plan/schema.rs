//! Generates JSON Schemas from the Rust types of a plan and a reply.
//!
//! The full schema has every bound and format, and the worker validates against it. A provider gets
//! the smaller one from [`strict`].

use std::{borrow::Cow, fmt::Display, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde::de::{self, DeserializeOwned, value::StrDeserializer};
use serde_json::{Value, json};

/// Returns the full schema of `T`. Each object lists all its keys under `required`, in field order.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().for_serialize().with(|it| it.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

/// Keeps only the keywords that both OpenAI's strict mode and llama.cpp's grammar accept.
pub fn strict(schema: &Value) -> Value {
    if let Some(choices) = choices_of(schema) {
        return json!({"anyOf": Value::from_iter(choices.iter().map(strict))});
    }
    let mut kept = json!({"type": type_of(schema)});
    if let Some(properties) = schema["properties"].as_object() {
        kept["properties"] = properties.iter().map(|(key, it)| (key, strict(it))).collect();
        kept["required"] = schema["required"].clone();
        kept["additionalProperties"] = false.into();
    } else if let Some(item) = schema.get("items") {
        kept["items"] = strict(item);
    } else if schema.get("enum").is_some() {
        kept["enum"] = strings(&schema["enum"]).into();
    }
    if is_nullable(schema) { json!({"anyOf": [kept, {"type": "null"}]}) } else { kept }
}

/// Returns the schemas of an enum's variants, if the variants hold data.
pub fn choices_of(schema: &Value) -> Option<&Vec<Value>> {
    schema["oneOf"].as_array().or(schema["anyOf"].as_array())
}

/// An `Option` has the type `[TYPE, "null"]`.
pub fn is_nullable(schema: &Value) -> bool {
    schema["type"].is_array()
}

pub fn type_of(schema: &Value) -> &str {
    schema["type"].get(0).unwrap_or(&schema["type"]).as_str().unwrap_or_default()
}

pub fn strings(array: &Value) -> Vec<&str> {
    array.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Stand-ins for the string types of other crates. Each names a format that the validator checks.
pub mod format {
    macro_rules! formats {
        ($($name:ident),*) => {$(
            #[derive(schemars::JsonSchema)]
            #[schemars(extend("format" = stringify!($name)))]
            pub struct $name(#[expect(dead_code)] String);
        )*};
    }
    formats!(Name, Path, LiteralPath, Sha256);
}

/// A stand-in for an enum of another crate, so that a new variant reaches the schema by itself.
pub struct Variants<T>(PhantomData<T>);

impl<T: DeserializeOwned> JsonSchema for Variants<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // Serde lists the variants of an enum when it refuses an unknown one.
        let refusal = T::deserialize(StrDeserializer::<UnknownVariant>::new("")).err();
        json_schema!({"type": "string", "enum": refusal.map(|it| it.0)})
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected one of {0:?}")]
struct UnknownVariant(&'static [&'static str]);

impl de::Error for UnknownVariant {
    fn custom<T: Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}
