//! Package layers: Debian packages that a job sees over its runtime.
//!
//! `mirror` turns names into a layer, which is only a list of verified hashes. The first job that
//! needs the layer waits for `make`, which has `unpack` store each package. `chosen` keeps a sealed
//! package on one layer.

pub mod chosen;
mod make;
mod mirror;
mod unpack;

use std::{collections::BTreeSet, io, sync::Arc};

use serde::Serialize;
use stillmade_engine::{FinishedLayer, JobPlan, MountTree, Prerequisite, RunPlan};
use stillmade_policy::{
    config::{Config, Packages},
    layout::TreeMount,
};
use stillmade_protocol::{
    DebName, Digest,
    worker::{Deb, Error, PACKAGES_STAGE},
};
use stillmade_receipt::{Layer, canonical};
use stillmade_store::Store;

pub use self::{mirror::Mirror, unpack::stored_tree};

pub const MAX_NAMED_PACKAGES: usize = 512;

/// A layer is stored as a blob of this, and its ID is that blob's digest.
#[derive(Serialize)]
struct Description {
    runtime: Digest,
    packages: Vec<Deb>,
}

/// Returns the layer with the newest versions of the packages, unless the runtime has them all.
pub fn resolve(
    store: &Store,
    config: &Packages,
    runtime: Digest,
    names: &[DebName],
) -> Result<Option<Arc<Layer>>, Error> {
    if names.len() > MAX_NAMED_PACKAGES {
        return Err(Error::invalid(
            "packages",
            format!("there are more than {MAX_NAMED_PACKAGES}"),
        ));
    }
    let layer =
        if names.is_empty() { None } else { mirror::resolve(store, config, runtime, names)? };
    if let Some(Layer { packages, .. }) =
        layer.as_deref().filter(|it| !store.content.contains(it.id))
    {
        store.content.put(&canonical(&Description { runtime, packages: packages.clone() }))?;
    }
    Ok(layer)
}

/// Gives a job's first run the layer, and has the job's receipt name it.
pub fn add_to_job(mut plan: JobPlan, config: &Config, layer: Option<Arc<Layer>>) -> JobPlan {
    add_to_run(&mut plan.run, &config.packages, layer.clone());
    plan.needs.extend(layer.as_ref().map(|it| it.id));
    plan.provenance.layer = layer;
    plan
}

pub fn add_to_run(run: &mut RunPlan, config: &Packages, layer: Option<Arc<Layer>>) {
    let Some(layer) = layer else { return };
    run.trees.push((TreeMount::Layer, MountTree::Layer(layer.id)));
    run.prerequisites.push(prerequisite(config, run.runtime, layer));
}

/// Has a run wait until the layer is made.
pub(crate) fn prerequisite(config: &Packages, runtime: Digest, layer: Arc<Layer>) -> Prerequisite {
    let config = config.clone();
    let plan = Arc::new(move |store: &Store| match FinishedLayer::find_tree(store, layer.id)? {
        Some(_) => Ok(None),
        None => make::plan(&config, runtime, layer.clone()).map(Some),
    });
    Prerequisite { stage: PACKAGES_STAGE, is_in_project: false, plan }
}

/// Lists the packages of a finished layer that hold any of these absolute paths.
pub fn owners(store: &Store, layer: &Layer, paths: &BTreeSet<String>) -> io::Result<Vec<DebName>> {
    let mut owners = Vec::new();
    for (package, tree) in layer.packages.iter().zip(FinishedLayer::load(store, layer.id)?.parts) {
        let inventory = store.content.tree(tree)?.inventory;
        if paths.iter().any(|path| inventory.find(path.trim_start_matches('/')).is_some()) {
            owners.push(package.name.clone());
        }
    }
    Ok(owners)
}
