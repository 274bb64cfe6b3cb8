//! `stillmadectl session open`.

use stillmade_protocol::{
    Digest, ExecutionId, Label, RevisionId,
    varlink::Mode,
    worker::{
        ApplyInputs, Error, File, GetSession, ImportRevision, ListSessions, Open, OpenSession,
        Outcome, Permission, PrepareSession, Restore, Run, Session, SessionState, Submit,
    },
};

use crate::{
    arguments::{self, JobOptions},
    local,
    output::Output,
    project,
    stop::{Stop, lost},
    worker::{self, Worker},
};

struct Opening<'a> {
    worker: &'a mut Worker,
    arguments: arguments::OpenSession,
    placement: Label,
    package: Digest,
    revision: Option<RevisionId>,
}

/// Opens a session, and returns its ID once the application is running.
pub async fn open(
    worker: &mut Worker,
    mut arguments: arguments::OpenSession,
    output: Output,
) -> Result<ExecutionId, Stop> {
    let local = local::Package::find(arguments.package.clone()).await?;
    if local.manifest.session.is_none() {
        return Err(Stop::refused("the package has no session; see stillmadectl run"));
    }
    let own_name = || local.manifest.name.as_str().parse().expect("every name is a label");
    let (project, placement) =
        (arguments.project.clone(), arguments.placement.take().unwrap_or_else(own_name));
    project::ensure(worker, &project, &arguments.actor).await?;
    expect_closed(worker, &project, &placement).await?;

    let ports = &local.manifest.operation(None).map_err(Error::from)?.1.inputs;
    let inputs = std::mem::take(&mut arguments.inputs);
    let inputs = local::inputs(worker, Some(&project), ports, inputs, "inputs").await?;
    let files = local.upload_state(worker, std::mem::take(&mut arguments.imports)).await?;
    let package = local.seal(worker).await?;
    arguments.development =
        local.is_for_development(worker, package, arguments.development, output).await?;
    let development = Some(arguments.development);
    let opened =
        worker.call(&Open { project, placement: placement.clone(), package, development }).await?;
    let revision = opened.placement.revision.map(|it| it.revision);
    let mut opening = Opening { worker, arguments, placement, package, revision };
    if !inputs.is_empty() {
        let ((project, placement), inputs) = (opening.place(), Some(inputs));
        let apply = ApplyInputs { project, placement, operation: None, inputs, connections: None };
        opening.worker.call(&apply).await?;
    }

    let started = async {
        if !files.is_empty() {
            opening.import(&local, files, output).await?;
        }
        opening.start().await
    };
    let session = started.await;
    if let (Err(_), Some(to), Some(imported)) = (&session, revision, opening.revision)
        && to != imported
    {
        let (project, placement) = opening.place();
        opening.worker.call(&Restore { project, placement, revision: imported, to }).await?;
        output.note("==> the placement is back at what it held before the import");
    }
    await_running(session?, output).await
}

/// Refuses a placement that already has a session, because opening it with another package or other
/// inputs would end that session.
async fn expect_closed(worker: &mut Worker, project: &Label, name: &Label) -> Result<(), Stop> {
    let sessions = worker.call(&ListSessions { project: Some(project.clone()) }).await?.sessions;
    match sessions.iter().find(|it| it.placement == *name) {
        Some(Session { session, .. }) => Err(Stop::refused(format!(
            "the placement is open already; see stillmadectl session link {session}"
        ))),
        None => Ok(()),
    }
}

impl Opening<'_> {
    fn place(&self) -> (Label, Label) {
        (self.arguments.project.clone(), self.placement.clone())
    }

    async fn import(
        &mut self,
        local: &local::Package,
        files: Vec<File>,
        output: Output,
    ) -> Result<(), Stop> {
        let ((project, placement), package, revision) = (self.place(), self.package, self.revision);
        let import =
            ImportRevision { project, placement, revision, package, schema_version: None, files };
        self.revision = Some(self.worker.call(&import).await?.revision.revision);

        let mut operations = local.manifest.operations();
        let state = local.manifest.state.as_ref();
        let check = operations.find(|(_, it)| it.checks_state && it.saves(state).is_none());
        let Some((name, _)) = check else { return Ok(()) };
        let run = Run { package, operation: Some(name.clone()), inputs: None, connections: None };
        let work = Submit {
            placement: Some(import.placement),
            run: Some(run),
            development: Some(self.arguments.development),
            ..Submit::default()
        };
        let (actor, options) = (&self.arguments.actor, JobOptions::default());
        let ended = project::perform(Some(&import.project), actor, work, &options, output).await?;
        ended.expect_success().map(drop).map_err(|mut stop| {
            stop.message = format!("the application cannot open the import: {}", stop.message);
            stop
        })
    }

    async fn start(&mut self) -> Result<ExecutionId, Stop> {
        let arguments::OpenSession {
            ref actor, timeout, idle, clipboard, development, record, ..
        } = self.arguments;
        let ((project, placement), draft_only) = (self.place(), Some(self.arguments.draft_only));
        let prepare = PrepareSession { project, placement, draft_only };
        let mut terms = self.worker.call(&prepare).await?.terms;
        terms.permissions.extend(clipboard.then_some(Permission::Clipboard));
        let PrepareSession { project, placement, .. } = prepare;
        let request = OpenSession {
            grant: project::grant(
                self.worker,
                project.clone(),
                actor.clone(),
                terms,
                Some(development),
            )
            .await?
            .grant,
            revision: self.revision,
            actor: actor.clone(),
            timeout_seconds: timeout,
            idle_seconds: idle,
            request_id: None,
            identities: None,
            ceilings: None,
            record: Some(record),
            project,
            placement,
            draft_only,
        };
        Ok(self.worker.call(&request).await?.session)
    }
}

async fn await_running(id: ExecutionId, output: Output) -> Result<ExecutionId, Stop> {
    let (mut worker, mut shown) = (worker::connect().await?, None);
    worker.send(&GetSession { session: id }, Mode::More, &[]).await.map_err(lost)?;
    loop {
        match worker.receive::<GetSession>().await?.0.session {
            session @ Session { state: SessionState::Ended, .. } => {
                let reason = session.failure.as_ref().map_or("it was closed", |it| &it.message);
                let message =
                    format!("the session has ended: {reason}; see stillmadectl logs {id}");
                return Err(Stop::of_job(Outcome::Failed, message, &session));
            }
            Session { state: state @ (SessionState::Queued | SessionState::Starting), .. } => {
                if shown.replace(state) != Some(state) {
                    output.note(format!("==> session {id}: {state}"));
                }
            }
            _ => return Ok(id),
        }
    }
}
