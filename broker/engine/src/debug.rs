//! Runs root's command in a fresh sandbox with an earlier job's files. Such a shell is no job: it has
//! no record, nothing can be captured from it, and it ends when it is dropped.

use std::os::fd::OwnedFd;

use stillmade_domain::JobError;
use stillmade_policy::{Ceilings, DEBUG};
use stillmade_protocol::{
    ExecutionId,
    admin::Debugged,
    journal,
    supervisor::{self, Cause, Command, Prepare, Release, Wait, check_commands},
    varlink::{CallError, Mode},
    worker::{Error, State},
};
use tracing::info;

use crate::{
    engine::Engine, explain, handle::JobHandle, job::span_of, setup::Setup, stage::stage,
    supervisor::RunConnection,
};

pub struct Shell {
    supervisor: RunConnection,
    program: String,
    /// The commands that the earlier job ran.
    pub commands: Vec<Vec<String>>,
    /// Standard output, standard error and standard input, in that order.
    pub pipes: Vec<OwnedFd>,
}

impl Engine {
    pub async fn debug(
        &self,
        execution: ExecutionId,
        command: Vec<String>,
    ) -> Result<Shell, Error> {
        check_commands(std::slice::from_ref(&command))
            .map_err(|it| Error::invalid("command", it))?;
        let (job, setup) = self.store.with(move |store| Setup::load(store, execution)).await?;
        // The shell has an ID of its own, so that the journal keeps its run apart from the job's.
        let id = ExecutionId::random();
        span_of(&job).in_scope(|| {
            info!(message_id = journal::DEBUG_OPENED, stillmade_debug_id = %id, "Opened a shell beside job {execution}");
        });
        let request = Prepare {
            execution: id,
            profile: DEBUG.name.into(),
            runtime: job.runtime,
            ceilings: Some(setup.ceilings.within(Ceilings::of(&DEBUG.limits))),
            fresh: None,
        };
        let mut client = self.supervisor.connect().await.map_err(fault)?;
        client.send(&request, Mode::Reply, &[]).await.map_err(fault)?;
        let (_, pipes) = client.receive::<Prepare>().await.map_err(|error| match error {
            CallError::Refused(supervisor::Error::Busy { .. }) => {
                Error::Busy { reason: "another shell is open".into() }
            }
            CallError::Refused(supervisor::Error::InvalidRequest { .. }) => {
                Error::not_found("runtime", job.runtime)
            }
            other => fault(other),
        })?;
        let (mut supervisor, handle) = (RunConnection::new(client), JobHandle::new(State::Running));
        for (mount, tree) in setup.trees {
            stage(&mut supervisor, &self.store, mount, tree, &handle).await.map_err(fault)?;
        }
        let program = command[0].clone();
        let release =
            Release { commands: vec![Command { arguments: command }], timeout_seconds: None };
        supervisor.call(&release, &[]).await.map_err(fault)?;
        Ok(Shell { supervisor, program, commands: job.commands, pipes })
    }
}

impl Shell {
    /// The status follows the conventions of a Unix shell.
    pub async fn wait(mut self) -> Result<Debugged, Error> {
        let ending = loop {
            if let Some(ending) = self.supervisor.call(&Wait {}, &[]).await.map_err(fault)?.ending {
                break ending;
            }
        };
        let code = ending.code.unwrap_or_default() as u8;
        let reason =
            explain::run_ending(&ending, &self.program, &DEBUG.limits).map(|it| it.failure);
        Ok(match ending.cause {
            Cause::Exited => Debugged { status: code, reason: None },
            Cause::Signaled => Debugged { status: 128 + code, reason: reason.map(|it| it.message) },
            Cause::NotStarted => Debugged { status: 127, reason: reason.map(|it| it.message) },
            _ => Debugged { status: 137, reason: reason.map(|it| it.cause) },
        })
    }
}

fn fault(error: impl Into<JobError>) -> Error {
    Error::Fault { reason: error.into().failure.message }
}
