//! The kinds of job. Each turns a request into a plan, or refuses it. Every call here blocks.

mod cmake;
mod exec;
mod files;
mod operation;
pub mod runtimes;
mod sources;

use std::collections::HashSet;

use stillmade_lifecycle::Plan;
use stillmade_protocol::{
    Digest,
    supervisor::check_commands,
    worker::{Error, Submit},
};
use stillmade_store::{Document, Store};

pub use files::decode_base64;
pub use operation::seal_package;
pub use sources::seal_source;

pub fn plan(store: &Store, request: Submit) -> Result<Plan, Error> {
    let Submit { project, placement, revision, grant, exec, build, run, .. } = request;
    // Ignoring one of these would run a job outside the scope that its caller believes it has.
    let scope =
        [("project", project), ("placement", placement), ("revision", revision), ("grant", grant)];
    if let Some((field, _)) = scope.iter().find(|(_, value)| value.is_some()) {
        return Err(Error::Unsupported { field: field.to_string() });
    }
    match (exec, build, run) {
        (Some(exec), None, None) => exec::plan(store, exec),
        (None, Some(build), None) => cmake::plan(store, build),
        (None, None, Some(run)) => operation::plan(store, run),
        _ => Err(Error::invalid("", "give exactly one of exec, build and run")),
    }
}

/// Refuses now what the supervisor would refuse later, naming the request's own fields.
fn checked(plan: Plan, commands_field: &str, outputs_field: &str) -> Result<Plan, Error> {
    check_commands(&plan.commands()).map_err(|reason| Error::invalid(commands_field, reason))?;
    let most = plan.profile.outputs.files;
    if plan.outputs.len() as u64 > most {
        return Err(Error::invalid(outputs_field, format!("a job returns at most {most} files")));
    }
    let mut seen = HashSet::new();
    for (index, path) in plan.outputs.iter().enumerate() {
        let field = format!("{outputs_field}[{index}]");
        plan.locate(path).map_err(|error| Error::invalid(&field, error))?;
        if !seen.insert(path) {
            return Err(Error::invalid(field, format!("{path:?} is given twice")));
        }
    }
    Ok(plan)
}

fn document<T: serde::de::DeserializeOwned>(
    store: &Store,
    kind: Document,
    digest: Digest,
) -> Result<T, Error> {
    store.records.document(kind, digest)?.ok_or_else(|| Error::not_found(kind.name(), digest))
}
