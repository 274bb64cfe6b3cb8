//! `stillmadectl source preflight`.

use std::path::Path;

use serde_json::json;
use stillmade_protocol::{
    RelativePath,
    worker::{CitedFile, Clue, Preflight, PreflightReport, SupportGate},
};

use super::find::{SourceKind, find};
use crate::{
    arguments::SourceOptions,
    error::{ExitStatus, Result},
    output::{self, say},
    worker,
};

pub async fn preflight(
    source: &Path,
    subdir: Option<RelativePath>,
    options: SourceOptions,
) -> Result<ExitStatus> {
    // Preflight reads only the root build files, so submodules are left out if they would have to
    // be fetched or are missing.
    let mut shallow = options.clone();
    shallow.without_submodules = vec!["*".parse().expect("it is a name")];
    let first = if SourceKind::of(source)? == SourceKind::Url { &shallow } else { &options };
    let found = match find(source, first).await {
        Err(error) if error.has_cause("submodule") => find(source, &shallow).await?,
        found => found?,
    };
    let report =
        worker::call(&Preflight { source: found.id(), project: options.project, subdir }).await?;
    output::document(&report);
    describe(&report);
    Ok(ExitStatus::Success)
}

fn describe(report: &PreflightReport) {
    let cite = |CitedFile { path, blob, .. }: &CitedFile| format!("{path:?} (blob {blob})");
    let explain = |Clue { name, reason, next_action, file, line, text }: &Clue| {
        let place = format!("{:?} line {line}", file.path);
        format!("{name}: {reason}\n    {place}: {}\n    {next_action}", text.trim())
    };
    let define = |gate: &SupportGate| format!("{}: {}", gate.name, gate.description);
    let sections: [(&str, Vec<String>); 8] = [
        ("Read", report.inspected.iter().map(cite).collect()),
        ("Skipped", report.skipped.iter().map(|it| format!("{it:?}")).collect()),
        ("Browser candidates", report.browser_candidates.iter().map(explain).collect()),
        ("Native requirements", report.native_requirements.iter().map(explain).collect()),
        ("Not in the source", report.missing.iter().map(ToString::to_string).collect()),
        ("Licence files", report.licences.iter().map(cite).collect()),
        ("Next", report.next_actions.clone()),
        ("Still to prove", report.support_gates.iter().map(define).collect()),
    ];
    let route = json!(report.route);
    let route = route.as_str().unwrap_or_default();
    say!("Route: {route}. Nothing was run, and it is not installable yet.");
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        say!("\n{heading}\n  {}", lines.join("\n  "));
    }
}
