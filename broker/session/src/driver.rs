//! Takes a session from its start to its end, and decides what the application is asked to do next.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_domain::JobError;
use stillmade_engine::{CaptureError, SessionDriver, SessionRun};
use stillmade_protocol::worker::{Error, Failure, SessionState};
use tokio::{
    sync::{mpsc::Receiver, oneshot},
    time::{Instant, sleep},
};

use crate::{
    application::Application,
    lifetimes::{CloseReason, Lifetimes, time_until},
    notices::{Notices, UserAction},
    session::{Command, ReplyTo, Session},
    shared::SharedState,
};

pub struct SessionTask {
    session: Arc<Session>,
    commands: Receiver<Command>,
    lifetimes: Lifetimes,
    /// Input and every command but a recovery point postpone an idle ending.
    last_command_at: Timestamp,
    /// Set once the session's last save is done, which ends the driver's loop.
    closed: Option<CloseReason>,
}

impl SessionDriver for SessionTask {
    async fn drive(&mut self, run: SessionRun<'_, '_>) -> Result<(), JobError> {
        let end @ (ends_at, _) = self.lifetimes.end(Timestamp::now());
        let mut application = Application::start(self.session.clone(), run, ends_at).await?;
        self.last_command_at = Timestamp::now();
        while self.closed.is_none() {
            application.enter(SessionState::Running);
            let next = self.next_command(&application.adapter.notices, end);
            let command = application.run.during(next).await?;
            self.carry_out(command, &mut application).await?;
        }
        Ok(())
    }

    fn ended(self, failure: Option<Failure>) {
        let cause = failure.as_ref().map(|failure| failure.cause.clone());
        let ending = cause.or(self.closed.map(|reason| reason.to_string())).unwrap_or_default();
        self.session.update(|shared| shared.end(ending, failure));
    }
}

impl SessionTask {
    pub fn new(session: Arc<Session>, commands: Receiver<Command>, lifetimes: Lifetimes) -> Self {
        Self { session, commands, lifetimes, last_command_at: Timestamp::now(), closed: None }
    }

    async fn next_command(&mut self, notices: &Notices, end: (Timestamp, CloseReason)) -> Command {
        let (ends_at, end_reason) = end;
        // Nobody waits for the reply to a command that the driver gives itself.
        let close = |reason| Command::Close { reason, reply: oneshot::channel().0 };
        loop {
            let active_at = self.session.read().last_input_at.max(self.last_command_at);
            let until_close = match [ends_at, active_at + self.lifetimes.idle].map(time_until) {
                [Duration::ZERO, _] => return close(end_reason),
                [_, Duration::ZERO] => return close(CloseReason::Idle),
                [until_end, until_idle] => until_end.min(until_idle),
            };
            let until_recovery = self.pause_input_if_recovery_is_due();
            if self.session.read().is_input_paused() {
                return Command::RecoveryPoint;
            }
            tokio::select! {
                command = self.commands.recv() => return command.expect("the session has a sender"),
                action = notices.next_action() => match action {
                    UserAction::Close => return close(CloseReason::Quit),
                    UserAction::Save => if let Some(save) = self.save_for_user() {
                        return save;
                    }
                },
                () = self.session.wake_driver.notified() => {}
                () = sleep(until_close.min(until_recovery)) => {}
            }
        }
    }

    /// Tells the relay to pause input once the editor is pressing little enough. Returns how soon
    /// this function must be called again.
    fn pause_input_if_recovery_is_due(&self) -> Duration {
        let now = Instant::now();
        let set_threshold = |shared: &mut SharedState| {
            let was_paused = shared.is_input_paused();
            shared.pause_threshold = shared.recovery.pause_threshold(now);
            (shared.recovery.next_change(now), was_paused && !shared.is_input_paused())
        };
        let (next, _) = self.session.update_and_wake_if(set_threshold, |(_, resumed)| *resumed);
        next.map_or(Duration::MAX, |time| time - now)
    }

    /// The application's own Save counts only after an edit, so that an application cannot add
    /// revisions by itself. If the edit's actor has lost the editor lease, the save names no actor.
    fn save_for_user(&self) -> Option<Command> {
        let shared = self.session.read();
        let actor = shared.unsaved_by.clone()?;
        let actor = shared.lease.is_held_by(&actor, Timestamp::now()).then_some(actor);
        Some(Command::Save { actor, reply: oneshot::channel().0 })
    }

    async fn carry_out(
        &mut self,
        command: Command,
        application: &mut Application<'_, '_>,
    ) -> Result<(), JobError> {
        match command {
            Command::RecoveryPoint => return application.take_recovery_point().await,
            Command::Save { actor, reply } => match application.editor(actor).await {
                Ok(editor) => answer(reply, application.save_as(editor).await)?,
                Err(refusal) => drop(reply.send(Err(refusal))),
            },
            Command::Export { submission, operation, reply } => {
                application.export(*submission, operation, reply).await?;
            }
            Command::HandOver { request, reply } => application.hand_over(request, reply).await?,
            Command::Close { reason, reply } => {
                let saved = application.save_before_closing(reason).await;
                self.closed = saved.is_ok().then_some(reason);
                answer(reply, saved)?;
            }
        }
        self.last_command_at = Timestamp::now();
        Ok(())
    }
}

/// Tells the caller how a save went. If the run has ended, the caller learns that from the session.
fn answer<T>(reply: ReplyTo<T>, saved: Result<T, CaptureError>) -> Result<(), JobError> {
    let _ = reply.send(match saved {
        Ok(value) => Ok(value),
        Err(CaptureError::Failed(failure)) => Err(Error::of_checkpoint(failure)),
        Err(CaptureError::RunEnded(error)) => return Err(error),
    });
    Ok(())
}
