//! Saved state: which package may open it, how a job gets it, and what a job makes of it.

use std::{collections::BTreeMap, io};

use stillmade_domain::JobError;
use stillmade_engine::{Captured, JobOutputs, NewState};
use stillmade_package::{Manifest, Operation, State};
use stillmade_protocol::{
    Digest, Label, Name, RelativePath,
    supervisor::Wanted,
    tree::Inventory,
    worker::{Error, Failure, Origin, OutputFile, Saved},
};
use stillmade_store::{NewBlob, Records, Store};

use crate::{packages::Package, runtimes};

/// How a package stands to a placement's state, if it can have anything to do with it.
pub(crate) enum Fit<'a> {
    /// It opens the state, on this runtime.
    Opens(Digest),
    Migrates {
        operation: &'a Name,
        reason: String,
    },
}

pub(crate) fn fit<'a>(
    records: &Records,
    package: &'a Package,
    saved: Option<&Saved>,
) -> Result<Fit<'a>, Error> {
    let Manifest { name, state, runtime: wanted_runtime, .. } = &package.manifest;
    let Some(saved) = saved else {
        return runtimes::resolve(records, Some(wanted_runtime)).map(Fit::Opens);
    };
    let Some(State { schema_version, .. }) = state.as_ref().filter(|_| *name == saved.application)
    else {
        let reason = format!(
            "the placement's state belongs to {}, and the package does not keep it",
            saved.application
        );
        return Err(Error::StateMismatch { reason });
    };
    // A name such as "base" can come to mean another image. State stays with the one that saved it.
    let runtime = match Package::load(records, saved.package)?.manifest.runtime == *wanted_runtime {
        true => saved.runtime,
        false => runtimes::resolve(records, Some(wanted_runtime))?,
    };
    let reason = if saved.schema_version != *schema_version {
        format!(
            "the state has schema version {}, and the package reads {schema_version}",
            saved.schema_version
        )
    } else if runtime != saved.runtime {
        format!("the state is bound to runtime {}, and the package uses {runtime}", saved.runtime)
    } else if runtimes::resolve(records, Some(&runtime.to_string())).is_err() {
        format!("the state is bound to runtime {runtime}, which this worker lacks")
    } else {
        return Ok(Fit::Opens(runtime));
    };
    match package.manifest.migration(saved.schema_version) {
        Some(operation) => Ok(Fit::Migrates { operation, reason }),
        None => {
            Err(Error::StateMismatch { reason: reason + "; the package has no migration for it" })
        }
    }
}

/// The runtime on which an operation may open the state. A migration binds it anew.
pub(crate) fn runtime_for(
    records: &Records,
    package: &Package,
    Operation { migrates_from, .. }: &Operation,
    saved: Option<&Saved>,
) -> Result<Digest, Error> {
    let reason = match (fit(records, package, saved)?, saved) {
        (Fit::Opens(runtime), _) if migrates_from.is_empty() => return Ok(runtime),
        (_, Some(saved)) if migrates_from.contains(&saved.schema_version) => {
            return runtimes::resolve(records, Some(&package.manifest.runtime));
        }
        (Fit::Migrates { operation, reason }, _) => format!("{reason}; run {operation} first"),
        (Fit::Opens(_), _) => "the placement has no state that this operation migrates".into(),
    };
    Err(Error::StateMismatch { reason })
}

/// Makes revisions of one package's state.
#[derive(Clone)]
pub(crate) struct Keeper {
    pub declared: State,
    pub application: Name,
    pub package: Digest,
    pub runtime: Digest,
    /// The project and placement.
    pub place: (Label, Label),
}

impl Keeper {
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

    /// Only a migration may leave out what the package has no place for.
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

    /// Assets carry over unless they are replaced or removed, so none has to fit in scratch twice.
    pub fn save(
        &self,
        store: &Store,
        captured: Captured,
        removed: &[RelativePath],
        origin: Origin,
    ) -> Result<JobOutputs, JobError> {
        let invalid =
            |reason| Failure::new("state-invalid", format!("the state cannot be saved: {reason}"));
        // A recovery point counts too, because an adapter may treat it as any save, and delete
        // the assets that it took.
        let before = store.read(|records| records.newest_state(&self.place.0, &self.place.1))?;
        let before = before.map(|state| store.content.state(state)).transpose()?;
        let carried =
            before.iter().flat_map(Inventory::files).filter(|it| self.declared.is_asset(&it.path));
        let mut files: BTreeMap<_, _> = carried.map(|file| (file.path.clone(), file)).collect();
        if let Some(path) = removed.iter().find(|path| files.remove(path).is_none()) {
            return Err(invalid(format!("removeAssets names {path:?}, which is not saved")).into());
        }
        let (new, mut blobs): (Vec<_>, Vec<_>) = captured.into_iter().unzip();
        files.extend(new.into_iter().map(|file| (file.path.clone(), file)));
        let (state, inventory) =
            self.describe(store, files.into_values().collect(), origin)?.map_err(invalid)?;
        blobs.push(inventory);
        Ok(JobOutputs { state: Some(state), blobs, ..JobOutputs::default() })
    }

    /// Also returns the blob of its inventory. The inner error is why the files are not a state.
    pub fn describe(
        &self,
        store: &Store,
        files: Vec<OutputFile>,
        origin: Origin,
    ) -> io::Result<Result<(NewState, NewBlob), String>> {
        let inventory = || Inventory::of(files.clone()).map_err(|error| error.to_string());
        let mut text = Vec::new();
        let state = match self.declared.check_size(&files).and_then(|()| inventory()) {
            Ok(inventory) => inventory.write(&mut text)?,
            Err(reason) => return Ok(Err(reason)),
        };
        let saved = Saved {
            state,
            files: files.len() as u64,
            bytes: files.iter().map(|file| file.length).sum(),
            application: self.application.clone(),
            schema_version: self.declared.schema_version,
            package: self.package,
            runtime: self.runtime,
        };
        let blob = store.content.draft(state, &text[..])?.confirm()?;
        Ok(Ok((NewState { saved, origin, files }, blob)))
    }
}
