//! Builds a source with default settings before the model is first asked, so that the model can see what
//! gets installed, and what the programs say about themselves.

use serde_json::{Value, json};
use stillmade_jobs::runtime;
use stillmade_protocol::{
    Digest, RelativePath,
    tree::{Entry, Kind},
    worker::{Error, Exec, Submit},
};

use crate::{
    active::ActiveCandidate,
    builder::{Builder, built, install_tree},
    cause::Stage,
    client::JobClient,
    plan::BuildRequest,
    setup,
    step::StepEvent,
};

const MAX_INSTALLED_SHOWN: usize = 80;
const MAX_PROGRAMS: usize = 8;
const MAX_PRINTED_BYTES: usize = 48 << 10;
/// This script is given the names of the programs. It shows each one's help, and then the manual pages of
/// as many as fit, without the markup that only sets fonts.
const SCRIPT: &str = r#"
for name; do
    echo "==> $name --help"
    timeout -s KILL 4 "/app/bin/$name" --help 2>&1 | head -c $((16384 / $# + 1024))
done
for name; do
    for page in "/app/share/man/man1/$name".1*; do
        test -f "$page" || continue
        echo "==> man $name"
        zcat -f "$page" | sed -E '/^.?.?\\"/d; s/\\f[A-Z]|\\[&,\/]//g; s/\\-/-/g' | head -c 20000
    done
done
"#;

/// A failed build is shown to the model too. What no plan could mend ends the candidate, at no cost.
pub async fn run(client: &JobClient, active: &ActiveCandidate) -> Result<StepEvent, Error> {
    Ok(StepEvent::Surveyed(match survey(Builder { client, active }).await {
        Ok(found) => found,
        Err(StepEvent::AttemptFailed { detail, evidence, .. }) => {
            json!({"failure": detail, "evidence": evidence})
        }
        Err(event) => return Ok(event),
    }))
}

async fn survey(builder: Builder<'_>) -> Result<Value, StepEvent> {
    let (store, record) = (&builder.client.store, builder.active.get());
    let chosen = record.provisions.runtime.clone();
    // The chosen runtime may be absent yet, and the default one shows nearly as much.
    let runtime = store.with(move |store| {
        let chosen = chosen.and_then(|it| runtime::usable(store, it.as_str()).ok());
        chosen.map_or_else(|| runtime::usable(store, runtime::DEFAULT), Ok)
    });
    let (runtime, source) = (runtime.await?, record.summary.source);
    let request = BuildRequest { subdir: record.subdir, ..BuildRequest::default() };
    let build = setup::build_request(&request, Vec::new(), &record.provisions, source, runtime);
    let ended = builder.run_rounds(build.map_err(StepEvent::Blocked)?).await?;
    let (receipt, report) = built("the source", ended)?;

    let tree = install_tree(&report);
    let tree = store.with(move |store| store.content.tree(tree)).await.map_err(Error::from)?;
    let mut entries = Vec::from_iter(tree.inventory.entries());
    entries.sort_by_key(|it| (!is_program(it), it.path.folders().count()));
    let installed: Vec<&RelativePath> =
        entries.iter().take(MAX_INSTALLED_SHOWN).map(|it| &it.path).collect();
    let programs =
        entries.iter().filter(|it| is_program(it)).map(|it| it.path.split().1.to_owned());
    let printed = print_help(builder, receipt, programs.take(MAX_PROGRAMS).collect()).await?;
    let note = format!("the default build works; files installed: {}", entries.len());
    builder.active.note(Stage::Build, note);
    Ok(json!({
        "filesInstalled": entries.len(),
        "installed": installed,
        "linkedPackages": report.packages,
        "refusedByReviewBecause": report.probe_reasons,
        "printed": printed,
    }))
}

fn is_program(entry: &Entry) -> bool {
    entry.path.folders().eq(["bin"]) && (entry.executable || entry.kind == Kind::Link)
}

async fn print_help(
    builder: Builder<'_>,
    build: Digest,
    programs: Vec<String>,
) -> Result<String, Error> {
    if programs.is_empty() {
        return Ok(String::new());
    }
    let command = [["sh", "-c", SCRIPT, "sh"].map(String::from).into(), programs].concat();
    let (files, outputs, runtime, fresh, packages) = Default::default();
    let exec = Some(Exec { command, files, outputs, runtime, fresh, packages, build: Some(build) });
    let request = Submit { project: builder.project(), exec, ..Submit::default() };
    let job = builder.client.submit(request, None).await?;
    let mut printed = job.finish().await?.conclusion.stdout.text;
    if let Some(grant) = job.grant {
        builder.client.revoke(grant).await?;
    }
    printed.truncate(printed.floor_char_boundary(MAX_PRINTED_BYTES));
    Ok(printed)
}
