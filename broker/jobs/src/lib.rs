//! The kinds of job. Each turns a request into a plan, or refuses it. Every call here blocks.

pub mod assembly;
mod build;
pub mod compare;
pub mod desktop;
mod exec;
mod fetch;
mod files;
pub mod https;
mod inputs;
mod materialize;
mod operation;
pub mod packages;
pub mod placements;
pub mod rebind;
pub mod releases;
pub mod runtimes;
mod session;
pub mod sources;
mod state;
mod tools;

use std::{collections::HashSet, sync::Arc};

use stillmade_engine::{JobPlan, RunPlan, ledger::expect_project};
use stillmade_policy::{Ceilings, Profile, config::Config};
use stillmade_protocol::{
    Digest, Label, RelativePath,
    supervisor::check_commands,
    worker::{Error, Submit},
};
use stillmade_store::{Document, Records, Store};

pub use build::{check_build_name, glue::SOURCE_ENDINGS, submitted_build};
pub use fetch::allowance;
pub use files::decode_base64;
pub use materialize::VIDEO_RUNTIME;
pub use operation::FIND_HIDDEN_STAGE;
pub use session::Blueprint;

/// What a request says about any kind of job.
#[derive(Clone, Copy, Default)]
struct Scope<'a> {
    project: Option<&'a Label>,
    placement: Option<&'a Label>,
    ceilings: Option<Ceilings>,
    /// The worker's own choice, to try a runtime out or to stay on one. No request sets it.
    runtime: Option<Digest>,
    /// Present for a session and its exports.
    sitting: Option<Sitting>,
    /// For a review: the paths that a package's operation cannot read.
    hidden: Option<&'a [String]>,
}

/// What a session may publish.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sitting {
    DraftOnly,
    Full,
}

impl Scope<'_> {
    fn runtime(&self, store: &Store, wanted: Option<&str>) -> Result<Digest, Error> {
        self.runtime.map_or_else(|| store.read(|records| runtimes::resolve(records, wanted)), Ok)
    }

    fn tighten(&self, profile: Profile) -> Result<Profile, Error> {
        profile
            .tightened(self.ceilings.unwrap_or_default())
            .map_err(|it| Error::invalid("ceilings", it))
    }
}

/// With `hidden`, a package's operation starts through the driver, which keeps it from reading those.
pub async fn plan(
    store: &Arc<Store>,
    config: Arc<Config>,
    request: Submit,
    hidden: Option<Vec<String>>,
) -> Result<JobPlan, Error> {
    let reads_source = request.build.is_some() || request.glue.is_some();
    let plan = move |store: &Store| plan_by_kind(store, &config, request, hidden.as_deref());
    if reads_source { store.with_source(plan).await } else { store.with(plan).await }
}

fn plan_by_kind(
    store: &Store,
    config: &Config,
    request: Submit,
    hidden: Option<&[String]>,
) -> Result<JobPlan, Error> {
    let Submit { request_id, project, placement, ceilings, timeout_seconds, .. } = request;
    let Submit { exec, build, run, media, fetch, glue, desktop, .. } = request;
    if placement.is_some() && (project.is_none() || run.is_none()) {
        return Err(Error::invalid("placement", "it needs a project, and only run has one"));
    }
    if let Some(project) = &project {
        store.read(|records| expect_project(records, project))?;
    }
    let scope = Scope {
        project: project.as_ref(),
        placement: placement.as_ref(),
        ceilings,
        hidden,
        ..Scope::default()
    };
    match (exec, build, run, media, fetch, glue, desktop) {
        (Some(it), None, None, None, None, None, None) => exec::plan(store, scope, it),
        (None, Some(it), None, None, None, None, None) => build::plan(store, config, scope, it),
        (None, None, Some(it), None, None, None, None) => operation::plan(store, scope, it, "run"),
        (None, None, None, Some(it), None, None, None) => materialize::plan(store, scope, it),
        (None, None, None, None, Some(it), None, None) => {
            fetch::plan(store, &config.sources, scope, timeout_seconds, it)
        }
        (None, None, None, None, None, Some(it), None) => build::glue::plan(store, scope, it),
        (None, None, None, None, None, None, Some(it)) => {
            desktop::plan(store, config, scope, request_id, it)
        }
        _ => Err(Error::invalid(
            "",
            "give exactly one of exec, build, run, media, fetch, glue and desktop",
        )),
    }
}

/// Refuses now what the supervisor would refuse later, naming the request's own fields.
fn check(run: &RunPlan, commands_field: &str, outputs_field: &str) -> Result<(), Error> {
    check_commands(&run.commands()).map_err(|reason| Error::invalid(commands_field, reason))?;
    let most = run.profile.outputs.files;
    if run.outputs.len() as u64 > most {
        return Err(Error::invalid(outputs_field, format!("a job returns at most {most} files")));
    }
    let mut seen = HashSet::new();
    for (index, path) in run.outputs.iter().map(|it| &it.path).enumerate() {
        let field = format!("{outputs_field}[{index}]");
        run.locate(path).map_err(|error| Error::invalid(&field, error))?;
        if !seen.insert(path) {
            return Err(Error::invalid(field, format!("{path:?} is given twice")));
        }
    }
    Ok(())
}

fn document<T: serde::de::DeserializeOwned>(
    records: &Records,
    kind: Document,
    digest: Digest,
) -> Result<T, Error> {
    records.document(kind, digest)?.ok_or_else(|| Error::not_found(kind.name(), digest))
}

/// For a name that the worker itself has chosen.
fn path(name: impl ToString) -> RelativePath {
    name.to_string().parse().expect("it is one short name")
}
