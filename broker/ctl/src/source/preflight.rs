//! `stillmadectl source preflight`.

use std::path::Path;

use serde_json::json;
use stillmade_protocol::{
    RelativePath,
    worker::{Cited, Clue, Preflight, PreflightReport},
};

use super::find::{SourceKind, find};
use crate::{
    arguments::SourceOptions,
    error::{ExitStatus, Result},
    output::Output,
    worker,
};

pub async fn preflight(
    source: &Path,
    subdir: Option<RelativePath>,
    options: SourceOptions,
    output: Output,
) -> Result<ExitStatus> {
    // Preflight reads only the root build files, so submodules are left out if they would have to
    // be fetched or are missing.
    let shallow = SourceOptions {
        without_submodules: vec!["*".parse().expect("it is a name")],
        ..options.clone()
    };
    let project = options.project.clone();
    let first = if SourceKind::of(source)? == SourceKind::Url { shallow.clone() } else { options };
    let found = match find(source, first, None, output).await {
        Err(error) if error.has_cause("submodule") => find(source, shallow, None, output).await?,
        found => found?,
    };
    let report =
        worker::connect().await?.call(&Preflight { source: found.id(), project, subdir }).await?;
    output.document(&report);
    output.text(&describe(&report));
    Ok(ExitStatus::Success)
}

fn describe(report: &PreflightReport) -> String {
    let cite = |Cited { path, blob, .. }: &Cited| format!("{path:?} (blob {blob})");
    let explain = |Clue { name, reason, next_action, file, line, text }: &Clue| {
        format!(
            "{name}: {reason}\n    {:?} line {line}: {}\n    {next_action}",
            file.path,
            text.trim()
        )
    };
    let sections: [(&str, Vec<String>); 8] = [
        ("Read", report.inspected.iter().map(cite).collect()),
        ("Skipped", report.skipped.iter().map(|it| format!("{it:?}")).collect()),
        ("Browser candidates", report.browser_candidates.iter().map(explain).collect()),
        ("Native requirements", report.native_requirements.iter().map(explain).collect()),
        ("Not in the source", report.missing.iter().map(ToString::to_string).collect()),
        ("Licence files", report.licences.iter().map(cite).collect()),
        ("Next", report.next_actions.clone()),
        (
            "Still to prove",
            report
                .support_gates
                .iter()
                .map(|it| format!("{}: {}", it.name, it.description))
                .collect(),
        ),
    ];
    let route = json!(report.route);
    let mut text = format!(
        "Route: {}. Nothing was run, and it is not installable yet.\n",
        route.as_str().unwrap_or_default()
    );
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{heading}\n  {}\n", lines.join("\n  "));
    }
    text
}
