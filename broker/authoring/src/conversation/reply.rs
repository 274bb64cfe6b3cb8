//! The three things that a model may say, and the schemas that the provider holds it to.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use stillmade_package::PortType;
use stillmade_protocol::{
    RelativePath,
    json::{self, Error as Fault},
    worker::Object,
};

use crate::plan::{
    Citation, MAX_PLAN_BYTES,
    form::{CITATIONS, PATH, PLAN, PROSE},
    shape::{
        Shape::{self, *},
        object_schema,
    },
};

const INSPECT: Shape =
    List(&Record(&[("path", PATH), ("firstLine", Maybe(&Line)), ("lastLine", Maybe(&Line))]), 16);
const FIND_PATHS: Shape = Record(&[("contains", PROSE), ("under", Maybe(&PATH))]);
const BROWSER_PLAN: Shape =
    Record(&[("citations", CITATIONS), ("reason", PROSE), ("usable", Flag)]);

/// A strict schema has no choice at its root, so the choice is under this key.
const ENVELOPE: &str = "reply";

pub fn schema(is_browser_turn: bool) -> Value {
    let plan = if is_browser_turn { &BROWSER_PLAN } else { &PLAN };
    let choices = [("inspect", &INSPECT), ("findPaths", &FIND_PATHS), ("plan", plan)]
        .map(|(key, shape)| object_schema(vec![(key, shape.schema())]));
    object_schema(vec![(ENVELOPE, json!({"anyOf": choices}))])
}

pub enum Reply {
    /// It has not been checked.
    Plan(Object),
    Inspect(Vec<Request>),
    FindPaths(Search),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub path: RelativePath,
    pub first_line: Option<usize>,
    pub last_line: Option<usize>,
}

#[derive(Deserialize)]
pub struct Search {
    pub contains: String,
    pub under: Option<RelativePath>,
}

/// A model's view of whether the repository's own browser route serves.
#[derive(Deserialize)]
pub struct BrowserPlan {
    #[serde(default)]
    pub citations: Vec<Citation>,
    pub reason: String,
    #[serde(default)]
    pub usable: bool,
}

impl Reply {
    /// That it had a schema proves nothing: a server may ignore one.
    pub fn parse(text: &str) -> Result<Self, Vec<Fault>> {
        if text.len() > MAX_PLAN_BYTES {
            return Err(vec![Fault::new(
                "",
                format!("the reply has more than {MAX_PLAN_BYTES} bytes"),
            )]);
        }
        let mut reply: Object = json::parse(document_in(text).as_bytes()).map_err(|it| {
            vec![Fault::new(it.field, format!("the reply is not a JSON object: {}", it.reason))]
        })?;
        let reply = match (reply.remove(ENVELOPE), reply.is_empty()) {
            (Some(Value::Object(inner)), true) => inner,
            _ => return Err(vec![Fault::new("", format!("its one key is the object {ENVELOPE}"))]),
        };
        let keys = Vec::from_iter(reply.keys().cloned());
        match (&Vec::from_iter(keys.iter().map(String::as_str))[..], reply.into_values().next()) {
            // It is stored and shown even if it is unsound, so every client must be able to read it.
            (["plan"], Some(Value::Object(plan))) => PortType::Json
                .check(&plan.clone().into())
                .map(|()| Self::Plan(plan))
                .map_err(|reason| vec![Fault::new("plan", reason)]),
            (["inspect"], Some(Value::Array(none))) if none.is_empty() => {
                Err(vec![Fault::new("inspect", "name at least one file")])
            }
            (["inspect"], Some(value)) => read(&INSPECT, value, "inspect").map(Self::Inspect),
            (["findPaths"], Some(value)) => {
                read(&FIND_PATHS, value, "findPaths").map(Self::FindPaths)
            }
            _ => Err(vec![Fault::new(
                "",
                format!(
                    "a reply has exactly one of the object plan, inspect and findPaths, and this has {keys:?}"
                ),
            )]),
        }
    }
}

impl BrowserPlan {
    pub fn read(plan: Object) -> Result<Self, Vec<Fault>> {
        read(&BROWSER_PLAN, plan.into(), "plan")
    }
}

/// A model that is not held to the schema tends to put its JSON in a Markdown fence, or after a
/// sentence. Text that starts as JSON, or has no reply in it, is returned whole.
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

fn read<T: serde::de::DeserializeOwned>(
    shape: &Shape,
    mut value: Value,
    at: &str,
) -> Result<T, Vec<Fault>> {
    let mut faults = Vec::new();
    shape.check(&mut value, at, &mut faults);
    match faults.is_empty() {
        true => serde_json::from_value(value).map_err(|error| vec![Fault::new(at, error)]),
        false => Err(faults),
    }
}

#[test]
fn a_reply_is_exactly_one_of_three() {
    let kind = |text: &str| {
        Reply::parse(&format!(r#"{{"reply": {text}}}"#))
            .map(|it| matches!(it, Reply::Inspect(_)))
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
