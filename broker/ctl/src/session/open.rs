//! `stillmadectl session open`.

use stillmade_package::Manifest;
use stillmade_protocol::{
    ExecutionId, Label, RevisionId,
    worker::{
        ApplyInputs, Error, GetSession, ImportRevision, ListSessions, Open, OpenSession,
        OperationRequest, Permission, PrepareSession, Restore, SealOriginal, Session, SessionState,
        Submit,
    },
};

use crate::{
    arguments::{self, JobOptions},
    error::{CommandError, ExitStatus, Result, refuse},
    output::note,
    package_ref::{PackageRef, advise_on_admission},
    ports, project,
    shell::quoted,
    worker,
};

/// Opens a session, and returns its ID once the application is running.
pub async fn open(mut arguments: arguments::OpenSession) -> Result<ExecutionId> {
    let mut local = PackageRef::find(&arguments.package).await?;
    if local.manifest.session.is_none() {
        let package = quoted(&arguments.package);
        refuse!("the package has no session; for its operations, run: stillmadectl run {package}");
    }
    if arguments.original {
        (local, arguments.development) = (original_of(&local, &arguments.command).await?, true);
    }
    let own_name = || local.manifest.name.as_str().parse().expect("every name is a label");
    let project = arguments.project.clone();
    let placement = arguments.placement.clone().unwrap_or_else(own_name);
    project::ensure(&project, &arguments.actor).await?;
    expect_closed(&project, &placement).await?;

    let ports = &local.manifest.operation(None).map_err(Error::from)?.1.inputs;
    let inputs = ports::read(&arguments.inputs, ports, Some(&project), "inputs").await?;
    let files = local.upload_state(&arguments.imports).await?;
    let package = local.seal().await?;
    let development = Some(arguments.development || local.is_draft(package).await?);
    let open = Open { project, placement, package, development };
    let opened = worker::call(&open).await.map_err(|it| advise_on_admission(it, package))?;
    let revision = opened.placement.revision.map(|it| it.revision);
    if !inputs.is_empty() {
        let ((project, placement), inputs) = (place(&open), Some(inputs));
        let apply = ApplyInputs { project, placement, operation: None, inputs, connections: None };
        worker::call(&apply).await?;
    }
    if files.is_empty() {
        return await_running(start(&arguments, &open, revision).await?).await;
    }

    let (project, placement) = place(&open);
    let import =
        ImportRevision { project, placement, revision, package, schema_version: None, files };
    let imported = worker::call(&import).await?.revision.revision;
    let session = match check_import(&local.manifest, &open, &arguments.actor).await {
        Ok(()) => start(&arguments, &open, Some(imported)).await,
        Err(error) => Err(error),
    };
    if let Some(to) = revision.filter(|earlier| session.is_err() && *earlier != imported) {
        let (project, placement) = place(&open);
        worker::call(&Restore { project, placement, revision: imported, to }).await?;
        note!("==> the placement is back at what it held before the import");
    }
    await_running(session?).await
}

/// Returns the package that holds the original alone, and says where its user must save.
async fn original_of(package: &PackageRef, command: &[String]) -> Result<PackageRef> {
    let command = Some(command.to_vec()).filter(|it| !it.is_empty());
    let sealed = worker::call(&SealOriginal { package: package.seal().await?, command }).await?;
    let original = PackageRef::find(sealed.package.to_string().as_ref()).await?;
    for (name, export) in original.manifest.exports() {
        let paths = Vec::from_iter(export.files.iter().map(|it| format!("/work/{}", it.path)));
        note!("==> for the export {name}, first save {} in the application", paths.join(" and "));
    }
    if let Some(folder) = original.manifest.state.as_ref().and_then(|it| it.assets.as_ref()) {
        note!(
            "==> only what you save in /work/{folder} is kept, and it is in /restore/{folder} next time"
        );
    }
    Ok(original)
}

fn place(open: &Open) -> (Label, Label) {
    (open.project.clone(), open.placement.clone())
}

/// Refuses a placement that already has a session, because opening it with another package or other
/// inputs would end that session.
async fn expect_closed(project: &Label, placement: &Label) -> Result<()> {
    let sessions = worker::call(&ListSessions { project: Some(project.clone()) }).await?.sessions;
    if let Some(Session { session, .. }) = sessions.iter().find(|it| it.placement == *placement) {
        refuse!("the placement is open already; to join, run stillmadectl session link {session}");
    }
    Ok(())
}

/// Runs the package's operation that checks its state without saving, if the package has one.
async fn check_import(manifest: &Manifest, open: &Open, actor: &Label) -> Result<()> {
    let state = manifest.state.as_ref();
    let check = manifest.operations().find(|(_, it)| it.checks_state && it.saves(state).is_none());
    let Some((name, _)) = check else { return Ok(()) };
    let operation = Some(name.clone());
    let work = Submit {
        project: Some(open.project.clone()),
        placement: Some(open.placement.clone()),
        actor: Some(actor.clone()),
        run: Some(OperationRequest { operation, ..OperationRequest::of(open.package) }),
        development: open.development,
        ..Submit::default()
    };
    let ended = project::run_job(work, &JobOptions::default()).await?;
    ended.expect_success().map(drop).map_err(|mut error| {
        error.message = format!("the application cannot open the import: {}", error.message);
        error
    })
}

async fn start(
    arguments: &arguments::OpenSession,
    open: &Open,
    revision: Option<RevisionId>,
) -> Result<ExecutionId> {
    let ((project, placement), draft_only) = (place(open), Some(arguments.draft_only));
    let mut terms = worker::call(&PrepareSession { project, placement, draft_only }).await?.terms;
    terms.permissions.extend(arguments.clipboard.then_some(Permission::Clipboard));
    let request = OpenSession {
        grant: project::grant(&open.project, &arguments.actor, terms, open.development).await?,
        project: open.project.clone(),
        placement: open.placement.clone(),
        revision,
        actor: arguments.actor.clone(),
        draft_only,
        record: Some(arguments.record),
        timeout_seconds: arguments.timeout,
        idle_seconds: arguments.idle,
        request_id: None,
        identities: None,
        ceilings: None,
    };
    Ok(worker::call(&request).await?.session)
}

async fn await_running(id: ExecutionId) -> Result<ExecutionId> {
    let (request, mut shown) = (GetSession { session: id }, None);
    let session = worker::watch(&request, |reply| {
        let state = reply.session.state;
        let is_pending = matches!(state, SessionState::Queued | SessionState::Starting);
        if is_pending && shown.replace(state) != Some(state) {
            note!("==> session {id}: {state}");
        }
        (!is_pending).then_some(reply.session)
    });
    let session = session.await?;
    if session.state == SessionState::Ended {
        let reason = session.failure.as_ref().map_or("it was closed", |it| &it.message);
        let message = format!("the session has ended: {reason}; see stillmadectl logs {id}");
        return Err(CommandError::new(ExitStatus::Failed, message).with_document(&session));
    }
    Ok(id)
}
