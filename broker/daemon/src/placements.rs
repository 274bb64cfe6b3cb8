//! The calls that change a placement, and so must first save and close the placement's session.
//! A placement is one use of a package in a project, with its own inputs and saved state.
//!
//! If a session cannot save, the call fails and changes nothing. Nothing stops a new session from
//! starting between the close and the change. [`Broker::change`] then stops that session as it
//! stops any job that the change has made invalid, without asking the application to save.

use stillmade_engine::transactions::{self, projects};
use stillmade_jobs::placements::{self, CheckedInputs};
use stillmade_protocol::{
    Label,
    worker::{ApplyInputs, DeleteAsset, Error, Open, Opened, Terms},
};
use stillmade_session::{CloseReason, Session};
use stillmade_store::Store;

use crate::broker::Broker;

/// Sets the placement's package. A session that runs another package there is closed first.
pub async fn open(broker: &Broker, request: Open) -> Result<Opened, Error> {
    // Check the package before closing anything, so that a bad request does not end a session.
    let config = broker.config.clone();
    let check =
        move |store: &Store| placements::check_package(store, &config, &request).map(|_| request);
    let request = broker.store.with(check).await?;
    let Open { project, placement, package, .. } = &request;
    let runs_other_package =
        |it: &Session| it.is_at(project, placement) && it.planner.package != *package;
    broker.sessions.close_all(CloseReason::PlacementChanged, runs_other_package).await?;
    let config = broker.config.clone();
    broker.change(project.clone(), move |store| placements::open(store, &config, &request)).await
}

/// Sets an operation's inputs. Returns the [`Terms`], which describe the job that would now run,
/// for the host to approve with a job grant.
pub async fn apply_inputs(broker: &Broker, request: ApplyInputs) -> Result<Terms, Error> {
    let (project, placement) = (request.project.clone(), request.placement.clone());
    let config = broker.config.clone();
    let CheckedInputs { package, applied, terms, is_for_session } =
        broker.store.with(move |store| placements::check_inputs(store, &config, request)).await?;
    let has_other_inputs = |it: &Session| {
        is_for_session
            && it.is_at(&project, &placement)
            && it.planner.inputs_digest != applied.digest
    };
    broker.sessions.close_all(CloseReason::InputsChanged, has_other_inputs).await?;
    let scope = project.clone();
    let apply = move |store: &Store| {
        transactions::placements::apply_inputs(store, &project, &placement, package, &applied)
    };
    broker.change(scope, apply).await.map(|()| terms)
}

/// Closes the placement, and keeps its saved state.
pub async fn dispose(broker: &Broker, project: Label, placement: Label) -> Result<(), Error> {
    let is_here = |it: &Session| it.is_at(&project, &placement);
    broker.sessions.close_all(CloseReason::PlacementChanged, is_here).await?;
    let scope = project.clone();
    let dispose =
        move |store: &Store| transactions::placements::dispose(store, &project, &placement);
    broker.change(scope, dispose).await
}

/// Deletes one of the project's images, sounds or videos. Every session that has this asset as an
/// input is closed first.
pub async fn delete_asset(broker: &Broker, request: DeleteAsset) -> Result<(), Error> {
    let DeleteAsset { project, asset } = request;
    let reads_asset =
        |it: &Session| it.planner.project == project && it.planner.assets.contains(&asset);
    broker.sessions.close_all(CloseReason::InputsChanged, reads_asset).await?;
    broker
        .change(project.clone(), move |store| projects::delete_asset(store, &project, asset))
        .await
}
