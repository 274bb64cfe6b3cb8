//! Creates and deletes a test project, and runs compute operations in it.

use std::{collections::BTreeMap, sync::Arc};

use stillmade_engine::transactions::projects;
use stillmade_jobs::{
    layers::chosen,
    packages::{Package, profile_of},
    runtime,
};
use stillmade_package::{Kind, Manifest};
use stillmade_policy::{Ceilings, Limits, Profile};
use stillmade_protocol::{
    AssetId, CandidateId, Digest, GrantId, Label, Name, RevisionId,
    worker::{Error, Identities, Object, OperationRequest, PAGE, PutProject, Submit, Usage},
};
use stillmade_receipt::Layer;

use super::error::TestError;
use crate::client::{self, FinishedJob, JobClient, JobGuard, actor};

const PROJECT_PREFIX: &str = "stillmade-review/";

pub struct TestProject {
    pub client: JobClient,
    pub id: Label,
    pub package: Digest,
    pub manifest: Arc<Manifest>,
    pub runtime: Digest,
    /// The layer that the package had on that runtime when the test began.
    layer: Option<Arc<Layer>>,
    /// The receipts of the jobs that have ended since a review last took this list.
    pub receipts: Vec<Digest>,
    /// The limits and the measured usage of each recorded job.
    pub measures: Vec<(Limits, Usage)>,
    /// The asset that each input file has become, by the digest of the file's description.
    pub(super) imported: BTreeMap<Digest, AssetId>,
    is_deleted: bool,
}

/// A job or a session to run in a test project. The optional fields make it differ from an ordinary one.
#[derive(Default)]
pub struct TestJob {
    pub placement: String,
    pub inputs: Object,
    /// The job cannot read these paths.
    pub hidden: Option<Vec<String>>,
    pub ceilings: Option<Ceilings>,
    /// The job starts from this revision instead of the placement's current one.
    pub revision: Option<RevisionId>,
    /// The job uses this grant instead of a new one.
    pub grant: Option<GrantId>,
    pub timeout_seconds: Option<u64>,
}

pub(super) fn label(text: &str) -> Label {
    text.parse().expect("the worker wrote this label")
}

/// Deletes the test projects that an earlier broker left behind.
pub async fn delete_leftovers(client: &JobClient) -> Result<(), Error> {
    loop {
        let page = client.store.query(|it| projects::list(it, Some(&label(PROJECT_PREFIX))));
        let mut leftovers = page.await?;
        leftovers.retain(|it| it.project.as_str().starts_with(PROJECT_PREFIX));
        leftovers.retain(|it| it.owner == actor());
        for leftover in &leftovers {
            delete(client.clone(), leftover.project.clone()).await?;
        }
        if leftovers.len() < PAGE {
            return Ok(());
        }
    }
}

async fn delete(client: JobClient, id: Label) -> Result<(), Error> {
    client.engine.change(Some(id.clone()), move |store| projects::delete(store, &id)).await
}

async fn current_layer(
    client: &JobClient,
    package: Digest,
    runtime: Digest,
) -> Result<Option<Arc<Layer>>, Error> {
    let config = client.config.clone();
    let found = client.store.with(move |store| {
        let package = store.read(|records| Package::load(records, package))?;
        chosen::for_state(store, &config.packages, &package, runtime, None)
    });
    found.await
}

impl TestJob {
    pub fn new(placement: &str, inputs: &Object) -> Self {
        Self { placement: placement.into(), inputs: inputs.clone(), ..Self::default() }
    }

    pub fn hiding(self, paths: &[String]) -> Self {
        Self { hidden: Some(paths.into()), ..self }
    }

    pub fn with_task_limit(self, tasks: u64) -> Self {
        Self { ceilings: Some(Ceilings { tasks: Some(tasks), ..Ceilings::default() }), ..self }
    }
}

