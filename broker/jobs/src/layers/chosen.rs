//! Keeps each sealed package on one layer for each version of its runtime.
//!
//! An admission and a grant name their layer, so a package must not follow the mirror by itself. It
//! moves when root upgrades the runtime.

use std::{io, sync::Arc};

use serde::{Deserialize, Serialize};
use stillmade_engine::FinishedLayer;
use stillmade_policy::config::Packages;
use stillmade_protocol::{
    Digest,
    admin::{RefreshLayers, RefreshedLayers},
    worker::{Error, Saved},
};
use stillmade_receipt::{Layer, digest};
use stillmade_store::{Document, Records, Store};

use super::Mirror;
use crate::{packages::Package, runtime};

#[derive(Serialize, Deserialize)]
struct Choice {
    package: Digest,
    runtime: Digest,
    layer: Digest,
}

/// Returns the ID of the layer that has been chosen for a package, if one has.
pub fn find(records: &Records, package: Digest, runtime: Digest) -> io::Result<Option<Digest>> {
    let choice = records.documents().get(Document::ChosenLayer, digest(&(package, runtime)))?;
    Ok(choice.map(|Choice { layer, .. }| layer))
}

/// Returns the layer on which a package opens `saved`. State stays with the layer that saved it.
pub fn for_state(
    store: &Store,
    config: &Packages,
    package: &Package,
    runtime: Digest,
    saved: Option<&Saved>,
) -> Result<Option<Arc<Layer>>, Error> {
    if package.debian_packages().is_empty() {
        return Ok(None);
    }
    let own = saved.filter(|it| (it.package, it.runtime) == (package.digest, runtime));
    let chosen = store.read(|records| find(records, package.digest, runtime))?;
    // A layer that was never made has run nothing, and the mirror may have dropped its packages since.
    for id in [own.and_then(|it| it.layer), chosen].into_iter().flatten() {
        if FinishedLayer::find_tree(store, id)?.is_some() {
            return Ok(Some(stillmade_engine::load_layer(store, id)?));
        }
    }
    choose(store, config, package, runtime, chosen)
}

/// Moves every package on a runtime to the newest versions of its Debian packages.
pub fn refresh(
    store: &Store,
    config: &Packages,
    request: &RefreshLayers,
) -> Result<RefreshedLayers, Error> {
    let runtime = store.read(|records| runtime::resolve(records, Some(&request.runtime)))?;
    let mut choices: Vec<Choice> =
        store.read(|records| records.documents().all(Document::ChosenLayer))?;
    // Every project shares a package's layer, so a call for one project moves no package.
    choices.retain(|it| it.runtime == runtime && request.project.is_none());
    if !choices.is_empty() {
        Mirror::open(store, config, runtime)?
            .archive
            .refresh_packages()
            .map_err(Mirror::refusal)?;
    }
    // One package that cannot move must not keep security updates from the others.
    let (mut packages, mut refusals) = (Vec::new(), Vec::new());
    for Choice { package, layer, .. } in choices {
        let package = match store.read(|records| Package::load(records, package)) {
            Err(Error::NotFound { .. }) => continue,
            loaded => loaded?,
        };
        match choose(store, config, &package, runtime, Some(layer)) {
            Ok(newest) => {
                packages.extend(newest.is_some_and(|it| it.id != layer).then_some(package.digest))
            }
            Err(Error::LayerRefused { reason, .. }) => {
                refusals.push(format!("package {}: {reason}", package.digest))
            }
            Err(error) => return Err(error),
        }
    }
    let placements = store.read(|records| {
        records.revisions().placements_on_earlier_layers(runtime, request.project.as_ref())
    })?;
    Ok(RefreshedLayers { packages, refusals, placements })
}

fn choose(
    store: &Store,
    config: &Packages,
    package: &Package,
    runtime: Digest,
    earlier: Option<Digest>,
) -> Result<Option<Arc<Layer>>, Error> {
    let newest = super::resolve(store, config, runtime, &package.debian_packages())?;
    let package = &package.digest;
    if let Some(layer) = newest.as_ref().map(|it| it.id).filter(|id| Some(*id) != earlier) {
        let (key, choice) =
            (digest(&(package, runtime)), Choice { package: *package, runtime, layer });
        store.add_document_holding(Document::ChosenLayer, key, *package, &choice, [layer])?;
    }
    Ok(newest)
}
