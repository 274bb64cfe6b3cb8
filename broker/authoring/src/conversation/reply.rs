//! The things that a model may reply, and the schema that the provider holds a reply to.

use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use stillmade_package::PortType;
use stillmade_protocol::{
    RelativePath,
    json::{self, Error as Fault},
    worker::Object,
};

use crate::plan::{
    Citation, MAX_CITATIONS, MAX_PLAN_BYTES,
    schema::{self, format},
    validate,
};

/// A strict schema cannot have a choice at its root, so the choice is under this key.
const ENVELOPE: &str = "reply";

/// Returns the strict schema of a reply whose plan has the type `P`.
pub fn schema<P: JsonSchema>() -> Value {
    let properties = json!({ENVELOPE: schema::of::<ModelReply<P>>()});
    schema::strict(&json!({"type": "object", "required": [ENVELOPE], "properties": properties}))
}

/// A parsed reply has its plan as unchecked JSON, because even an invalid plan is stored and shown.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub enum ModelReply<P = Object> {
    Inspect(ReadRequests),
    FindPaths(Search),
    FindText(Search),
    Plan(P),
}

#[derive(Deserialize, JsonSchema)]
pub struct ReadRequests(#[schemars(length(max = 16))] pub Vec<ReadRequest>);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadRequest {
    #[schemars(with = "format::Path")]
    pub path: RelativePath,
    #[schemars(range(min = 1))]
    pub first_line: Option<usize>,
    #[schemars(range(min = 1))]
    pub last_line: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Search {
    pub contains: String,
    #[schemars(with = "Option<format::Path>")]
    pub under: Option<RelativePath>,
}

/// The model's judgment of whether the repository's own browser build is usable.
#[derive(Deserialize, JsonSchema)]
pub struct BrowserVerdict {
    #[serde(default)]
    #[schemars(length(max = MAX_CITATIONS))]
    pub citations: Vec<Citation>,
    pub reason: String,
    #[serde(default)]
    pub usable: bool,
}

impl ModelReply {
    /// Validates everything, because a server may ignore the schema that it was given.
    pub fn parse(text: &str) -> Result<Self, Vec<Fault>> {
        let refuse = |at: &str, reason: String| vec![Fault::new(at, reason)];
        if text.len() > MAX_PLAN_BYTES {
            return Err(refuse("", format!("the reply has more than {MAX_PLAN_BYTES} bytes")));
        }
        let mut reply: Object = json::parse(document_in(text).as_bytes()).map_err(|it| {
            refuse(&it.field, format!("the reply is not a JSON object: {}", it.reason))
        })?;
        let (Some(Value::Object(reply)), true) = (reply.remove(ENVELOPE), reply.is_empty()) else {
            return Err(refuse("", format!("its one key is the object {ENVELOPE}")));
        };
        let keys = Vec::from_iter(reply.keys().cloned());
        match (&Vec::from_iter(keys.iter().map(String::as_str))[..], reply.into_values().next()) {
            // Even an invalid plan is sent to clients, so it must be JSON that every client can read.
            (["plan"], Some(Value::Object(plan))) => PortType::Json
                .check(&plan.clone().into())
                .map(|()| Self::Plan(plan))
                .map_err(|reason| refuse("plan", reason)),
            (["inspect"], Some(Value::Array(none))) if none.is_empty() => {
                Err(refuse("inspect", "name at least one file".into()))
            }
            ([key @ "inspect"], Some(mut it)) => validate::read(&mut it, key).map(Self::Inspect),
            ([key @ "findPaths"], Some(mut it)) => {
                validate::read(&mut it, key).map(Self::FindPaths)
            }
            ([key @ "findText"], Some(mut it)) => validate::read(&mut it, key).map(Self::FindText),
            _ => {
                let rule =
                    "a reply has exactly one of the object plan, inspect, findPaths and findText";
                Err(refuse("", format!("{rule}, and this has {keys:?}")))
            }
        }
    }
}

/// A model that is not held to the schema tends to put its JSON in a Markdown fence, or after a
/// sentence. Text that starts as JSON, or that contains no reply, is returned unchanged.
fn document_in(text: &str) -> &str {
    let is_start = |at: &usize| text[at + 1..].trim_start().starts_with(&format!("\"{ENVELOPE}\""));
    let start = text.match_indices('{').map(|(at, _)| at).find(is_start);
    let Some(start) = start.filter(|_| !text.trim_start().starts_with(['{', '['])) else {
        return text;
    };
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => &text[start..][..values.byte_offset()],
        _ => &text[start..],
    }
}

#[test]
fn a_reply_is_of_exactly_one_kind() {
    let kind = |text: &str| {
        ModelReply::parse(&format!(r#"{{"reply": {text}}}"#))
            .map(|it| matches!(it, ModelReply::Inspect(_)))
            .map_err(|it| it[0].field.clone())
    };
    assert_eq!(kind(r#"{"inspect": [{"path": "a", "firstLine": null}]}"#), Ok(true));
    assert_eq!(kind(r#"{"inspect": [{"path": "../a"}]}"#), Err("inspect[0].path".into()));
    let deep = format!(r#"{{"plan": {{"a": {}{}}}}}"#, "[".repeat(120), "]".repeat(120));
    assert_eq!(kind(&deep), Err("plan".into()));
    for bad in [
        "{}",
        r#""Sure!""#,
        r#"{"plan": {}}, "usage": 0"#,
        r#"{"plan": {}, "findPaths": {"contains": "a"}}"#,
        r#"{"plan": {}, "usage": {"cost": 0}}"#,
    ] {
        assert_eq!(kind(bad), Err("".into()), "{bad}");
    }
}

#[test]
fn a_reply_is_found_in_a_fence_or_after_a_sentence() {
    let reply = "{\n \"reply\": {\"findPaths\": {\"contains\": \"``` }\"}}}";
    for text in
        [format!("```json\n{reply}\n```"), format!("I need {{a}} list.\n{reply} Then {{b}}.")]
    {
        assert_eq!(document_in(&text), reply);
    }
    assert_eq!(document_in("Sure!"), "Sure!");
}

#[test]
fn the_schema_uses_only_keywords_that_every_provider_accepts() {
    fn assert_strict(schema: &Value) {
        let allowed =
            ["type", "enum", "items", "anyOf", "properties", "required", "additionalProperties"];
        assert!(schema.as_object().unwrap().keys().all(|it| allowed.contains(&it.as_str())));
        assert!(
            schema["anyOf"].is_array() || schema["type"].as_str().is_some_and(|it| !it.is_empty())
        );
        assert!(schema["enum"].as_array().is_none_or(|it| !it.is_empty()));
        if let Some(properties) = schema["properties"].as_object() {
            let mut required = schema::strings(&schema["required"]);
            required.sort();
            assert_eq!(required, Vec::from_iter(properties.keys()));
            assert_eq!(schema["additionalProperties"], false);
            properties.values().for_each(assert_strict);
        }
        let choices = schema["anyOf"].as_array().into_iter().flatten();
        choices.chain(schema.get("items")).for_each(assert_strict);
    }
    assert_strict(&schema::<crate::plan::Plan>());
    assert_strict(&schema::<BrowserVerdict>());
    assert_strict(&schema::<super::baseline::BaselineDraft>());
}
