//! `stillmadectl source preflight`.

use std::path::Path;

use stillmade_protocol::{
    RelativePath,
    worker::{BuildForecast, CitedFile, Clue, Preflight, PreflightReport, SupportGate},
};

use super::find::{SourceKind, find};
use crate::{
    arguments::SourceOptions,
    error::{ExitStatus, Result},
    output::{self, listed, say, size, wire_name},
    progress::LiveLine,
    worker,
};

pub async fn preflight(
    source: &Path,
    subdir: Option<RelativePath>,
    options: SourceOptions,
) -> Result<ExitStatus> {
    // Preflight reads only the root build files, so submodules are left out if they would have to
    // be fetched or are missing.
    let options = SourceOptions { stays_local: true, ..options };
    let mut shallow = options.clone();
    shallow.without_submodules = vec!["*".parse().expect("it is a name")];
    let first = if SourceKind::of(source)? == SourceKind::Url { &shallow } else { &options };
    let found = match find(source, first).await {
        Err(error) if error.has_cause("submodule") => find(source, &shallow).await?,
        found => found?,
    };
    let live_line = LiveLine::start("reading the source");
    let report =
        worker::call(&Preflight { source: found.id(), project: options.project, subdir }).await?;
    drop(live_line);
    output::document(&report);
    describe(&report);
    Ok(ExitStatus::Success)
}

fn forecast(build: &BuildForecast) -> Vec<String> {
    let BuildForecast { system, subdir, packages, download_bytes, obstacle } = build;
    let folder = subdir.as_ref().map(|it| format!(", in {it:?}")).unwrap_or_default();
    let mut lines = vec![format!("System: {}{folder}", wire_name(system))];
    if !packages.is_empty() {
        lines.push(format!("Debian packages: {}", listed(packages)));
        lines.push(format!("To download, with their dependencies: {}", size(*download_bytes)));
    } else if obstacle.is_none() {
        lines.push("Debian packages: none besides the runtime's".into());
    }
    lines.extend(obstacle.iter().map(|it| format!("Debian packages cannot be looked up: {it}")));
    lines
}

fn describe(report: &PreflightReport) {
    let cite = |CitedFile { path, blob, .. }: &CitedFile| format!("{path:?} (blob {blob})");
    let explain = |Clue { name, reason, next_action, file, line, text }: &Clue| {
        let place = format!("{:?} line {line}", file.path);
        format!("{name}: {reason}\n    {place}: {}\n    {next_action}", text.trim())
    };
    let define = |gate: &SupportGate| format!("{}: {}", gate.name, gate.description);
    let sections: [(&str, Vec<String>); 9] = [
        ("Build", report.build.iter().flat_map(forecast).collect()),
        ("Read", report.inspected.iter().map(cite).collect()),
        ("Skipped", report.skipped.iter().map(|it| format!("{it:?}")).collect()),
        ("Browser candidates", report.browser_candidates.iter().map(explain).collect()),
        ("Native requirements", report.native_requirements.iter().map(explain).collect()),
        ("Not in the source", report.missing.iter().map(ToString::to_string).collect()),
        ("Licence files", report.licences.iter().map(cite).collect()),
        ("Next", report.next_actions.clone()),
        ("Still to prove", report.support_gates.iter().map(define).collect()),
    ];
    let route = wire_name(report.route);
    say!("Route: {route}. Nothing was run, and it is not installable yet.");
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        say!("\n{heading}\n  {}", lines.join("\n  "));
    }
}
