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
    error::{CommandError, Result, broker_lost},
    output::Output,
    package_ref::PackageRef,
    ports, project,
    worker::{self, Worker},
};

struct SessionOpener<'a> {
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
) -> Result<ExecutionId> {
    let package_ref = PackageRef::find(arguments.package.clone()).await?;
    if package_ref.manifest.session.is_none() {
        return Err(CommandError::refused(
            "the package has no session; run its operations with stillmadectl run PACKAGE",
        ));
    }
    let own_name = || package_ref.manifest.name.as_str().parse().expect("every name is a label");
    let (project, placement) =
        (arguments.project.clone(), arguments.placement.take().unwrap_or_else(own_name));
    project::ensure(worker, &project, &arguments.actor).await?;
    expect_closed(worker, &project, &placement).await?;

    let ports = &package_ref.manifest.operation(None).map_err(Error::from)?.1.inputs;
    let inputs = std::mem::take(&mut arguments.inputs);
    let inputs = ports::read_inputs(worker, Some(&project), ports, inputs, "inputs").await?;
    let files = package_ref.upload_state(worker, std::mem::take(&mut arguments.imports)).await?;
    let package = package_ref.seal(worker).await?;
    arguments.development =
        package_ref.is_for_development(worker, package, arguments.development, output).await?;
    let development = Some(arguments.development);
    let opened =
        worker.call(&Open { project, placement: placement.clone(), package, development }).await?;
    let revision = opened.placement.revision.map(|it| it.revision);
    let mut opener = SessionOpener { worker, arguments, placement, package, revision };
    if !inputs.is_empty() {
        let ((project, placement), inputs) = (opener.place(), Some(inputs));
        let apply = ApplyInputs { project, placement, operation: None, inputs, connections: None };
        opener.worker.call(&apply).await?;
    }

    let started = async {
        if !files.is_empty() {
            opener.import(&package_ref, files, output).await?;
        }
        opener.start().await
    };
    let session = started.await;
    if let (Err(_), Some(to), Some(imported)) = (&session, revision, opener.revision)
        && to != imported
    {
        let (project, placement) = opener.place();
        opener.worker.call(&Restore { project, placement, revision: imported, to }).await?;
        output.note("==> the placement is back at what it held before the import");
    }
    await_running(session?, output).await
}

/// Refuses a placement that already has a session, because opening it with another package or other
/// inputs would end that session.
async fn expect_closed(worker: &mut Worker, project: &Label, name: &Label) -> Result<()> {
    let sessions = worker.call(&ListSessions { project: Some(project.clone()) }).await?.sessions;
    match sessions.iter().find(|it| it.placement == *name) {
        Some(Session { session, .. }) => Err(CommandError::refused(format!(
            "the placement is open already; see stillmadectl session link {session}"
        ))),
        None => Ok(()),
    }
}

impl SessionOpener<'_> {
    fn place(&self) -> (Label, Label) {
        (self.arguments.project.clone(), self.placement.clone())
    }

    async fn import(
        &mut self,
        package_ref: &PackageRef,
        files: Vec<File>,
        output: Output,
    ) -> Result<()> {
        let ((project, placement), package, revision) = (self.place(), self.package, self.revision);
        let import =
            ImportRevision { project, placement, revision, package, schema_version: None, files };
        self.revision = Some(self.worker.call(&import).await?.revision.revision);

        let mut operations = package_ref.manifest.operations();
        let state = package_ref.manifest.state.as_ref();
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
        ended.expect_success().map(drop).map_err(|mut error| {
            error.message = format!("the application cannot open the import: {}", error.message);
            error
        })
    }

    async fn start(&mut self) -> Result<ExecutionId> {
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

async fn await_running(id: ExecutionId, output: Output) -> Result<ExecutionId> {
    let (mut worker, mut shown) = (worker::connect().await?, None);
    worker.send(&GetSession { session: id }, Mode::More, &[]).await.map_err(broker_lost)?;
    loop {
        match worker.receive::<GetSession>().await?.0.session {
            session @ Session { state: SessionState::Ended, .. } => {
                let reason = session.failure.as_ref().map_or("it was closed", |it| &it.message);
                let message =
                    format!("the session has ended: {reason}; see stillmadectl logs {id}");
                return Err(CommandError::of_job(Outcome::Failed, message, &session));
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
