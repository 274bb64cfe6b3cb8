//! The record of what a job's sandbox was given, which lets the admin open a shell with the same
//! files.

use serde::{Deserialize, Serialize};
use stillmade_policy::{Ceilings, layout::TreeMount};
use stillmade_protocol::{ExecutionId, worker::Error};
use stillmade_receipt::Bindings;
use stillmade_store::Store;

use crate::{
    plan::RunPlan,
    tree::{FileSource, MountTree},
};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub ceilings: Ceilings,
    pub trees: Vec<(TreeMount, MountTree)>,
}

impl Setup {
    /// The restored state is left out, because it can list many files and the job's bindings name it.
    pub fn of(run: &RunPlan) -> Self {
        let trees = run.trees.iter().filter(|(mount, _)| *mount != TreeMount::Restore);
        Self { ceilings: Ceilings::of(&run.profile.limits), trees: trees.cloned().collect() }
    }

    pub fn load(store: &Store, execution: ExecutionId) -> Result<(Bindings, Self), Error> {
        let job = store.read(|records| records.jobs().bindings(execution))?;
        let job = job.ok_or_else(|| Error::not_found("job", execution))?;
        let gone = || Error::invalid("execution", "its files are no longer kept");
        let mut setup: Self =
            store.read(|records| records.jobs().setup(execution))?.ok_or_else(gone)?;
        if let Some(state) = job.state_before {
            let restored = MountTree::of_state(store, state).map_err(|_| gone())?;
            setup.trees.push((TreeMount::Restore, restored));
        }
        let exists = |source: &FileSource| match source {
            FileSource::Inline(_) => true,
            FileSource::Blob(blob) => store.content.open(blob.clone()).is_ok(),
            FileSource::Installed(path) => path.exists(),
        };
        let is_kept = |(_, tree): &(_, MountTree)| {
            tree.stored_trees().all(|digest| store.content.tree(digest).is_ok())
                && tree.loose_files().all(|(_, source)| exists(source))
        };
        if setup.trees.iter().all(is_kept) { Ok((job, setup)) } else { Err(gone()) }
    }
}
