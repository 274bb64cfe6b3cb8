//! Root's command in a fresh sandbox with an earlier job's files. It is no job: it has no record,
//! its profile captures nothing, and it ends when it is dropped.

use std::{io, os::fd::OwnedFd, sync::Arc};

use serde::{Deserialize, Serialize};
use stillmade_policy::{Ceilings, DEBUG, layout::TreeMount};
use stillmade_protocol::{
    ExecutionId,
    admin::Debugged,
    journal,
    supervisor::{self, Cause, Command, Prepare, Release, Request, Wait, check_commands},
    varlink::{CallError, Client, Mode},
    worker::{Error, State},
};
use stillmade_receipt::Bindings;
use stillmade_store::Store;
use tracing::info;

use crate::{
    Engine, FileSource, JobError, MountTree, RunPlan, Step, live::Live, span_of, transfer,
};

/// What a job's bindings do not say about its sandbox.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    ceilings: Ceilings,
    trees: Vec<(TreeMount, MountTree)>,
}

pub struct Shell {
    supervisor: Client<Request>,
    step: Step,
    /// Those of the job.
    pub commands: Vec<Vec<String>>,
    /// Standard output, error and input.
    pub pipes: Vec<OwnedFd>,
}

impl Setup {
    /// A state can list many files, and the bindings name it.
    pub fn of(run: &RunPlan) -> Self {
        let trees = run.trees.iter().filter(|(mount, _)| *mount != TreeMount::Restore);
        Self { ceilings: Ceilings::of(&run.profile.limits), trees: trees.cloned().collect() }
    }

    fn load(store: &Store, execution: ExecutionId) -> Result<(Bindings, Self), Error> {
        let (job, setup): (Option<Bindings>, Option<Self>) =
            store.read(|it| io::Result::Ok((it.bindings(execution)?, it.setup(execution)?)))?;
        let job = job.ok_or_else(|| Error::not_found("job", execution))?;
        let gone = || Error::invalid("execution", "its files are no longer kept");
        let mut setup = setup.ok_or_else(gone)?;
        if let Some(state) = job.state_before {
            setup
                .trees
                .push((TreeMount::Restore, MountTree::of_state(store, state).map_err(|_| gone())?));
        }
        let is_kept = |(_, tree): &(_, MountTree)| {
            tree.stored_trees().all(|digest| store.content.tree(digest).is_ok())
                && tree.loose_files().all(|(_, source)| match source {
                    FileSource::Inline(_) => true,
                    FileSource::Blob(blob) => store.content.open(blob.clone()).is_ok(),
                    FileSource::Installed(path) => path.exists(),
                })
        };
        if setup.trees.iter().all(is_kept) { Ok((job, setup)) } else { Err(gone()) }
    }
}

impl Engine {
    pub async fn debug(
        self: &Arc<Self>,
        execution: ExecutionId,
        command: Vec<String>,
    ) -> Result<Shell, Error> {
        check_commands(std::slice::from_ref(&command))
            .map_err(|it| Error::invalid("command", it))?;
        let store = &self.ledger.store;
        let (job, Setup { ceilings, trees }) =
            store.with(move |it| Setup::load(it, execution)).await?;
        // An ID of its own keeps its run out of the job's story.
        let id = ExecutionId::random();
        span_of(&job).in_scope(|| {
            info!(message_id = journal::DEBUG_OPENED, stillmade_debug_id = %id, "Opened a shell beside job {execution}");
        });
        let mut supervisor = Client::connect(supervisor::SOCKET).await.map_err(fault)?;
        let (profile, ceilings) =
            (DEBUG.name.into(), Some(ceilings.within(Ceilings::of(&DEBUG.limits))));
        let request =
            Prepare { execution: id, profile, runtime: job.runtime, ceilings, fresh: None };
        supervisor.send(&request, Mode::Reply, &[]).await.map_err(fault)?;
        let (_, pipes) = supervisor.receive::<Prepare>().await.map_err(|error| match error {
            CallError::Refused(supervisor::Error::Busy { .. }) => {
                Error::Busy { reason: "another shell is open".into() }
            }
            CallError::Refused(supervisor::Error::InvalidRequest { .. }) => {
                Error::not_found("runtime", job.runtime)
            }
            other => fault(other),
        })?;
        let start = async {
            for (mount, tree) in trees {
                transfer::stage(&mut supervisor, store, mount, tree, &Live::new(State::Running))
                    .await?;
            }
            let commands = vec![Command { arguments: command.clone() }];
            supervisor.call(&Release { commands, timeout_seconds: None }).await?;
            let step = Step { stage: "debug", command };
            Ok(Shell { supervisor, step, commands: job.commands, pipes })
        };
        start.await.map_err(fault::<JobError>)
    }
}

impl Shell {
    pub async fn wait(mut self) -> Result<Debugged, Error> {
        let ending = loop {
            if let Some(ending) = self.supervisor.call(&Wait {}).await.map_err(fault)?.ending {
                break ending;
            }
        };
        let code = ending.code.unwrap_or_default() as u8;
        let reason = crate::explain::run_ending(&ending, &self.step.command[0], &DEBUG.limits)
            .map(|it| it.failure);
        Ok(match ending.cause {
            Cause::Exited => Debugged { status: code, reason: None },
            Cause::Signaled => Debugged { status: 128 + code, reason: reason.map(|it| it.message) },
            Cause::NotStarted => Debugged { status: 127, reason: reason.map(|it| it.message) },
            _ => Debugged { status: 137, reason: reason.map(|it| it.cause) },
        })
    }
}

fn fault<S: Into<JobError>>(setback: S) -> Error {
    Error::Fault { reason: setback.into().failure.message }
}
