//! `runtime dependents` and `upgrade`: the saved state that is bound to a runtime.

use serde::Serialize;
use serde_json::json;
use stillmade_protocol::{
    Label, RevisionId,
    admin::{Dependent, Dependents, ListDependents, ListPredecessors, Rebind, Rebinding},
    worker::{GetProject, GetRuntime, PAGE},
};

use crate::{
    arguments::Upgrade,
    error::{CommandError, ExitStatus, Result},
    job,
    output::{Output, counted},
    worker::{self, Admin},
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

pub async fn dependents(runtime: String, output: Output) -> Result<()> {
    let found = all_dependents(&mut worker::connect_as_admin().await?, runtime).await?;
    output.document(&found);
    let row = |Dependent { project, placement, current, revisions }| {
        [
            project.to_string(),
            placement.to_string(),
            if current { "yes" } else { "no" }.into(),
            revisions.to_string(),
        ]
    };
    output.table(
        ["PROJECT", "PLACEMENT", "CURRENT", "REVISIONS"],
        found.placements.into_iter().map(row),
    );
    output.text(&format!(
        "\nIt has {}, and is named by {}.\n",
        counted(found.jobs, "unfinished job"),
        counted(found.packages.len(), "package")
    ));
    found.packages.iter().for_each(|package| output.text(&format!("  {package}\n")));
    Ok(())
}

pub async fn upgrade(
    Upgrade { name, mut from, operation, project }: Upgrade,
    output: Output,
) -> Result<ExitStatus> {
    let (mut admin, mut worker) = (worker::connect_as_admin().await?, worker::connect().await?);
    let target = worker.call(&GetRuntime { runtime: name.to_string() }).await?.runtime.digest;
    if from.is_empty() {
        from.extend(
            admin.call(&ListPredecessors { name }).await?.runtimes.iter().map(ToString::to_string),
        );
    }
    if let Some(project) = project.clone() {
        worker.call(&GetProject { project }).await?;
    }
    let mut bound = Vec::new();
    for runtime in from {
        let found = worker.call(&GetRuntime { runtime: runtime.clone() }).await;
        if !found.is_ok_and(|it| it.runtime.digest == target) {
            bound.extend(all_dependents(&mut admin, runtime).await?.placements);
        }
    }
    bound.retain(|it| it.current && project.as_ref().is_none_or(|only| *only == it.project));

    let mut moves = Vec::new();
    for Dependent { project, placement, .. } in bound {
        let request = Rebind {
            project,
            placement,
            runtime: target.to_string(),
            operation: operation.clone(),
        };
        let moved = rebind(&mut admin, request).await;
        let result = match (&moved.obstacle, &moved.job) {
            (Some(obstacle), _) => format!("NOT moved: {obstacle}"),
            (None, Some(Rebinding { operation, checks_state: false, .. })) => {
                format!("moved; {operation} succeeded, but does not say that it checks the state")
            }
            (None, _) => "moved".into(),
        };
        output.text(&format!(
            "{:?} of {:?}: {result}\n",
            moved.placement.as_str(),
            moved.project.as_str()
        ));
        moves.push(moved);
    }
    let left = moves.iter().filter(|it| it.obstacle.is_some()).count();
    output.document(&json!({"runtime": target, "placements": moves}));
    output.text(&format!(
        "Moved {} to {target}, and left {left}.\n",
        counted(moves.len() - left, "placement")
    ));
    Ok(moves.iter().map(|it| it.status).max().unwrap_or(ExitStatus::Success))
}

async fn rebind(admin: &mut Admin, request: Rebind) -> MoveResult {
    let mut job = None;
    let attempt = async {
        let Rebinding { execution, operation, .. } = job.insert(admin.call(&request).await?);
        let end = job::await_quietly(*execution).await?.conclusion;
        let reason =
            format!("{operation}, job {execution}: {}", end.failure.unwrap_or_default().message);
        end.revision.map(|it| it.revision).ok_or(CommandError::new(end.outcome.into(), reason))
    };
    let (revision, obstacle, status) = match attempt.await {
        Ok(revision) => (Some(revision), None, ExitStatus::Success),
        Err(error) if error.status == ExitStatus::Fault => {
            (None, Some(error.message), ExitStatus::Fault)
        }
        Err(error) => (None, Some(error.message), ExitStatus::Failed),
    };
    MoveResult {
        project: request.project,
        placement: request.placement,
        job,
        revision,
        obstacle,
        status,
    }
}

async fn all_dependents(admin: &mut Admin, runtime: String) -> Result<Dependents> {
    let mut placements = Vec::new();
    loop {
        let skip = Some(placements.len() as u64);
        let page = admin.call(&ListDependents { runtime: runtime.clone(), skip }).await?;
        let is_last = page.placements.len() < PAGE;
        placements.extend(page.placements);
        if is_last {
            return Ok(Dependents { placements, ..page });
        }
    }
}
