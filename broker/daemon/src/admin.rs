//! Answers the calls of `io.stillmade.Admin` on one connection from root.

use std::{fs::File, io, os::fd::AsFd, sync::Arc, time::Duration};

use serde_json::json;
use stillmade_engine::{Shell, Signer, Submission, transactions};
use stillmade_protocol::{
    admin::{
        AcceptTool, BlockRuntime, Blocked, Debugging, Drained, Error, Predecessors, Rebind,
        Rebinding, Request, Resolve, Rotated, Settled, UnknownJobs,
    },
    varlink::{Call, Empty, Server},
    worker::{self, Identities, Submitted},
};
use stillmade_store::Store;
use tokio::time::{Instant, timeout_at};

use crate::{
    authoring,
    broker::Broker,
    interrupt::{self, Interrupt},
    key,
    runtimes::{self, Work},
    upkeep,
};

pub async fn serve(broker: &Arc<Broker>, mut server: Server<Request>) -> io::Result<()> {
    use Request::*;
    let (engine, mut shell) = (&broker.engine, None);
    while let Some(Call { request, descriptors, mode, .. }) = server.next().await? {
        if interrupt::is_abandoned(&mut server, mode).await {
            break;
        }
        let interrupt = Interrupt::default();
        /// Sends the future's result, after wrapping it with `$reply` if that is given.
        macro_rules! answer {
            ($future:expr $(, $reply:expr)?) => {{
                let result = interrupt.watch(&mut server, mode, $future).await;
                server.answer(result$(.map($reply))?.map_err(Error::from)).await
            }};
        }
        let (file, done) = (descriptors.into_iter().next().map(File::from), |()| Empty {});
        if matches!(request, InstallRuntime(_) | RepairRuntime(_) | RemoveRuntime(_)) {
            // Another install can take an hour, and this call's client may not wait for so long.
            drop(interrupt.watch(&mut server, mode, broker.runtimes.lock()).await);
            interrupt.check()?;
        }
        match request {
            Collect(it) => answer!(upkeep::collect(broker, *it, interrupt.clone())),
            Check(_) => answer!(upkeep::check(broker)),
            Backup(_) => answer!(upkeep::backup(broker, file, interrupt.clone())),
            Restore(it) => {
                let keep_newer = it.keep_newer == Some(true);
                answer!(upkeep::restore(broker, file, keep_newer, interrupt.clone()))
            }
            ListUnknown(_) => answer!(engine.unknown_jobs(), |jobs| UnknownJobs { jobs }),
            Resolve(it) => answer!(resolve(broker, *it), done),

            Drain(it) => server.reply(drain(broker, it.timeout_seconds).await).await,
            Resume(_) => {
                engine.set_draining(false);
                server.reply(Empty {}).await
            }
            Debug(it) => match engine.debug(it.execution, it.command).await {
                Ok(opened) => hand_over(&mut server, shell.insert(opened)).await,
                Err(error) => server.refuse(error.into()).await,
            },
            AwaitDebug(_) => await_debug(&mut server, shell.take()).await,

            RotateKey(_) => {
                answer!(change_keys(broker, &interrupt, key::rotate), |key| Rotated { key })
            }
            RevokeKey(it) => {
                answer!(
                    change_keys(broker, &interrupt, move |store, signer| key::revoke(
                        store, signer, it.key
                    )),
                    done
                )
            }

            PlanRuntime(it) => answer!(runtimes::plan(broker, it.name, file)),
            InstallRuntime(it) => {
                runtimes::carry_out(broker, &mut server, mode, Work::Install(it.name, file)).await
            }
            RepairRuntime(it) => {
                runtimes::carry_out(broker, &mut server, mode, Work::Repair(it.runtime, file)).await
            }
            RemoveRuntime(it) => answer!(
                runtimes::remove(broker, &it.runtime, it.despite_history == Some(true)),
                done
            ),
            BlockRuntime(it) => answer!(block(broker, *it)),
            ListDependents(it) => {
                answer!(broker.store.query(move |records| transactions::runtimes::dependents(
                    records,
                    &it.runtime,
                    it.skip.unwrap_or(0)
                )))
            }
            ListPredecessors(it) => {
                let runtimes = broker
                    .store
                    .query(move |records| transactions::runtimes::predecessors(records, &it.name));
                answer!(runtimes, |runtimes| Predecessors { runtimes })
            }
            Rebind(it) => answer!(rebind(broker, *it)),
            AcceptTool(it) => answer!(accept_tool(broker, *it)),

            WithdrawPackage(it) => answer!(authoring::withdraw(broker, *it), done),
            GetSpend(it) => answer!(broker.authoring.spend(it.before)),
            SettleTurn(it) => answer!(broker.authoring.settle(*it), |turn| Settled { turn }),
        }?;
    }
    Ok(())
}

