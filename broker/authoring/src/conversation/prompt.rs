//! Composes the prompt for one turn. Each prompt is complete, because the provider keeps no
//! history.

use serde_json::{Value, json};
use stillmade_jobs::sources::build_systems;
use stillmade_package::PortType;
use stillmade_policy::config::Config;
use stillmade_protocol::worker::{Baseline, Error, Media, Object};
use stillmade_source::Files;

use super::reply::{self, BrowserVerdict};
use crate::{plan::Plan, provider::Prompt, record::CandidateRecord, setup::RuntimeOffer};

const NATIVE: &str = concat!(include_str!("common.md"), include_str!("native.md"));
const BROWSER: &str = concat!(include_str!("common.md"), include_str!("browser.md"));

/// Text from the repository, a job or an earlier reply stays inside JSON strings, so that it cannot
/// pass for an instruction.
pub fn prompt(
    config: &Config,
    record: &CandidateRecord,
    files: &Files,
    runtimes: &[RuntimeOffer],
    turns_left: u32,
) -> Result<Prompt, Error> {
    let (settings, provisions) = (&config.authoring, &record.provisions);
    let [inspected, searches] = record.reading.show(files)?;
    let repository = json!({"url": record.summary.url, "commit": record.summary.commit, "subdir": record.subdir, "files": record.opening.files_in_source});
    let mut brief = vec![
        ("repository", repository),
        ("inventory", json!(record.opening.inventory)),
        ("likelyHooks", json!({"heuristic": true, "lines": record.opening.likely_hooks})),
        ("preflight", record.clues.clone()),
    ];
    if !record.is_browser_turn() {
        let dependencies =
            Vec::from_iter(provisions.dependencies.iter().flatten().map(|it| &it.name));
        let data = Vec::from_iter(provisions.data.iter().flatten().map(|(name, _)| name));
        let offers = json!({"runtimes": runtimes, "dependencies": dependencies, "data": data});
        brief.push(("offers", offers));
        brief.push(("requiredInterface", json!(provisions.baseline.as_ref().map(interface))));
    }
    let bytes_left = settings.source_bytes().saturating_sub(record.reading.used_bytes);
    // The parts that change between turns come last, so that the provider can cache the rest.
    brief.extend([
        ("inspected", inspected),
        ("searches", searches),
        ("previousPlan", json!(record.progress.plan)),
        ("faults", json!(record.progress.faults)),
        ("notices", json!(record.progress.notices)),
        ("sourceBytesLeft", json!(bytes_left)),
        ("turnsLeft", json!(turns_left)),
    ]);
    let members = Vec::from_iter(brief.iter().map(|(key, value)| format!("\"{key}\": {value}")));
    let input = format!("{{\n{}\n}}", members.join(",\n"));
    let (instructions, schema, max_output_tokens) = match record.is_browser_turn() {
        true => (BROWSER, reply::schema::<BrowserVerdict>(), settings.browser_output_tokens()),
        false => (NATIVE, reply::schema::<Plan>(), settings.native_output_tokens()),
    };
    let systems = Vec::from_iter(build_systems().map(|it| it.name)).join(" or ");
    let instructions = instructions.replace("{build systems}", &systems);
    Ok(Prompt { instructions, input, schema, max_output_tokens })
}

/// Returns only the names and types that a baseline uses. An adapter that knew the expected results
/// could simply return them.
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
        let values = values.iter().flatten().map(|(port, it)| (port.as_str(), kind(it)));
        values.chain(files).map(|(port, it)| (port, json!(it))).collect()
    }
    let mut operations = Vec::new();
    for case in &baseline.cases {
        let inputs = ports(&case.inputs, case.input_files.iter().flatten());
        let outputs = ports(&case.outputs, case.output_files.iter().flatten());
        let documents = Vec::from_iter(case.documents.iter().flatten().map(|(path, _)| path));
        let described = json!({"operation": case.operation, "inputs": inputs, "outputs": outputs, "documentPaths": documents});
        if !operations.contains(&described) {
            operations.push(described);
        }
    }
    let is_interactive = baseline.cases.iter().any(|it| it.recording.is_some());
    json!({"kind": if is_interactive { "interactive" } else { "compute" }, "operations": operations})
}
