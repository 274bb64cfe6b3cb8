//! `stillmadectl session`. The command acts as the host application, so its links work without an
//! embedding page.

mod open;

use std::path::Path;

use futures_util::future::join_all;
use serde_json::json;
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{
        AcquireLease, Cancel, CloseSession, CreateToken, ExportSession, GetRecording, GetSession,
        ListSessions, SaveSession, Session, ViewerRole,
    },
};

use crate::{
    arguments::{Link, SessionCommand},
    destination,
    error::{CommandError, ExitStatus, Result},
    job::{self, LogStyle},
    output::{self, Table, counted, note, or_dash, say, yes_or_no},
    worker,
};

/// Links get the longest lifetime that the worker allows, because no host is there to renew them.
const LINK_SECONDS: u32 = 900;

pub async fn run(command: SessionCommand) -> Result<ExitStatus> {
    match command {
        SessionCommand::Open(arguments) => {
            let actor = arguments.actor.clone();
            let session = open::open(arguments).await?;
            link(Link { session, actor, view: false, take_over: false, force: false }).await?
        }
        SessionCommand::Link(arguments) => link(arguments).await?,
        SessionCommand::List { project } => list(project).await?,
        SessionCommand::Save { session } => {
            let saved = worker::call(&SaveSession { session, actor: None }).await?;
            output::document(&saved);
            say!("Saved revision {} as {}.", saved.revision.number, saved.revision.revision);
        }
        SessionCommand::Export { session, operation, out, request_id } => {
            job::check_destination(out.as_deref(), &[])?;
            let request = ExportSession { request_id, session, actor: None, operation };
            let ended = job::run_call(worker::call(&request), out.as_deref(), LogStyle::Narrated);
            return Ok(ended.await?.present_with_outputs());
        }
        SessionCommand::Recording { session, out } => save_recording(session, &out).await?,
        SessionCommand::Close { session: Some(session), discard, .. } => {
            output::document(&json!({"session": close(session, discard).await?}))
        }
        SessionCommand::Close { discard, .. } => close_all(discard).await?,
    }
    Ok(ExitStatus::Success)
}

async fn link(Link { session, actor, view, take_over, force }: Link) -> Result<()> {
    let seconds = Some(LINK_SECONDS);
    if !view {
        let (actor, take_over, force) = (actor.clone(), Some(take_over), Some(force));
        worker::call(&AcquireLease { session, actor, seconds, take_over, force }).await?;
    }
    let role = if view { ViewerRole::Viewer } else { ViewerRole::Editor };
    let token = worker::call(&CreateToken { session, actor, role, seconds }).await?;
    // The token goes in the fragment, which browsers do not send, so it appears in no server's log.
    let url = format!("{}#token={}", token.page, token.token);
    output::document(&json!({"session": session, "url": url, "expiresAt": token.expires_at}));
    note!("==> for a link after this one expires: stillmadectl session link {session}");
    say!("{url}");
    Ok(())
}

async fn list(project: Option<Label>) -> Result<()> {
    let listed = worker::call(&ListSessions { project }).await?;
    output::document(&listed);
    Table::of(&listed.sessions)
        .column("SESSION", |it| it.session)
        .column("PROJECT", |it| &it.project)
        .column("PLACEMENT", |it| &it.placement)
        .column("PACKAGE", |it| &it.application)
        .column("STATE", |it| it.state)
        .column("EDITOR", |it| or_dash(it.lease.as_ref().map(|lease| &lease.actor)))
        .column("VIEWERS", |it| it.viewers.len())
        .column("UNSAVED", |it| yes_or_no(it.unsaved))
        .print();
    Ok(())
}

/// Writes one step on each line, so that a person can easily delete steps.
async fn save_recording(session: ExecutionId, out: &Path) -> Result<()> {
    let recording = worker::call(&GetRecording { session }).await?;
    let line = |step| {
        let mut step = json!(step);
        step.as_object_mut().expect("it is a struct").retain(|_, it| !it.is_null());
        format!("  {step}")
    };
    let steps = Vec::from_iter(recording.steps.iter().map(line)).join(",\n");
    let version = recording.format_version;
    destination::save(
        out,
        format!("{{\"formatVersion\": {version}, \"steps\": [\n{steps}\n]}}\n"),
    )?;
    output::document(&json!({"steps": recording.steps.len()}));
    say!("Wrote {} to {}.", counted(recording.steps.len(), "step"), out.display());
    Ok(())
}

/// Closes the sessions side by side, so that a slow save does not delay the others.
async fn close_all(discard: bool) -> Result<()> {
    let open = worker::call(&ListSessions { project: None }).await?.sessions;
    let closed = join_all(open.iter().map(|it| close(it.session, discard))).await;
    let errors = || closed.iter().filter_map(|it| it.as_ref().err());
    if let Some(worst) = errors().map(|error| error.status).max() {
        let messages = Vec::from_iter(errors().map(|error| error.message.as_str()));
        return Err(CommandError::new(worst, messages.join("\nstillmadectl: ")));
    }
    output::document(&json!({"sessions": Vec::from_iter(closed.iter().flatten())}));
    Ok(())
}

async fn close(id: ExecutionId, discard: bool) -> Result<Session> {
    if discard {
        // Check that the ID is a session's, because `Cancel` would stop any kind of job.
        worker::call(&GetSession { session: id }).await?;
        worker::call(&Cancel { execution: id }).await?;
    }
    let session = match worker::call(&CloseSession { session: id }).await {
        Err(mut error) if error.is("CheckpointFailed") => {
            error.message += &format!(
                "; the session is still open. To end it unsaved, run stillmadectl session close --discard {id}"
            );
            return Err(error);
        }
        closed => closed?.session,
    };
    // Closing cancels a session that is still queued. Such a session had nothing to save, so that
    // is no failure.
    let has_run = session.ends_at.is_some();
    if let Some(failure) = session.failure.as_ref().filter(|_| !discard && has_run) {
        let message = format!("session {id} has ended without being saved: {}", failure.message);
        let document = json!({"session": session});
        return Err(CommandError::new(ExitStatus::Failed, message).with_document(&document));
    }
    let kept = session.revision.as_ref().map(|it| format!("revision {}", it.number));
    let ending = session.ending.as_deref().unwrap_or_default();
    say!("Session {id} has ended ({ending}), with {}.", kept.unwrap_or("no revision".into()));
    Ok(session)
}
