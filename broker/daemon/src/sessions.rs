//! The calls on sessions, and the changes that a session must be saved before.

use std::io;

use stillmade_jobs::placements::{self, Checked};
use stillmade_lifecycle::ledger::Submission;
use stillmade_protocol::{
    ExecutionId, Label,
    varlink::{Mode, Server},
    worker::{
        ApplyInputs, Checkpointed, DeleteAsset, Error, ExportSession, Open, Opened, Request,
        SessionReply, SessionState, Submitted, Terms,
    },
};
use stillmade_session::{Closing, Session};

use crate::Broker;

pub async fn follow(
    broker: &Broker,
    server: &mut Server<Request>,
    id: ExecutionId,
    mode: Mode,
) -> io::Result<()> {
    let live = match broker.sessions.get(id) {
        Ok(live) => live,
        Err(error) => return server.refuse(error).await,
    };
    let mut news = live.news();
    loop {
        let session = live.describe();
        if mode != Mode::More || session.state == SessionState::Ended {
            return server.reply(SessionReply { session }).await;
        }
        server.reply_and_continue(SessionReply { session }).await?;
        let _ = server.while_connected(news.changed()).await?;
    }
}

pub async fn checkpoint(broker: &Broker, execution: ExecutionId) -> Result<Checkpointed, Error> {
    match broker.sessions.get(execution) {
        Ok(session) => session.save(None).await,
        Err(_) => broker.lifecycle.checkpoint(execution).await,
    }
}

pub async fn export(
    broker: &Broker,
    ExportSession { request_id, session, actor, operation }: ExportSession,
    parameters: String,
) -> Result<Submitted, Error> {
    let submission = Submission { actor, ..Submission::new(request_id, parameters)? };
    let execution = match broker.lifecycle.earlier(&submission).await? {
        Some(earlier) => earlier,
        None => broker.sessions.get(session)?.export(submission, operation).await?,
    };
    Ok(Submitted { execution })
}

pub async fn close(broker: &Broker, id: ExecutionId) -> Result<SessionReply, Error> {
    let session = broker.sessions.get(id)?;
    session.close(Closing::Requested).await?;
    Ok(SessionReply { session: session.describe() })
}

pub async fn open_package(broker: &Broker, request: Open) -> Result<Opened, Error> {
    // A request that would be refused ends no session.
    let request = broker
        .store
        .with(|store| placements::check_package(store, &request).map(|_| request))
        .await?;
    let Open { project, placement, package, .. } = &request;
    let is_overtaken =
        |it: &Session| it.is_at(project, placement) && it.blueprint.package != *package;
    broker.sessions.close_all(Closing::PlacementChanged, is_overtaken).await?;
    broker.change(project.clone(), move |ledger| placements::open(ledger, &request)).await
}

pub async fn apply_inputs(broker: &Broker, request: ApplyInputs) -> Result<Terms, Error> {
    let (project, placement) = (request.project.clone(), request.placement.clone());
    let Checked { package, applied, terms, is_for_session } =
        broker.store.with(|store| placements::check_inputs(store, request)).await?;
    let is_overtaken = |it: &Session| {
        is_for_session
            && it.is_at(&project, &placement)
            && it.blueprint.inputs_digest != applied.digest
    };
    broker.sessions.close_all(Closing::InputsChanged, is_overtaken).await?;
    let scope = project.clone();
    broker
        .change(scope, move |ledger| ledger.apply(&project, &placement, package, &applied))
        .await?;
    Ok(terms)
}

pub async fn dispose(broker: &Broker, project: Label, placement: Label) -> Result<(), Error> {
    broker
        .sessions
        .close_all(Closing::PlacementChanged, |it| it.is_at(&project, &placement))
        .await?;
    broker.change(project.clone(), move |ledger| ledger.dispose(&project, &placement)).await
}

pub async fn delete_asset(broker: &Broker, request: DeleteAsset) -> Result<(), Error> {
    let DeleteAsset { project, asset } = request;
    let reads_it =
        |it: &Session| it.blueprint.project == project && it.blueprint.assets.contains(&asset);
    broker.sessions.close_all(Closing::InputsChanged, reads_it).await?;
    broker.change(project.clone(), move |ledger| ledger.delete_asset(&project, asset)).await
}
