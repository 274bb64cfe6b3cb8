//! The calls that wait for something, and that may report on it in several replies meanwhile.

use std::io;

use stillmade_engine::transactions::projects;
use stillmade_jobs::{InstallProgress, InstallTask};
use stillmade_protocol::{
    CandidateId, ExecutionId,
    varlink::{Interface, Mode, Server},
    worker::{
        Cancelled, Error, EventPage, Events, Outcome, PAGE, Request, ReviewPackage, Reviewing,
        SessionReply, SessionState, Update,
    },
};
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::{broker::Broker, collector};

pub async fn job(
    broker: &Broker,
    server: &mut Server<Request>,
    execution: ExecutionId,
    mode: Mode,
) -> io::Result<()> {
    let mut follower = broker.engine.follow(execution);
    if mode != Mode::More {
        server.while_connected(follower.wait()).await?;
        let update = |job| Update { job, stdout: None, stderr: None };
        return server.answer_large(async { follower.end().await.map(update) }).await;
    }
    loop {
        server.while_connected(follower.wait_for_news()).await?;
        if !server.answer_large_part(follower.next(), |it| it.job.result.is_none()).await? {
            return Ok(());
        }
    }
}

pub async fn cancel(
    broker: &Broker,
    server: &mut Server<Request>,
    execution: ExecutionId,
) -> io::Result<()> {
    broker.engine.cancel(execution);
    let mut follower = broker.engine.follow(execution);
    tokio::select! {
        biased;
        () = follower.wait() => {}
        error = collector::await_stuck_records(&broker.store) => return server.refuse(error).await,
    }
    let cancelled = async {
        let job = follower.end().await?;
        let outcome = job.result.as_ref().map(|it| it.conclusion.outcome);
        Ok(Cancelled { job, accepted: outcome == Some(Outcome::Succeeded) })
    };
    server.answer_large(cancelled).await
}

pub async fn session(
    broker: &Broker,
    server: &mut Server<Request>,
    id: ExecutionId,
    mode: Mode,
) -> io::Result<()> {
    let live = match broker.sessions.get(id) {
        Ok(live) => live,
        Err(error) => return server.refuse(error).await,
    };
    let mut changes = live.changes();
    loop {
        let session = live.describe();
        if mode != Mode::More || session.state == SessionState::Ended {
            return server.reply(SessionReply { session }).await;
        }
        server.reply_and_continue(SessionReply { session }).await?;
        let _ = server.while_connected(changes.changed()).await?;
    }
}

pub async fn candidate(
    broker: &Broker,
    server: &mut Server<Request>,
    id: CandidateId,
    mode: Mode,
) -> io::Result<()> {
    loop {
        let news = broker.authoring.news(id).filter(|_| mode == Mode::More);
        match (broker.authoring.get(id).await, news) {
            (Ok(details), Some(mut news)) if !details.candidate.state.has_ended() => {
                server.reply_and_continue(details).await?;
                let _ = server.while_connected(news.changed()).await?;
            }
            (last, _) => return server.answer(last).await,
        }
    }
}

/// The review is a task of its own, so a client that leaves cannot stop it halfway.
pub async fn review(
    broker: &Broker,
    server: &mut Server<Request>,
    request: ReviewPackage,
    mode: Mode,
) -> io::Result<()> {
    let ((stages, mut news), authoring) = (mpsc::unbounded_channel(), broker.authoring.clone());
    let task = async move {
        let report = |stage: &str| drop(stages.send(stage.to_owned()));
        authoring.review(request.package, request.baseline, &report).await
    };
    let task = tokio::spawn(task.in_current_span());
    while let Some(stage) = news.recv().await.filter(|_| mode == Mode::More) {
        server.reply_and_continue(Reviewing { stage: Some(stage), review: None }).await?;
    }
    server.answer(task.await?.map(|review| Reviewing { stage: None, review: Some(review) })).await
}

/// Each client reads a project's events from the store at its own cursor, so no client can fall
/// behind by more than the store keeps, or cost memory by doing so.
pub async fn events(
    broker: &Broker,
    server: &mut Server<Request>,
    request: Events,
    mode: Mode,
) -> io::Result<()> {
    let mut news = broker.store.subscribers.subscribe(&request.project);
    let (mut after, mut is_first) = (request.after, true);
    loop {
        let project = request.project.clone();
        let page = broker.store.query(move |records| projects::events(records, &project, after));
        let page = match page.await {
            Ok(page) if mode == Mode::More => page,
            last => return server.answer(last).await,
        };
        let (cursor, count) = (page.cursor, page.events.len());
        after = Some(cursor);
        if std::mem::take(&mut is_first) || count > 0 {
            server.reply_and_continue(page).await?;
        }
        if count < PAGE {
            tokio::select! {
                _ = news.changed() => {}
                () = server.stream().has_input() => {
                    return server.reply(EventPage { events: Vec::new(), cursor }).await;
                }
            }
        }
    }
}

/// The install is a task of its own, so a client that leaves cannot stop it halfway.
pub async fn install<I: Interface<Error: From<Error>>>(
    broker: &Broker,
    server: &mut Server<I>,
    task: InstallTask,
    mode: Mode,
) -> io::Result<()> {
    let (installer, progress) = (broker.installer.clone(), InstallProgress::default());
    let mut news = progress.subscribe();
    let task = tokio::spawn(async move { installer.run(task, &progress).await }.in_current_span());
    while mode == Mode::More && news.changed().await.is_ok() {
        let update = news.borrow_and_update().clone();
        server.reply_and_continue(update).await?;
    }
    server.answer(task.await?.map_err(Into::into)).await
}
