//! Decides which package may open a placement's state, and makes new revisions of the state.

use std::{collections::BTreeMap, io};

use stillmade_domain::{Cause, JobError};
use stillmade_engine::{Captured, JobOutputs, NewState};
use stillmade_package::{Manifest, Operation, State};
use stillmade_protocol::{
    Digest, Label, Name, RelativePath,
    supervisor::Wanted,
    tree::Inventory,
    worker::{Error, Origin, OutputFile, Saved},
};
use stillmade_store::{NewBlob, Records, Store};

use crate::{packages::Package, runtime};

pub(crate) enum Compatibility<'a> {
    /// The package can open the state as it is, on this runtime.
    Opens(Digest),
    Migrates {
        operation: &'a Name,
        reason: String,
    },
}

pub(crate) fn compatibility<'a>(
    records: &Records,
    package: &'a Package,
    saved: Option<&Saved>,
) -> Result<Compatibility<'a>, Error> {
    let Manifest { name, state, runtime: wanted_runtime, .. } = &package.manifest;
    let Some(saved) = saved else {
        return runtime::resolve(records, Some(wanted_runtime)).map(Compatibility::Opens);
    };
    let Some(State { schema_version, .. }) = state.as_ref().filter(|_| *name == saved.application)
    else {
        let reason = format!(
            "the placement's state belongs to {}, and the package does not keep it",
            saved.application
        );
        return Err(Error::StateMismatch { reason });
    };
    // A name such as "base" can move to another image, but state stays with the image that saved
    // it.
    let runtime = match Package::load(records, saved.package)?.manifest.runtime == *wanted_runtime {
        true => saved.runtime,
        false => runtime::resolve(records, Some(wanted_runtime))?,
    };
    let saved_version = saved.schema_version;
    let reason = if saved_version != *schema_version {
        format!(
            "the state has schema version {saved_version}, and the package reads {schema_version}"
        )
    } else if runtime != saved.runtime {
        format!("the state is bound to runtime {}, and the package uses {runtime}", saved.runtime)
    } else if runtime::resolve(records, Some(&runtime.to_string())).is_err() {
        format!("the state is bound to runtime {runtime}, which this worker lacks")
    } else {
        return Ok(Compatibility::Opens(runtime));
    };
    match package.manifest.migration(saved_version) {
        Some(operation) => Ok(Compatibility::Migrates { operation, reason }),
        None => {
            Err(Error::StateMismatch { reason: reason + "; the package has no migration for it" })
        }
    }
}

/// Returns the runtime on which an operation may open the state. A migration moves the state to the
/// package's current runtime.
pub(crate) fn runtime_for(
    records: &Records,
    package: &Package,
    Operation { migrates_from, .. }: &Operation,
    saved: Option<&Saved>,
) -> Result<Digest, Error> {
    let reason = match (compatibility(records, package, saved)?, saved) {
        (Compatibility::Opens(runtime), _) if migrates_from.is_empty() => return Ok(runtime),
        (_, Some(saved)) if migrates_from.contains(&saved.schema_version) => {
            return runtime::resolve(records, Some(&package.manifest.runtime));
        }
        (Compatibility::Migrates { operation, reason }, _) => {
            format!("{reason}; run {operation} first")
        }
        (Compatibility::Opens(_), _) => {
            "the placement has no state that this operation migrates".into()
        }
    };
    Err(Error::StateMismatch { reason })
}

/// Makes revisions of one package's state.
#[derive(Clone)]
pub(crate) struct StateSaver {
    pub declared: State,
    pub application: Name,
    pub package: Digest,
    pub runtime: Digest,
    pub layer: Option<Digest>,
    pub project: Label,
    pub placement: Label,
}

impl StateSaver {
    pub fn wanted(&self) -> Vec<Wanted> {
        let State { documents, assets, .. } = self.declared.clone();
        let document =
            |path| Wanted { max_bytes: Some(State::MAX_DOCUMENT_BYTES), ..Wanted::file(path) };
        let folder = |path| Wanted {
            optional: Some(true),
            folder: Some(true),
            max_files: Some(State::MAX_ASSETS as u64),
            ..Wanted::file(path)
        };
        documents.into_iter().map(document).chain(assets.map(folder)).collect()
    }

    /// Refuses a package that would drop a saved file. Only a migration may drop files.
    pub fn check_loses_nothing(&self, store: &Store, saved: &Saved) -> Result<(), Error> {
        let has_place =
            |path| self.declared.is_asset(path) || self.declared.documents.contains(path);
        let files: Vec<_> = store.content.state(saved.state)?.files().collect();
        let Some(lost) = files.iter().find(|file| !has_place(&file.path)) else { return Ok(()) };
        let reason = format!(
            "saving would drop {:?}; give the package a new schema version and a migration",
            lost.path
        );
        Err(Error::StateMismatch { reason })
    }

    /// Earlier assets carry over unless the job replaces or removes them, so a job need not copy
    /// its assets into its scratch space.
    pub fn save(
        &self,
        store: &Store,
        captured: Captured,
        removed: &[RelativePath],
        origin: Origin,
    ) -> Result<JobOutputs, JobError> {
        let invalid =
            |reason| Cause::StateInvalid.failure(format!("the state cannot be saved: {reason}"));
        // The newest state may be a recovery point. An adapter may treat a recovery point like any
        // save, and delete its own copies of the assets that were captured.
        let before = store.read(|records| {
            records.recovery_points().newest_state(&self.project, &self.placement)
        })?;
        let before = before.map(|state| store.content.state(state)).transpose()?;
        let carried =
            before.iter().flat_map(Inventory::files).filter(|it| self.declared.is_asset(&it.path));
        let mut files: BTreeMap<_, _> = carried.map(|file| (file.path.clone(), file)).collect();
        if let Some(path) = removed.iter().find(|path| files.remove(path).is_none()) {
            return Err(invalid(format!("removeAssets names {path:?}, which is not saved")).into());
        }
        let (new, mut blobs): (Vec<_>, Vec<_>) = captured.into_iter().unzip();
        files.extend(new.into_iter().map(|file| (file.path.clone(), file)));
        let inventory = self.inventory_of(files.into_values().collect()).map_err(invalid)?;
        let (state, inventory) = self.new_state(store, &inventory, origin)?;
        blobs.push(inventory);
        Ok(JobOutputs { state: Some(state), blobs, ..JobOutputs::default() })
    }

    /// Lists `files` as one state, or says which limit they break.
    pub fn inventory_of(&self, files: Vec<OutputFile>) -> Result<Inventory, String> {
        self.declared.check_size(&files)?;
        Inventory::of(files).map_err(|error| error.to_string())
    }

    /// Returns the state's record, and the blob that holds the inventory.
    pub fn new_state(
        &self,
        store: &Store,
        inventory: &Inventory,
        origin: Origin,
    ) -> io::Result<(NewState, NewBlob)> {
        let (files, mut text) = (Vec::from_iter(inventory.files()), Vec::new());
        let state = inventory.write(&mut text)?;
        let saved = Saved {
            state,
            files: files.len() as u64,
            bytes: files.iter().map(|file| file.length).sum(),
            application: self.application.clone(),
            schema_version: self.declared.schema_version,
            package: self.package,
            runtime: self.runtime,
            layer: self.layer,
        };
        let blob = store.content.draft(state, &text[..])?.confirm()?;
        Ok((NewState { saved, origin }, blob))
    }
}
