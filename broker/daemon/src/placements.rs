//! The calls that change a placement, and so must first save and close the placement's session.

use stillmade_engine::transactions;
use stillmade_jobs::placements::{self, CheckedInputs};
use stillmade_protocol::{
    Label,
    worker::{ApplyInputs, DeleteAsset, Error, Open, Opened, Terms},
};
use stillmade_session::{CloseReason, Session};

use crate::broker::Broker;

pub async fn open(broker: &Broker, request: Open) -> Result<Opened, Error> {
    // A request that would be refused ends no session.
    let request = broker
        .store
        .with(|store| placements::check_package(store, &request).map(|_| request))
        .await?;
    let Open { project, placement, package, .. } = &request;
    let is_overtaken =
        |it: &Session| it.is_at(project, placement) && it.planner.package != *package;
    broker.sessions.close_all(CloseReason::PlacementChanged, is_overtaken).await?;
    broker.change(project.clone(), move |store| placements::open(store, &request)).await
}

pub async fn apply_inputs(broker: &Broker, request: ApplyInputs) -> Result<Terms, Error> {
    let (project, placement) = (request.project.clone(), request.placement.clone());
    let CheckedInputs { package, applied, terms, is_for_session } =
        broker.store.with(|store| placements::check_inputs(store, request)).await?;
    let is_overtaken = |it: &Session| {
        is_for_session
            && it.is_at(&project, &placement)
            && it.planner.inputs_digest != applied.digest
    };
    broker.sessions.close_all(CloseReason::InputsChanged, is_overtaken).await?;
    let scope = project.clone();
    broker
        .change(scope, move |store| {
            transactions::placements::apply_inputs(store, &project, &placement, package, &applied)
        })
        .await?;
    Ok(terms)
}

pub async fn dispose(broker: &Broker, project: Label, placement: Label) -> Result<(), Error> {
    broker
        .sessions
        .close_all(CloseReason::PlacementChanged, |it| it.is_at(&project, &placement))
        .await?;
    broker
        .change(project.clone(), move |store| {
            transactions::placements::dispose(store, &project, &placement)
        })
        .await
}

pub async fn delete_asset(broker: &Broker, request: DeleteAsset) -> Result<(), Error> {
    let DeleteAsset { project, asset } = request;
    let reads_it =
        |it: &Session| it.planner.project == project && it.planner.assets.contains(&asset);
    broker.sessions.close_all(CloseReason::InputsChanged, reads_it).await?;
    broker
        .change(project.clone(), move |store| {
            transactions::projects::delete_asset(store, &project, asset)
        })
        .await
}