impl TestProject {
    /// Pins the package's current runtime, so that a job is refused if the runtime changes during the
    /// test.
    pub async fn new(client: &JobClient, package: Digest) -> Result<Self, Error> {
        let loaded = client.store.query(move |records| Package::load(records, package)).await?;
        let (wanted, manifest) = (loaded.manifest.runtime.clone(), Arc::new(loaded.manifest));
        let runtime = client.store.with(move |store| runtime::usable(store, &wanted)).await?;
        let layer = current_layer(client, package, runtime).await?;
        let id = label(&format!("{PROJECT_PREFIX}{}", CandidateId::random()));
        let (project, client) = (id.clone(), client.clone());
        let request =
            PutProject { project, owner: actor(), storage_quota_bytes: None, slots: None };
        client::uninterrupted(async move {
            client.engine.put_project(request).await?;
            let (receipts, measures, imported, is_deleted) = Default::default();
            Ok(Self {
                client,
                id,
                package,
                manifest,
                runtime,
                layer,
                receipts,
                measures,
                imported,
                is_deleted,
            })
        })
        .await
    }

    /// Returns the layer that every job so far has run on. If the package has moved to another layer
    /// meanwhile, the jobs prove nothing about either.
    pub async fn tested_layer(&self) -> Result<Option<Arc<Layer>>, Error> {
        let layer = current_layer(&self.client, self.package, self.runtime).await?;
        if layer.as_ref().map(|it| it.id) != self.layer.as_ref().map(|it| it.id) {
            let reason = "the package's Debian packages were updated during its review".into();
            return Err(Error::Busy { reason });
        }
        Ok(layer)
    }

    pub async fn delete(mut self) -> Result<(), Error> {
        self.is_deleted = true;
        client::uninterrupted(delete(self.client.clone(), self.id.clone())).await
    }

    pub fn profile(&self, kind: Kind) -> Profile {
        profile_of(&self.manifest, kind)
    }

    pub async fn revision(&self, placement: &str) -> Result<Option<RevisionId>, Error> {
        let (project, placement) = (self.id.clone(), label(placement));
        let current =
            self.client.store.query(move |it| it.revisions().current(&project, &placement));
        Ok(current.await?.map(|it| it.revision))
    }

    pub async fn start(&self, operation: &Name, job: TestJob) -> Result<JobGuard, Error> {
        let TestJob { placement, inputs, hidden, ceilings, revision, grant, timeout_seconds } = job;
        let (operation, inputs) = (Some(operation.clone()), Some(inputs));
        let request = Submit {
            project: Some(self.id.clone()),
            placement: Some(label(&placement)),
            revision: revision.or(self.revision(&placement).await?),
            identities: Some(self.identities()),
            run: Some(OperationRequest { operation, inputs, ..OperationRequest::of(self.package) }),
            grant,
            ceilings,
            timeout_seconds,
            ..Submit::default()
        };
        self.client.submit(request, hidden).await
    }

    pub async fn run(&mut self, operation: &Name, job: TestJob) -> Result<FinishedJob, TestError> {
        let ended = self.start(operation, job).await?.finish().await?;
        self.expect_success(&format!("the operation {operation}"), ended)
    }

    pub fn record_job(&mut self, ended: &FinishedJob) {
        self.receipts.push(ended.receipt);
        // The kernel's counters can pass a limit in the moment in which it ends a job.
        let usage = ended.conclusion.usage.filter(|_| ended.conclusion.failure.is_none());
        self.measures.extend(ended.limits.zip(usage));
    }

    pub fn expect_success(
        &mut self,
        what: &str,
        ended: FinishedJob,
    ) -> Result<FinishedJob, TestError> {
        self.record_job(&ended);
        match &ended.conclusion.failure {
            Some(failure) => Err(TestError::of_job(what, failure, &ended)),
            None => Ok(ended),
        }
    }

    pub(super) fn identities(&self) -> Identities {
        Identities { runtime: Some(self.runtime), ..Identities::default() }
    }
}

impl Drop for TestProject {
    fn drop(&mut self) {
        if !self.is_deleted {
            tokio::spawn(delete(self.client.clone(), self.id.clone()));
        }
    }
}
