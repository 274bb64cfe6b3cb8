//! Answers the calls of `io.stillmade.Admin` on one connection from root.

use std::{fs::File, io, os::fd::AsFd, time::Duration};

use stillmade_engine::{
    Shell, Signer,
    transactions::{admissions, runtimes},
};
use stillmade_jobs::{InstallTask, desktop, layers, rebind};
use stillmade_protocol::{
    admin::{
        BlockRuntime, Blocked, Debugging, Drained, Error, Predecessors, Request, Resolve, Rotated,
        Settled, UnknownJobs,
    },
    varlink::{Call, Empty, Server},
    worker,
};
use stillmade_store::Store;
use tokio::time::{Instant, sleep_until};

use crate::{
    broker::Broker,
    follow,
    interrupt::{self, Interrupt},
    key, upkeep,
};

pub async fn serve(broker: &Broker, mut server: Server<Request>) -> io::Result<()> {
    use Request::*;
    let (Broker { store, engine, installer, config, .. }, mut shell) = (broker, None);
    while let Some(Call { request, descriptors, mode, .. }) = server.next().await? {
        if interrupt::is_abandoned(&mut server, mode) {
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
            interrupt.watch(&mut server, mode, installer.await_idle()).await;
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
                let revoke =
                    move |store: &Store, signer: &Signer| key::revoke(store, signer, it.key);
                answer!(change_keys(broker, &interrupt, revoke), done)
            }

            PlanRuntime(it) => answer!(installer.plan(it.name, file)),
            InstallRuntime(it) => {
                let task = InstallTask::Install(it.name, file);
                follow::install(broker, &mut server, task, mode).await
            }
            RepairRuntime(it) => {
                let task = InstallTask::Repair(it.runtime, file);
                follow::install(broker, &mut server, task, mode).await
            }
            RemoveRuntime(it) => {
                answer!(installer.remove(&it.runtime, it.despite_history == Some(true)), done)
            }
            BlockRuntime(it) => answer!(block(broker, *it)),
            ListDependents(it) => answer!(store.query(move |records| {
                runtimes::dependents(records, &it.runtime, it.skip.unwrap_or(0))
            })),
            ListPredecessors(it) => answer!(store.query(move |records| {
                runtimes::predecessors(records, &it.name).map(|runtimes| Predecessors { runtimes })
            })),
            RefreshLayers(it) => {
                let config = config.clone();
                answer!(store.with(move |store| layers::chosen::refresh(
                    store,
                    &config.packages,
                    &it
                )))
            }
            Rebind(it) => answer!(rebind::submit(engine, config.clone(), *it)),
            AcceptTool(it) => answer!(desktop::accept_tool(engine, config.clone(), *it)),

            WithdrawPackage(it) => {
                let change = move |store: &Store| match &it.reason {
                    Some(reason) => admissions::withdraw(store, it.package, reason),
                    None => admissions::lift_withdrawal(store, it.package),
                };
                answer!(engine.change(None, change), done)
            }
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
    let closing = tokio::spawn(async move { sessions.drain().await.err() });
    let unsaved = tokio::select! {
        biased;
        Ok(error) = closing => error.map(|it| it.to_string()),
        () = sleep_until(deadline) => None,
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
    let line = |command: &Vec<String>| Vec::from_iter(command.iter().map(|it| quote(it))).join(" ");
    let commands = shell.commands.iter().map(line).collect();
    let pipes = std::mem::take(&mut shell.pipes);
    server.reply_with(Debugging { commands }, &Vec::from_iter(pipes.iter().map(AsFd::as_fd))).await
}

/// Quotes a word for a shell, unless the word needs no quotes.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-=".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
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

async fn block(broker: &Broker, request: BlockRuntime) -> Result<Blocked, worker::Error> {
    let block = move |store: &Store| runtimes::block(store, &request.runtime, request.reason);
    let runtime = broker.engine.change(None, block).await?;
    broker.engine.runtime_news.send_replace(());
    Ok(Blocked { runtime })
}
