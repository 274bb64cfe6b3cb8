//! `stillmadectl session`. The command acts as the host application, so its links work without an
//! embedding page.

mod open;

use futures_util::future::join_all;
use serde_json::json;
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{
        AcquireLease, Cancel, CloseSession, CreateToken, ExportSession, GetRecording, GetSession,
        ListSessions, Outcome, SaveSession, Session, ViewerRole,
    },
};

use crate::{
    arguments::{JobOptions, Link, SessionCommand},
    destination,
    error::{CommandError, ExitStatus, Result},
    job::{self, LogStyle},
    output::{Output, counted, pretty},
    worker::{self, Worker},
};

/// Links get the longest lifetime that the worker allows, because no host is there to renew them.
const LINK_SECONDS: u32 = 900;

pub async fn run(command: SessionCommand, output: Output) -> Result<ExitStatus> {
    let mut worker = worker::connect().await?;
    match command {
        SessionCommand::Open(arguments) => {
            let actor = arguments.actor.clone();
            let session = open::open(&mut worker, arguments, output).await?;
            let first = Link { session, actor, view: false, take_over: false, force: false };
            link(&mut worker, first, output).await
        }
        SessionCommand::Link(arguments) => link(&mut worker, arguments, output).await,
        SessionCommand::List { project } => list(&mut worker, project, output).await,
        SessionCommand::Save { session } => {
            let saved = worker.call(&SaveSession { session, actor: None }).await?;
            output.document(&saved);
            output.text(&format!(
                "Saved revision {} as {}.\n",
                saved.revision.number, saved.revision.revision
            ));
            Ok(ExitStatus::Success)
        }
        SessionCommand::Export { session, operation, out, request_id } => {
            export(
                ExportSession { request_id, session, actor: None, operation },
                JobOptions { out, ..JobOptions::default() },
                output,
            )
            .await
        }
        SessionCommand::Recording { session, out } => {
            let recording = worker.call(&GetRecording { session }).await?;
            // Write one step on each line, so that a person can easily delete steps.
            let line = |step| {
                let mut step = json!(step);
                step.as_object_mut().expect("it is a struct").retain(|_, it| !it.is_null());
                format!("  {step}")
            };
            let (version, steps) = (
                recording.format_version,
                Vec::from_iter(recording.steps.iter().map(line)).join(",\n"),
            );
            destination::save_text(
                &out,
                &format!("{{\"formatVersion\": {version}, \"steps\": [\n{steps}\n]}}\n"),
            )?;
            output.document(&json!({"steps": recording.steps.len()}));
            let written = counted(recording.steps.len(), "step");
            output.text(&format!("Wrote {written} to {}.\n", out.display()));
            Ok(ExitStatus::Success)
        }
        SessionCommand::Close { session: Some(session), discard, .. } => {
            let session = close(session, discard, output).await?;
            output.document(&json!({"session": session}));
            Ok(ExitStatus::Success)
        }
        SessionCommand::Close { discard, .. } => {
            let open = worker.call(&ListSessions { project: None }).await?.sessions;
            let closed = join_all(open.iter().map(|it| close(it.session, discard, output))).await;
            let (mut sessions, mut errors) = (Vec::new(), Vec::new());
            for closed in closed {
                closed.map(|it| sessions.push(it)).unwrap_or_else(|error| errors.push(error));
            }
            if let Some(worst) = errors.iter().map(|error| error.status).max() {
                let messages = Vec::from_iter(errors.iter().map(|error| error.message.as_str()));
                return Err(CommandError::new(worst, messages.join("\nstillmadectl: ")));
            }
            output.document(&json!({"sessions": sessions}));
            Ok(ExitStatus::Success)
        }
    }
}

async fn link(worker: &mut Worker, arguments: Link, output: Output) -> Result<ExitStatus> {
    let (Link { session, actor, view, take_over, force }, seconds) =
        (arguments, Some(LINK_SECONDS));
    if !view {
        let (actor, take_over, force) = (actor.clone(), Some(take_over), Some(force));
        worker.call(&AcquireLease { session, actor, seconds, take_over, force }).await?;
    }
    let role = if view { ViewerRole::Viewer } else { ViewerRole::Editor };
    let token = worker.call(&CreateToken { session, actor, role, seconds }).await?;
    // The token goes in the fragment, which browsers do not send, so it appears in no server's log.
    let url = format!("{}#token={}", token.page, token.token);
    output.document(&json!({"session": session, "url": url, "expiresAt": token.expires_at}));
    output.note(format!(
        "==> for a link after this one expires: stillmadectl session link {session}"
    ));
    output.text(&format!("{url}\n"));
    Ok(ExitStatus::Success)
}

async fn list(worker: &mut Worker, project: Option<Label>, output: Output) -> Result<ExitStatus> {
    let listed = worker.call(&ListSessions { project }).await?;
    output.document(&listed);
    let row = |it: Session| {
        [
            it.session.to_string(),
            it.project.to_string(),
            it.placement.to_string(),
            it.application.to_string(),
            it.state.to_string(),
            it.lease.map_or("-".into(), |lease| lease.actor.to_string()),
            it.viewers.len().to_string(),
            if it.unsaved { "yes" } else { "no" }.into(),
        ]
    };
    let heading =
        ["SESSION", "PROJECT", "PLACEMENT", "PACKAGE", "STATE", "EDITOR", "VIEWERS", "UNSAVED"];
    output.table(heading, listed.sessions.into_iter().map(row));
    Ok(ExitStatus::Success)
}

async fn export(request: ExportSession, options: JobOptions, output: Output) -> Result<ExitStatus> {
    job::check_destination(&options, &[])?;
    let ended =
        job::perform_call(&request, options.out.as_deref(), LogStyle::Narrated, output).await?;
    job::present(&ended, &options, LogStyle::Narrated, output);
    let end = ended.result.conclusion;
    if end.outcome == Outcome::Succeeded {
        output.text(&(pretty(&end.outputs) + "\n"));
    }
    Ok(end.outcome.into())
}

/// Closes a session over a new connection, so that several sessions can save at once.
async fn close(id: ExecutionId, discard: bool, output: Output) -> Result<Session> {
    let mut worker = worker::connect().await?;
    if discard {
        // Check that the ID is a session's, because `Cancel` would stop any kind of job.
        worker.call(&GetSession { session: id }).await?;
        worker.call(&Cancel { execution: id }).await?;
    }
    let session = worker.call(&CloseSession { session: id }).await.map_err(|error| {
        let mut error = CommandError::from(error);
        if error.status == ExitStatus::Failed {
            error.message += &format!("; the session is still open. To end it unsaved, run stillmadectl session close --discard {id}");
        }
        error
    });
    let session = session?.session;
    // Closing cancels a session that is still queued. Such a session had nothing to save, so that
    // is no failure.
    let has_run = session.ends_at.is_some();
    if let Some(failure) = session.failure.as_ref().filter(|_| !discard && has_run) {
        let message = format!("session {id} has ended without being saved: {}", failure.message);
        return Err(CommandError::of_job(Outcome::Failed, message, &json!({"session": session})));
    }
    let kept = session
        .revision
        .as_ref()
        .map_or("no revision".into(), |it| format!("revision {}", it.number));
    let ending = session.ending.as_deref().unwrap_or_default();
    output.text(&format!("Session {id} has ended ({ending}), with {kept}.\n"));
    Ok(session)
}
