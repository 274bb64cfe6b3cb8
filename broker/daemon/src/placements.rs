//! The changes to a placement that its session must be saved before.

use stillmade_jobs::placements::{self, Checked};
use stillmade_protocol::{
    Label,
    worker::{ApplyInputs, DeleteAsset, Error, Open, Opened, Terms},
};
use stillmade_session::{Closing, Session};

use crate::Broker;

pub async fn open(broker: &Broker, request: Open) -> Result<Opened, Error> {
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
