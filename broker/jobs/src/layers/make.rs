//! The job that makes a layer. The broker stores the packages, and a sandbox then writes the caches
//! and links that their maintainer scripts would have written.

use std::{collections::BTreeSet, io, sync::Arc};

use serde_json::json;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{
    CachePolicy, FinishedLayer, GatherError, JobOutputs, JobPlan, MountTree, NextStep, Provenance,
    ReportProgress, RunPlan, RunResult,
};
use stillmade_policy::{LAYER, config::Packages, layout::TreeMount};
use stillmade_protocol::{
    Digest,
    json::shorten,
    supervisor::Wanted,
    worker::{CacheUse, Deb, Error, Failure, PACKAGES_STAGE},
};
use stillmade_receipt::{Claim, Layer, digest};
use stillmade_source::archive::seal_system_files;
use stillmade_store::{Document, NewTree, Pinned, Store};

use super::{Mirror, unpack};
use crate::{files::path, sources, tools};

const GENERATED_FILE: &str = "generated.tar";
/// The driver watches no folder that lies deeper than `usr/share/mime/packages`.
const TRIGGER_DEPTH: usize = 4;
/// Each of these files has the layer's ID. They also ensure that a layer has both of its folders.
const MARKS: [&str; 2] = ["etc/stillmade-layer", "usr/share/stillmade/layer"];

pub fn plan(config: &Packages, runtime: Digest, layer: Arc<Layer>) -> Result<JobPlan, Error> {
    let step = tools::driver_step("generate", &["generate", GENERATED_FILE]);
    // The preparation replaces this check, once it knows the packages' trees.
    let unprepared = Box::new(|_: &Store, _| Err(JobError::fault("the layer was not prepared")));
    let run = RunPlan {
        outputs: vec![Wanted::file(path(GENERATED_FILE))],
        ..RunPlan::new(LAYER, runtime, vec![step], unprepared)
    };
    let (id, config) = (layer.id, config.clone());
    let provenance = Provenance {
        layer: Some(layer.clone()),
        ..Provenance::new(Claim::Layer, id, digest(&json!({})))
    };
    Ok(JobPlan {
        // Jobs for the same layer take turns. A stored result would not show that the layer is stored.
        caching: Some(CachePolicy::new(None, &json!({"layer": id}), CacheUse::Refresh)),
        preparation: Some((
            PACKAGES_STAGE,
            Box::new(move |store, _, run, report| prepare(store, &config, &layer, run, report)),
        )),
        ..JobPlan::new(run, provenance, vec![id])
    })
}

fn prepare(
    store: &Store,
    config: &Packages,
    layer: &Layer,
    mut run: RunPlan,
    report: ReportProgress,
) -> Result<NextStep, JobError> {
    let id = layer.id;
    if FinishedLayer::find_tree(store, id)?.is_some() {
        return Ok(JobOutputs::default().into());
    }
    let mut pins = Vec::new();
    let lacking = pin_stored(store, &layer.packages, &mut pins)?;
    if !lacking.is_empty() {
        let Mirror { archive, .. } = Mirror::open(store, config, run.runtime)?;
        let index = archive.packages().map_err(Mirror::refusal)?;
        let mut packages = Vec::new();
        for Deb { name, version, sha256, .. } in lacking {
            let offered = index.get(name.as_str()).map_err(Mirror::refusal)?;
            let gone = || {
                Cause::MirrorMismatch
                    .refuse_layer(format!("the mirror no longer has {name} {version}"))
            };
            packages.push(offered.filter(|it| it.sha256 == *sha256).ok_or_else(gone)?);
        }
        unpack::store_all(store, &archive, &packages, report)?;
    }
    let mut all = Vec::new();
    if !pin_stored(store, &layer.packages, &mut all)?.is_empty() {
        return Err(io::Error::from(io::ErrorKind::StorageFull).into());
    }
    let trees = Vec::from_iter(all.iter().map(|it| it.holds()[0].digest));
    let marks = MARKS.map(|it| tools::inline_file(it, id.to_string())).into();
    let tree = MountTree::Joined(vec![
        (None, MountTree::of_trees(&trees)),
        (None, MountTree::Loose(marks)),
    ]);
    let driver = MountTree::Loose(tools::driver_with(&top_folders(store, &trees)?)?);
    run.trees.extend([(TreeMount::Layer, tree), (TreeMount::Inputs, driver)]);
    run.check = Box::new(move |store, result| {
        let _pins = all;
        finish(store, id, trees, result)
    });
    Ok(NextStep::Run(run.into()))
}

/// Lists the folders that the packages add to, so that the driver writes only the caches that change.
fn top_folders(store: &Store, trees: &[Digest]) -> io::Result<BTreeSet<String>> {
    let mut folders = BTreeSet::new();
    for tree in trees {
        let inventory = store.content.tree(*tree)?.inventory;
        let all = inventory.entries().iter().flat_map(|it| it.path.folders().take(TRIGGER_DEPTH));
        folders.extend(BTreeSet::from_iter(all).into_iter().map(String::from));
    }
    Ok(folders)
}

/// Keeps the trees of the stored packages from being evicted, and returns the other packages.
fn pin_stored<'a>(
    store: &Store,
    packages: &'a [Deb],
    pins: &mut Vec<Pinned>,
) -> io::Result<Vec<&'a Deb>> {
    let mut lacking = Vec::new();
    for package in packages {
        match unpack::stored_tree(store, package.sha256)? {
            Some(tree) => pins.push(store.pin([tree])?),
            None => lacking.push(package),
        }
    }
    Ok(lacking)
}

fn finish(
    store: &Store,
    id: Digest,
    mut parts: Vec<Digest>,
    RunResult { failure, captured, stderr, .. }: RunResult,
) -> Result<NextStep, JobError> {
    let failed = |reason: &dyn ToString| -> Failure {
        Cause::LayerFailed.failure(format!("cannot make the package layer: {}", reason.to_string()))
    };
    if let Some(Failure { message, .. }) = failure {
        return Err(failed(&format!("{message}: {}", shorten(stderr.text.trim()))).into());
    }
    let (archive, mut contents) =
        (store.content.open(captured[0].1.handle())?, store.content.tree_file()?);
    let marks = MARKS.map(|it| (it.into(), id.to_string().into()));
    let inventory = match seal_system_files(
        archive,
        unpack::place,
        &marks,
        sources::scratch(store),
        &mut contents,
    ) {
        Ok(inventory) => inventory,
        Err(error) if error.is_worker_fault() => return Err(Error::from(error).into()),
        Err(error) => return Err(failed(&error).into()),
    };
    let generated = store.content.seal(NewTree { inventory, contents })?;
    parts.push(generated);
    let tree = match MountTree::of_trees(&parts).gather(store) {
        Ok(gathered) => gathered.inventory.write(io::sink())?,
        Err(GatherError::Store(error)) => return Err(error.into()),
        Err(GatherError::Invalid(reason)) => return Err(failed(&reason).into()),
    };
    // The generated tree must stay unheld, or the layer's own record would keep the layer for ever.
    let packages = parts[..parts.len() - 1].to_vec();
    store.add_document_holding(
        Document::Layer,
        id,
        generated,
        &FinishedLayer { parts, tree },
        packages,
    )?;
    Ok(JobOutputs::default().into())
}
