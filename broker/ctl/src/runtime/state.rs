//! `runtime dependents` and `upgrade`: the saved state that is bound to a runtime.

use serde::Serialize;
use serde_json::json;
use stillmade_protocol::{
    Label, RevisionId,
    admin::{
        Dependent, Dependents, ListDependents, ListPredecessors, Rebind, Rebinding, RefreshLayers,
    },
    worker::{GetProject, GetRuntime, PAGE},
};

use crate::{
    arguments::Upgrade,
    error::{CommandError, ExitStatus, Result},
    job,
    output::{self, Table, counted, note, say, yes_or_no},
    worker,
};

/// The result of moving one placement to the new runtime.
#[derive(Serialize)]
struct MoveResult {
    project: Label,
    placement: Label,
    #[serde(flatten)]
    job: Option<Rebinding>,
    revision: Option<RevisionId>,
    obstacle: Option<String>,
    #[serde(skip)]
    status: ExitStatus,
}

pub async fn dependents(runtime: String) -> Result<()> {
    let found = all_dependents(runtime).await?;
    output::document(&found);
    Table::of(&found.placements)
        .column("PROJECT", |it| &it.project)
        .column("PLACEMENT", |it| &it.placement)
        .column("CURRENT", |it| yes_or_no(it.current))
        .column("REVISIONS", |it| it.revisions)
        .print();
    let jobs = counted(found.jobs, "unfinished job");
    say!("\nIt has {jobs}, and is named by {}.", counted(found.packages.len(), "package"));
    found.packages.iter().for_each(|package| say!("  {package}"));
    Ok(())
}

pub async fn upgrade(
    Upgrade { name, mut from, operation, project }: Upgrade,
) -> Result<ExitStatus> {
    worker::expect_admin()?;
    let target = worker::call(&GetRuntime { runtime: name.to_string() }).await?.runtime.digest;
    if from.is_empty() {
        let earlier = worker::call_as_admin(&ListPredecessors { name }).await?.runtimes;
        from.extend(earlier.iter().map(ToString::to_string));
    }
    if let Some(project) = project.clone() {
        worker::call(&GetProject { project }).await?;
    }
    // A mirror's fault must not keep state on a runtime that needs its update.
    let refresh = RefreshLayers { runtime: target.to_string(), project: project.clone() };
    let (packages, refusals, mut bound, mut status) = match worker::call_as_admin(&refresh).await {
        Ok(it) => (it.packages, it.refusals, it.placements, ExitStatus::Success),
        Err(error) => {
            (Vec::new(), vec![error.message], Vec::new(), error.status.fault_or(ExitStatus::Failed))
        }
    };
    for refusal in refusals {
        note!("stillmadectl: not every package layer was updated: {refusal}");
        status = status.max(ExitStatus::Failed);
    }
    for package in &packages {
        say!("Package {package} has newer Debian packages now, and needs a new review.");
    }
    for runtime in from {
        let found = worker::call(&GetRuntime { runtime: runtime.clone() }).await;
        if !found.is_ok_and(|it| it.runtime.digest == target) {
            bound.extend(all_dependents(runtime).await?.placements);
        }
    }
    bound.retain(|it| it.current && project.as_ref().is_none_or(|only| *only == it.project));

    let mut moves = Vec::new();
    for Dependent { project, placement, .. } in bound {
        let (runtime, operation) = (target.to_string(), operation.clone());
        let moved = rebind(Rebind { project, placement, runtime, operation }).await;
        let result = match (&moved.obstacle, &moved.job) {
            (Some(obstacle), _) => format!("NOT moved: {obstacle}"),
            (None, Some(Rebinding { operation, checks_state: false, .. })) => {
                format!("moved; {operation} succeeded, but does not say that it checks the state")
            }
            (None, _) => "moved".into(),
        };
        say!("{:?} of {:?}: {result}", moved.placement.as_str(), moved.project.as_str());
        moves.push(moved);
    }
    let left = moves.iter().filter(|it| it.obstacle.is_some()).count();
    output::document(&json!({"runtime": target, "packages": packages, "placements": moves}));
    say!("Moved {} to {target}, and left {left}.", counted(moves.len() - left, "placement"));
    Ok(moves.iter().map(|it| it.status).fold(status, Ord::max))
}

async fn rebind(request: Rebind) -> MoveResult {
    let mut job = None;
    let attempt = async {
        let started = job.insert(worker::call_as_admin(&request).await?);
        let end = job::await_quietly(started.execution).await?.conclusion;
        let message = end.failure.unwrap_or_default().message;
        let reason = format!("{}, job {}: {message}", started.operation, started.execution);
        end.revision.map(|it| it.revision).ok_or(CommandError::new(end.outcome.into(), reason))
    };
    let (revision, obstacle, status) = match attempt.await {
        Ok(revision) => (Some(revision), None, ExitStatus::Success),
        Err(error) => (None, Some(error.message), error.status.fault_or(ExitStatus::Failed)),
    };
    let Rebind { project, placement, .. } = request;
    MoveResult { project, placement, job, revision, obstacle, status }
}

async fn all_dependents(runtime: String) -> Result<Dependents> {
    let mut placements = Vec::new();
    loop {
        let skip = Some(placements.len() as u64);
        let page =
            worker::call_as_admin(&ListDependents { runtime: runtime.clone(), skip }).await?;
        let is_last = page.placements.len() < PAGE;
        placements.extend(page.placements);
        if is_last {
            return Ok(Dependents { placements, ..page });
        }
    }
}
