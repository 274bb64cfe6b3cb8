//! What a model is asked. Each question stands alone, since the provider stores nothing.

pub mod opening;
pub mod reading;
pub mod reply;

use serde_json::{Value, json};
use stillmade_package::PortType;
use stillmade_policy::config::Config;
use stillmade_protocol::worker::{Baseline, Error, Media, Object};
use stillmade_source::Files;

use crate::{candidate::Record, provider::Question, setup::Offer};

const NATIVE: &str = concat!(include_str!("common.md"), include_str!("native.md"));
const BROWSER: &str = concat!(include_str!("common.md"), include_str!("browser.md"));

/// All that comes from the repository, a job or an earlier reply stays inside JSON strings.
pub fn question(
    config: &Config,
    record: &Record,
    files: &Files,
    runtimes: &[Offer],
    turns_left: u32,
) -> Result<Question, Error> {
    let (settings, provisions) = (&config.authoring, &record.provisions);
    let [inspected, searches] = record.reading.show(files)?;
    let mut brief = vec![
        (
            "repository",
            json!({"url": record.summary.url, "commit": record.summary.commit, "subdir": record.subdir, "files": record.opening.files_in_source}),
        ),
        ("inventory", json!(record.opening.inventory)),
        ("likelyHooks", json!({"heuristic": true, "lines": record.opening.likely_hooks})),
        ("preflight", record.clues.clone()),
    ];
    if !record.is_browser_turn() {
        let dependencies =
            Vec::from_iter(provisions.dependencies.iter().flatten().map(|it| &it.name));
        let data = Vec::from_iter(provisions.data.iter().flatten().map(|(name, _)| name));
        brief.push((
            "offers",
            json!({"runtimes": runtimes, "dependencies": dependencies, "data": data}),
        ));
        brief.push(("requiredInterface", json!(provisions.baseline.as_ref().map(interface))));
    }
    // What changes comes last, so that a provider can cache the rest.
    brief.extend([
        ("inspected", inspected),
        ("searches", searches),
        ("previousPlan", json!(record.plan)),
        ("faults", json!(record.faults)),
        ("notices", json!(record.notices)),
        (
            "sourceBytesLeft",
            json!(settings.source_bytes().saturating_sub(record.reading.used_bytes)),
        ),
        ("turnsLeft", json!(turns_left)),
    ]);
    let members = Vec::from_iter(brief.iter().map(|(key, value)| format!("\"{key}\": {value}")));
    let input = format!("{{\n{}\n}}", members.join(",\n"));
    Ok(match record.is_browser_turn() {
        true => Question {
            instructions: BROWSER,
            input,
            schema: reply::schema(true),
            max_output_tokens: settings.browser_output_tokens(),
        },
        false => Question {
            instructions: NATIVE,
            input,
            schema: reply::schema(false),
            max_output_tokens: settings.native_output_tokens(),
        },
    })
}

/// The names and types that a baseline uses. An adapter that knew its results could just return them.
fn interface(baseline: &Baseline) -> Value {
    fn ports<'a>(
        values: &'a Option<Object>,
        files: impl Iterator<Item = (&'a stillmade_protocol::Name, &'a Media)>,
    ) -> Value {
        let kind = |value: &Value| match value {
            Value::String(_) => PortType::Text,
            Value::Bool(_) => PortType::Boolean,
            Value::Number(_) => PortType::Number,
            _ => PortType::Json,
        };
        let files = files.map(|(port, it)| (port.as_str(), PortType::of_file(it.mime_type)));
        Value::from_iter(
            values
                .iter()
                .flatten()
                .map(|(port, it)| (port.as_str(), kind(it)))
                .chain(files)
                .map(|(port, it)| (port, json!(it))),
        )
    }
    let mut operations = Vec::new();
    for case in &baseline.cases {
        let (inputs, outputs) = (
            ports(&case.inputs, case.input_files.iter().flatten()),
            ports(&case.outputs, case.output_files.iter().flatten()),
        );
        let documents = Vec::from_iter(case.documents.iter().flatten().map(|(path, _)| path));
        let described = json!({"operation": case.operation, "inputs": inputs, "outputs": outputs, "documentPaths": documents});
        if !operations.contains(&described) {
            operations.push(described);
        }
    }
    let is_interactive = baseline.cases.iter().any(|it| it.recording.is_some());
    json!({"kind": if is_interactive { "interactive" } else { "compute" }, "operations": operations})
}