async fn change_keys<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    broker: &Broker,
    interrupt: &Interrupt,
    change: impl FnOnce(&Store, &Signer) -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let _turn = broker.upkeep.lock().await;
    interrupt.check()?;
    let signer = broker.engine.signer.clone();
    broker.store.with(move |store| change(store, &signer)).await
}

async fn drain(broker: &Broker, timeout_seconds: Option<u32>) -> Drained {
    broker.engine.set_draining(true);
    let deadline = Instant::now() + Duration::from_secs(timeout_seconds.unwrap_or(u32::MAX).into());
    // The sessions go on closing even if the deadline passes.
    let sessions = broker.sessions.clone();
    let closing = tokio::spawn(async move { sessions.drain().await });
    let unsaved = match timeout_at(deadline, closing).await {
        Ok(Ok(Err(error))) => Some(error.to_string()),
        _ => None,
    };
    // A session that cannot save would be awaited for ever.
    let patience = match (&unsaved, timeout_seconds) {
        (Some(_), None) => Duration::ZERO,
        _ => deadline.saturating_duration_since(Instant::now()),
    };
    let (jobs, turns) =
        tokio::join!(broker.engine.await_idle(patience), broker.authoring.await_turn(patience));
    Drained { remaining: jobs + turns, unsaved }
}

async fn resolve(broker: &Broker, Resolve { execution, force }: Resolve) -> Result<(), Error> {
    let job =
        broker.engine.unknown_jobs().await?.into_iter().find(|job| job.execution == execution);
    let job = job.ok_or_else(|| Error::invalid("execution", "no such job waits to be resolved"))?;
    broker.engine.resolve(job, force == Some(true)).await
}

/// Gives the shell's pipes to the client. The broker keeps no copy of them, so the shell notices
/// when the client closes a pipe.
async fn hand_over(server: &mut Server<Request>, shell: &mut Shell) -> io::Result<()> {
    let quote = |word: &String| match word
        .contains(|c: char| !c.is_alphanumeric() && !"/._-=".contains(c))
        || word.is_empty()
    {
        true => format!("'{}'", word.replace('\'', r"'\''")),
        false => word.clone(),
    };
    let line = |command: &Vec<String>| command.iter().map(quote).collect::<Vec<_>>().join(" ");
    let (commands, pipes) =
        (shell.commands.iter().map(line).collect(), std::mem::take(&mut shell.pipes));
    server
        .reply_with(Debugging { commands }, &pipes.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        .await
}

async fn await_debug(server: &mut Server<Request>, shell: Option<Shell>) -> io::Result<()> {
    let Some(shell) = shell else {
        return server.refuse(Error::invalid("", "call Debug first")).await;
    };
    let ended = tokio::select! {
        ended = shell.wait() => ended.map_err(Error::from),
        () = server.stream().has_input() => Err(Error::invalid("", "the wait was given up")),
    };
    server.answer(ended).await
}

async fn block(
    broker: &Broker,
    BlockRuntime { runtime, reason }: BlockRuntime,
) -> Result<Blocked, worker::Error> {
    let runtime = broker
        .engine
        .change(None, move |store| transactions::runtimes::block(store, &runtime, reason))
        .await?;
    broker.engine.runtime_news.send_replace(());
    Ok(Blocked { runtime })
}

async fn rebind(broker: &Broker, request: Rebind) -> Result<Rebinding, worker::Error> {
    let mut submission = Submission::internal(&json!({"rebind": request}));
    submission.project = Some(request.project.clone());
    submission.placement = Some(request.placement.clone());
    let (plan, operation, checks_state) =
        broker.store.with(move |store| stillmade_jobs::rebind::plan(store, &request)).await?;
    submission.revision = plan.restored.as_ref().map(|it| it.revision);
    let execution = broker.engine.submit(submission, Identities::default(), plan).await?;
    Ok(Rebinding { execution, operation, checks_state })
}

async fn accept_tool(broker: &Broker, request: AcceptTool) -> Result<Submitted, worker::Error> {
    let (submission, config) =
        (Submission::internal(&json!({"accept": request})), broker.config.clone());
    let plan = move |store: &_| stillmade_jobs::desktop::acceptance(store, &config, &request.tool);
    let plan = broker.store.with(plan).await?;
    let execution = broker.engine.submit(submission, Identities::default(), plan).await?;
    Ok(Submitted { execution })
}
