//! Creates and deletes a test project, and runs compute operations in it.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use stillmade_engine::transactions::projects;
use stillmade_jobs::{packages::Package, runtime};
use stillmade_package::Manifest;
use stillmade_policy::{Ceilings, Limits};
use stillmade_protocol::{
    CandidateId, Digest, GrantId, Label, Name, RelativePath, RevisionId,
    worker::{Case, Error, Identities, Object, PAGE, PutProject, Revision, Run, Submit, Usage},
};

use super::error::TestError;
use crate::client::{self, Client, EndedJob, JobHandle, actor};

const PROJECT_PREFIX: &str = "stillmade-review/";

pub struct TestProject {
    pub client: Client,
    pub id: Label,
    pub package: Digest,
    pub manifest: Arc<Manifest>,
    pub runtime: Digest,
    /// The receipts of the jobs that have ended since a review last took this list.
    pub receipts: Vec<Digest>,
    /// The limits and the measured usage of each recorded job.
    pub measures: Vec<(Limits, Usage)>,
    is_deleted: bool,
}

/// The ways in which a test can make one job differ from an ordinary job.
#[derive(Clone, Default)]
pub struct JobOptions {
    pub hidden: Option<Vec<String>>,
    pub ceilings: Option<Ceilings>,
    /// The job starts from this revision instead of the placement's current one.
    pub revision: Option<RevisionId>,
    /// The job uses this grant instead of a new one.
    pub grant: Option<GrantId>,
}

pub(super) fn label(text: &str) -> Label {
    text.parse().expect("the worker wrote this label")
}

/// Deletes the test projects that an earlier broker left behind.
pub async fn delete_leftovers(client: &Client) -> Result<(), Error> {
    loop {
        let page = client.read(|records| projects::list(records, Some(&label(PROJECT_PREFIX))));
        let mut leftovers = page.await?;
        leftovers
            .retain(|it| it.project.as_str().starts_with(PROJECT_PREFIX) && it.owner == actor());
        for leftover in &leftovers {
            delete(client.clone(), leftover.project.clone()).await?;
        }
        if leftovers.len() < PAGE {
            return Ok(());
        }
    }
}

async fn delete(client: Client, project: Label) -> Result<(), Error> {
    client
        .engine
        .change(Some(project.clone()), move |store| projects::delete(store, &project))
        .await
}

impl JobOptions {
    pub fn hiding(paths: &[String]) -> Self {
        Self { hidden: Some(paths.into()), ..Self::default() }
    }

    pub fn with_task_limit(tasks: u64) -> Self {
        let ceilings = Ceilings { tasks: Some(tasks), ..Ceilings::default() };
        Self { ceilings: Some(ceilings), ..Self::default() }
    }
}

impl TestProject {
    /// Pins the package's current runtime, so that a job is refused if the runtime changes during the
    /// test.
    pub async fn new(client: &Client, package: Digest) -> Result<Self, Error> {
        let client = client.clone();
        client::uninterrupted(async move {
            let manifest = Arc::new(
                client.read(move |records| Package::load(records, package)).await?.manifest,
            );
            let wanted = manifest.runtime.clone();
            let runtime = client.store(move |store| runtime::usable(store, &wanted)).await?;
            let project = label(&format!("{PROJECT_PREFIX}{}", CandidateId::random()));
            let (owner, storage_quota_bytes, slots) = (actor(), None, None);
            let request =
                PutProject { project: project.clone(), owner, storage_quota_bytes, slots };
            client.engine.put_project(request).await?;
            let (receipts, measures, is_deleted) = Default::default();
            Ok(Self {
                client,
                id: project,
                package,
                manifest,
                runtime,
                receipts,
                measures,
                is_deleted,
            })
        })
        .await
    }

    pub async fn delete(mut self) -> Result<(), Error> {
        self.is_deleted = true;
        client::uninterrupted(delete(self.client.clone(), self.id.clone())).await
    }

    /// Returns a case's inputs, after importing each of its files as an asset.
    pub async fn inputs(&mut self, case: &Case) -> Result<Object, Error> {
        let mut inputs = case.inputs.clone().unwrap_or_default();
        for (port, media) in case.input_files.iter().flatten() {
            let (project, media) = (Some(self.id.clone()), Some((*media).into()));
            let request = Submit { project, media, ..Submit::default() };
            let end = self.client.submit(request, None).await?.finish().await?.conclusion;
            let reason = end.failure.map(|it| it.message).unwrap_or_default();
            let invalid = || Error::invalid(format!("inputFiles.{port}"), reason);
            let asset = end.assets.first().ok_or_else(invalid)?;
            inputs.insert(port.to_string(), asset.value());
        }
        Ok(inputs)
    }

    pub async fn revision(&self, placement: &str) -> Result<Option<RevisionId>, Error> {
        let (project, placement) = (self.id.clone(), label(placement));
        let current = self
            .client
            .read(move |records| Ok(records.revisions().current(&project, &placement)?));
        Ok(current.await?.map(|it| it.revision))
    }

    /// Returns the digest of each file in a revision's saved state.
    pub async fn saved(
        &self,
        revision: &Revision,
    ) -> Result<BTreeMap<RelativePath, Digest>, Error> {
        let state = revision.saved.state;
        self.client
            .store(move |store| {
                Ok(store.content.state(state)?.files().map(|it| (it.path, it.sha256)).collect())
            })
            .await
    }

    pub async fn start(
        &self,
        placement: &str,
        operation: &Name,
        inputs: &Object,
        options: JobOptions,
    ) -> Result<JobHandle, Error> {
        let JobOptions { hidden, ceilings, revision, grant } = options;
        let (operation, inputs) = (Some(operation.clone()), Some(inputs.clone()));
        let run = Run { package: self.package, operation, inputs, connections: None };
        let request = Submit {
            project: Some(self.id.clone()),
            placement: Some(label(placement)),
            revision: revision.or(self.revision(placement).await?),
            identities: Some(self.identities()),
            run: Some(run),
            grant,
            ceilings,
            ..Submit::default()
        };
        self.client.submit(request, hidden).await
    }

    pub async fn run(
        &mut self,
        placement: &str,
        operation: &Name,
        inputs: &Object,
        options: JobOptions,
    ) -> Result<EndedJob, TestError> {
        let ended = self.start(placement, operation, inputs, options).await?.finish().await?;
        self.expect_success(format!("the operation {operation}"), ended)
    }

    pub fn record_job(&mut self, ended: &EndedJob) {
        self.receipts.push(ended.receipt);
        self.measures.extend(ended.limits.zip(ended.conclusion.usage));
    }

    pub fn expect_success(
        &mut self,
        what: impl Display,
        ended: EndedJob,
    ) -> Result<EndedJob, TestError> {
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
