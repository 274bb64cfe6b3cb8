//! Composes the prompt for one turn. Each prompt is complete, because the provider keeps no
//! history.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_jobs::sources::build_systems;
use stillmade_package::PortType;
use stillmade_policy::{COMPUTE, LARGE_COMPUTE, Profile, config::Config};
use stillmade_protocol::{
    Name,
    media::{FileKind, MediaType},
    worker::{Baseline, Error, Media, Object, Sequence},
};
use stillmade_source::Files;

use super::{
    baseline::BaselineDraft,
    reply::{self, BrowserVerdict},
};
use crate::{
    plan::Plan,
    provider::Prompt,
    record::{CandidateRecord, Topic},
    setup::RuntimeOffer,
};

const NATIVE: &str =
    concat!(include_str!("common.md"), include_str!("commands.md"), include_str!("native.md"));
const BASELINE: &str =
    concat!(include_str!("common.md"), include_str!("commands.md"), include_str!("baseline.md"));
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
        ("preflight", record.clues.clone()),
    ];
    let progress = &record.progress;
    let (topic, mut previous) = (record.topic(), json!(progress.plan));
    let mut subject = Vec::new();
    if topic != Topic::Browser {
        brief.push(("defaultBuild", json!(progress.survey)));
    }
    match topic {
        Topic::Browser => {}
        Topic::Adapter => {
            let dependencies =
                Vec::from_iter(provisions.dependencies.iter().flatten().map(|it| &it.name));
            let data = Vec::from_iter(provisions.data.iter().flatten().map(|(name, _)| name));
            let offers = json!({"runtimes": runtimes, "dependencies": dependencies, "data": data});
            brief.push(("offers", offers));
            brief.push(("requiredInterface", json!(provisions.baseline.as_ref().map(interface))));
        }
        Topic::Baseline => {
            subject.push(("interface", record.checked_plan()?.interface()));
            previous = json!(progress.baseline.as_ref().map(|it| &it.reply));
        }
    }
    let bytes_left = settings.source_bytes().saturating_sub(record.reading.used_bytes);
    // The parts that change between turns come last, so that the provider can cache the rest.
    brief.extend([("inspected", inspected), ("searches", searches)]);
    brief.extend(subject);
    brief.extend([
        ("previousPlan", previous),
        ("faults", json!(progress.faults)),
        ("notices", json!(progress.notices)),
        ("sourceBytesLeft", json!(bytes_left)),
        ("turnsLeft", json!(turns_left)),
    ]);
    let members = Vec::from_iter(brief.iter().map(|(key, value)| format!("\"{key}\": {value}")));
    let input = format!("{{\n{}\n}}", members.join(",\n"));
    let (instructions, schema, max_output_tokens) = match topic {
        Topic::Browser => {
            (BROWSER, reply::schema::<BrowserVerdict>(), settings.browser_output_tokens())
        }
        Topic::Adapter => (NATIVE, reply::schema::<Plan>(), settings.native_output_tokens()),
        Topic::Baseline => {
            (BASELINE, reply::schema::<BaselineDraft>(), settings.native_output_tokens())
        }
    };
    Ok(Prompt { instructions: with_facts(instructions), input, schema, max_output_tokens })
}

/// Fills in what the worker's own tables say, so that the instructions cannot fall behind them.
fn with_facts(instructions: &str) -> String {
    let systems = Vec::from_iter(build_systems().map(|it| it.name)).join(" or ");
    let limits = |Profile { limits, outputs, .. }: &Profile| {
        let [memory, scratch, files] =
            [limits.memory_bytes, limits.scratch_bytes, outputs.total_bytes].map(|it| it >> 20);
        format!(
            "{} s, {memory} MiB of memory, {scratch} MiB of files and {files} MiB of outputs",
            limits.wall_seconds
        )
    };
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for known in MediaType::all().filter(|it| it.kind() != FileKind::File) {
        kinds
            .entry(json!(known.kind()).to_string())
            .or_default()
            .push(format!("{} ({known})", known.extension()));
    }
    let types =
        Vec::from_iter(kinds.iter().map(|(kind, types)| format!("{kind}: {}", types.join(", "))));
    let samples =
        MediaType::all().filter(|it| it.packages_to_make().is_some()).map(MediaType::extension);
    instructions
        .replace("{build systems}", &systems)
        .replace("{limits}", &limits(&COMPUTE))
        .replace("{large limits}", &limits(&LARGE_COMPUTE))
        .replace("{file types}", &types.join("; "))
        .replace("{sample types}", &Vec::from_iter(samples).join(", "))
}

/// Returns only the names and types that a baseline uses. An adapter that knew the expected results
/// could simply return them.
fn interface(baseline: &Baseline) -> Value {
    fn ports(
        values: &Option<Object>,
        files: &Option<BTreeMap<Name, Media>>,
        sequences: &Option<BTreeMap<Name, Sequence>>,
    ) -> Value {
        let kind = |value: &Value| match value {
            Value::String(_) => PortType::Text,
            Value::Bool(_) => PortType::Boolean,
            Value::Number(_) => PortType::Number,
            _ => PortType::Json,
        };
        let files = files.iter().flatten().map(|(port, it)| match it.mime_type.kind() {
            FileKind::File => (port.as_str(), json!("text or file")),
            kind => (port.as_str(), json!(kind)),
        });
        let sequences =
            sequences.iter().flatten().map(|(port, _)| (port.as_str(), json!(PortType::Sequence)));
        let values = values.iter().flatten().map(|(port, it)| (port.as_str(), json!(kind(it))));
        values.chain(files).chain(sequences).collect()
    }
    let mut operations = Vec::new();
    for case in &baseline.cases {
        let inputs = ports(&case.inputs, &case.input_files, &case.input_sequences);
        let outputs = ports(&case.outputs, &case.output_files, &case.output_sequences);
        let documents = Vec::from_iter(case.documents.iter().flatten().map(|(path, _)| path));
        let described = json!({"operation": case.operation, "inputs": inputs, "outputs": outputs, "documentPaths": documents});
        if !operations.contains(&described) {
            operations.push(described);
        }
    }
    let is_interactive = baseline.cases.iter().any(|it| it.recording.is_some());
    json!({"kind": if is_interactive { "interactive" } else { "compute" }, "operations": operations})
}
