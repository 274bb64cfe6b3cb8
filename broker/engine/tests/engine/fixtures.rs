//! A store with one project and one package, and the plans and states that the tests put into it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use stillmade_engine::{
    Captured, JobOutputs, JobPlan, NewState, Provenance, RunPlan, RunResult, Signer, Step,
    Submission,
    transactions::{grants, projects, revisions},
};
use stillmade_policy::{COMPUTE, Profile};
use stillmade_protocol::{
    Digest, GrantId, Label,
    supervisor::Wanted,
    tree::{Builder, Inventory},
    worker::{CreateGrant, Origin, OutputFile, PutProject, Revision, Saved},
};
use stillmade_receipt::{Claim, SigningKey};
use stillmade_store::{Draft, NewTree, Store};
use tempfile::TempDir;

pub fn label(name: impl ToString) -> Label {
    name.to_string().parse().unwrap()
}

pub fn project() -> Label {
    label("project")
}

pub fn package() -> Digest {
    Builder::default().finish().write(std::io::sink()).unwrap()
}

pub fn put_project(store: &Store, project: Label, storage_quota_bytes: Option<u64>) {
    let request = PutProject { project, owner: label("owner"), storage_quota_bytes, slots: None };
    projects::put(store, request).unwrap();
}

pub fn new_signer(store: &Store) -> Signer {
    Signer::new(store, SigningKey::from_pkcs8(&SigningKey::generate()).unwrap()).unwrap()
}

pub fn new_store() -> (TempDir, Arc<Store>) {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (inventory, contents) = (Builder::default().finish(), store.content.tree_file().unwrap());
    store.content.seal(NewTree { inventory, contents }).unwrap();
    new_signer(&store);
    put_project(&store, project(), None);
    (folder, store)
}

/// Stores files as a capture would. Each is given as its path and its text.
pub fn capture(store: &Store, files: &[(String, String)]) -> Captured {
    let draft = |(path, text): &(String, String)| {
        let (path, sha256, length) = (path.parse().unwrap(), Digest::of(text), text.len() as u64);
        let file = OutputFile { path, sha256, length, executable: false };
        (file, store.content.draft(sha256, text.as_bytes()).unwrap())
    };
    let (files, drafts): (Vec<_>, Vec<_>) = files.iter().map(draft).unzip();
    files.into_iter().zip(Draft::confirm_all(drafts).unwrap()).collect()
}

pub fn as_state(store: &Store, captured: Captured) -> JobOutputs {
    let (files, mut blobs): (Vec<_>, Vec<_>) = captured.into_iter().unzip();
    let mut inventory = Vec::new();
    let saved = Saved {
        state: Inventory::of(files.clone()).unwrap().write(&mut inventory).unwrap(),
        files: files.len() as u64,
        bytes: files.iter().map(|file| file.length).sum(),
        application: "fixture".parse().unwrap(),
        layer: None,
        schema_version: 1,
        package: package(),
        runtime: Digest::of("runtime"),
    };
    blobs.push(store.content.draft(saved.state, &inventory).unwrap().confirm().unwrap());
    JobOutputs {
        state: Some(NewState { saved, origin: Origin::Execution }),
        blobs,
        ..JobOutputs::default()
    }
}

/// Plans a run of one command, which returns the file `doc` as its output or as its state.
pub fn run_plan(profile: Profile, command: &str, saves_state: bool) -> RunPlan {
    let steps = vec![Step::new("run", command.split(' ').map(String::from).collect())];
    let check = move |store: &Store, RunResult { failure, captured, .. }| {
        failure.map_or(Ok(()), Err)?;
        Ok(if saves_state { as_state(store, captured) } else { JobOutputs::of_files(captured) }
            .into())
    };
    let plan = RunPlan::new(profile, Digest::of("runtime"), steps, Box::new(check));
    RunPlan { outputs: vec![document()], ..plan }
}

pub fn document() -> Wanted {
    Wanted::file("doc".parse().unwrap())
}

pub fn job_plan(run: RunPlan, inputs: u8, restored: Option<Revision>) -> JobPlan {
    let provenance = Provenance {
        package: Some(package()),
        operation: "edit".parse().ok(),
        ..Provenance::new(Claim::Run, Digest::of([inputs]), Digest::of("contract"))
    };
    JobPlan { restored, ..JobPlan::new(run, provenance, vec![package()]) }
}

pub fn compute_plan(command: &str, saves_state: bool) -> JobPlan {
    job_plan(run_plan(COMPUTE, command, saves_state), 0, None)
}

pub fn grant(store: &Store, plan: &JobPlan) -> GrantId {
    let request = CreateGrant {
        project: project(),
        actor: label("actor"),
        terms: plan.terms(),
        expires_at: Timestamp::now() + SignedDuration::from_hours(1),
        development: None,
    };
    grants::create(store, request).unwrap().grant
}

pub fn submission(request_id: &str) -> Submission {
    Submission::new(request_id.parse().ok(), "{}".into()).unwrap()
}

pub fn in_placement(
    submission: Submission,
    placement: impl ToString,
    grant: GrantId,
) -> Submission {
    Submission {
        project: Some(project()),
        placement: Some(label(placement)),
        actor: Some(label("actor")),
        grant: Some(grant),
        ..submission
    }
}

/// Lists a placement's revisions, oldest first.
pub fn history(store: &Store, placement: impl ToString) -> Vec<Revision> {
    let page = store.read(|records| revisions::list(records, &project(), &label(placement), None));
    page.unwrap().into_iter().rev().collect()
}

/// Reads the first file of a revision from the disk.
pub fn text_of(store: &Store, revision: &Revision) -> String {
    let file = store.content.state(revision.saved.state).unwrap().entries()[0].sha256;
    String::from_utf8(store.content.read(file).unwrap()).unwrap()
}
