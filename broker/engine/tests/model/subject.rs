//! The real ledger on a real disk, in the model's terms. Its package and plans are fixtures.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use stillmade_domain::JobError;
use stillmade_engine::{
    JobOutputs, JobPlan, NewState, Provenance, RunPlan,
    ledger::{Ending, Enrolled, Enrolment, Ledger, Submission},
};
use stillmade_policy::COMPUTE;
use stillmade_protocol::{
    Digest, GrantId, Label, RevisionId, RunId,
    tree::{Builder, Inventory},
    worker::{
        CreateGrant, Error, Identities, Object, Origin, Outcome, OutputFile, PutProject, Restore,
        Revision, Saved,
    },
};
use stillmade_receipt::{Bindings, Claim, SigningKey};
use stillmade_store::{Applied, NewTree, Store, Unfinished};
use tempfile::TempDir;

use crate::model::{PLACEMENTS, Request};

pub struct Subject {
    folder: TempDir,
    key: Vec<u8>,
    ledger: Ledger,
    package: Digest,
    grants: Vec<GrantId>,
    jobs: Vec<Bindings>,
    backup: Option<Vec<u8>>,
}

fn label(name: impl ToString) -> Label {
    name.to_string().parse().unwrap()
}

fn project() -> Label {
    label("project")
}

fn open(folder: &TempDir, key: &[u8]) -> Ledger {
    let (store, key) = (Store::open(folder.path()).unwrap(), SigningKey::from_pkcs8(key).unwrap());
    Ledger::new(store, key).unwrap()
}

fn answer<T>(result: Result<T, impl Into<JobError>>) -> String {
    result.map_or_else(|error| error.into().failure.cause, |_| "ok".into())
}

impl Subject {
    pub fn new() -> Self {
        let (folder, key) = (TempDir::new().unwrap(), SigningKey::generate());
        let ledger = open(&folder, &key);
        let contents = ledger.store.content.tree_file().unwrap();
        let package = ledger
            .store
            .content
            .seal(NewTree { inventory: Builder::default().finish(), contents })
            .unwrap();
        let request = PutProject {
            project: project(),
            owner: label("owner"),
            storage_quota_bytes: None,
            slots: None,
        };
        ledger.put_project(request).unwrap();
        (0..PLACEMENTS)
            .for_each(|index| drop(ledger.open(&project(), &label(index), package).unwrap()));
        Self { folder, key, ledger, package, grants: Vec::new(), jobs: Vec::new(), backup: None }
    }

    pub fn grant(&mut self, input: u8) {
        let (terms, expires_at) =
            (self.plan(input, None).terms(), Timestamp::now() + SignedDuration::from_hours(1));
        let request = CreateGrant {
            project: project(),
            actor: label("actor"),
            terms,
            expires_at,
            development: None,
        };
        self.grants.push(self.ledger.create_grant(request).unwrap().grant);
    }

    pub fn revoke(&self, grant: usize) {
        self.ledger.revoke_grant(self.grants[grant]).unwrap();
    }

    pub fn submit(&mut self, request: Request) -> String {
        let restored =
            self.revisions(request.placement).into_iter().take(request.revision).next_back();
        let parameters = format!("{request:?}");
        let submission = Submission {
            request_id: request.id.to_string().parse().ok(),
            digest: Digest::of(&parameters),
            parameters,
            project: Some(project()),
            placement: Some(label(request.placement)),
            revision: restored.as_ref().map(|it| it.revision),
            actor: Some(label("actor")),
            grant: Some(self.grants[request.grant]),
            timeout_seconds: None,
            uses_applied: false,
            is_internal: false,
            is_development: false,
            session: None,
        };
        // The plan has the revision that the request names, as if the state had moved since.
        let is_current = request.revision == self.revisions(request.placement).len();
        let enrolment =
            Enrolment::new(submission, Identities::default(), &self.plan(request.input, restored))
                .unwrap();
        let bindings = enrolment.bindings.clone();
        match self.ledger.enrol(enrolment) {
            Ok(Enrolled::New { .. }) => self.jobs.push(bindings),
            Ok(Enrolled::Repeat(_)) => return "repeat".into(),
            Err(Error::RequestConflict { .. }) => return "conflict".into(),
            Err(Error::ResultSuperseded { .. }) => return "superseded".into(),
            // Which of two faults is named does not matter.
            Err(_) if !is_current => return "stale-revision".into(),
            Err(error) => return answer(Err::<(), _>(error)),
        }
        "ok".into()
    }

    pub fn dispatch(&self, job: usize) -> String {
        match self.ledger.dispatch(
            self.jobs[job].execution,
            None,
            RunId::random(),
            self.jobs[job].runtime,
        ) {
            Err(Error::Fault { reason }) if reason.contains("dispatched before") => "twice".into(),
            other => answer(other),
        }
    }

    pub fn checkpoint(&self, job: usize, content: &str) -> String {
        answer(self.ledger.checkpoint(&self.jobs[job], None, self.products(content), || Ok(())))
    }

    pub fn accept(&self, job: usize, is_wanted: bool, content: &str) -> String {
        let Bindings { operation, inputs, .. } = self.jobs[job].clone();
        let applied =
            operation.map(|operation| Applied { operation, digest: inputs, inputs: Object::new() });
        let mut ending = Ending::from(Ok(JobOutputs { applied, ..self.products(content) }));
        let is_wanted = || if is_wanted { Ok(()) } else { Err(JobError::cancelled()) };
        self.ledger.end(&self.jobs[job], &mut ending, is_wanted).unwrap();
        answer(ending.result)
    }

    pub fn import(&self, placement: usize, revision: usize, content: &str) -> String {
        let (JobOutputs { state, blobs, .. }, expected) =
            (self.products(content), self.id(placement, revision));
        answer(self.ledger.import(&project(), &label(placement), expected, state.unwrap(), blobs))
    }

    pub fn restore(&self, placement: usize, revision: usize, to: usize) -> String {
        let [revision, to] = [revision, to].map(|number| self.id(placement, number).unwrap());
        answer(self.ledger.restore(&Restore {
            project: project(),
            placement: label(placement),
            revision,
            to,
        }))
    }

    pub fn dispose(&self, placement: usize) {
        self.ledger.dispose(&project(), &label(placement)).unwrap();
    }

    pub fn crash(&mut self, is_end_proven: bool) {
        self.ledger = open(&self.folder, &self.key);
        for Unfinished { bindings, run } in self.ledger.store.read(|it| it.unfinished()).unwrap() {
            let setback = match run.is_none() || is_end_proven {
                true => JobError::broker_restarted(),
                false => JobError::end_not_observed("the fixture says so"),
            };
            self.ledger.end(&bindings, &mut Err(setback).into(), || Ok(())).unwrap();
        }
    }

    pub fn resolve_all(&self) {
        for job in self.ledger.store.read(|records| records.unknowns()).unwrap() {
            self.ledger.resolve(&job, "the fixture says so").unwrap();
        }
    }

    pub fn collect(&self) {
        self.ledger.store.collect(Duration::from_hours(1), Duration::ZERO).unwrap();
    }

    /// Merges the backup from the last time that this was called, and makes the next.
    pub fn restore_previous_backup(&mut self) {
        let mut next = Vec::new();
        self.ledger.store.backup(&mut next).unwrap();
        if let Some(previous) = self.backup.replace(next) {
            self.ledger.merge(self.ledger.store.unpack(&previous[..]).unwrap(), true).unwrap();
        }
    }

    /// The content of each revision, read from the disk.
    pub fn history(&self, placement: usize) -> Vec<String> {
        let (content, revisions) = (&self.ledger.store.content, self.revisions(placement));
        assert_eq!(
            self.ledger.placement(&project(), &label(placement)).unwrap().revision.as_ref(),
            revisions.last()
        );
        assert!(revisions.windows(2).all(|pair| pair[1].parent == Some(pair[0].revision)));
        let read = |it: &Revision| content.read(content.state(it.saved.state)?.entries()[0].sha256);
        revisions.iter().map(|it| String::from_utf8(read(it).unwrap()).unwrap()).collect()
    }

    pub fn was_accepted(&self, job: usize) -> bool {
        let result = self.ledger.job(self.jobs[job].execution).ok().and_then(|job| job.result);
        result.is_some_and(|it| it.conclusion.outcome == Outcome::Succeeded)
    }

    pub fn problems(&self) -> Vec<String> {
        self.ledger.check_store().unwrap().problems
    }

    /// Oldest first.
    fn revisions(&self, placement: usize) -> Vec<Revision> {
        self.ledger
            .revisions(&project(), &label(placement), None)
            .unwrap()
            .into_iter()
            .rev()
            .collect()
    }

    fn id(&self, placement: usize, number: usize) -> Option<RevisionId> {
        self.revisions(placement).iter().find(|it| it.number == number as u64).map(|it| it.revision)
    }

    fn plan(&self, input: u8, restored: Option<Revision>) -> JobPlan {
        let judge = Box::new(|_: &_, _| unreachable!("the ledger runs nothing"));
        let run = RunPlan::new(COMPUTE, Digest::of("runtime"), Vec::new(), judge);
        let provenance = Provenance {
            package: Some(self.package),
            operation: "edit".parse().ok(),
            ..Provenance::new(Claim::Run, Digest::of([input]), Digest::of("contract"))
        };
        JobPlan { restored, ..JobPlan::new(run, provenance, vec![self.package]) }
    }

    fn products(&self, text: &str) -> JobOutputs {
        let store =
            |bytes: &[u8]| self.ledger.store.content.receive(bytes, bytes.len() as u64).unwrap();
        let (document, length) = (store(text.as_bytes()), text.len() as u64);
        let files = vec![OutputFile {
            path: "doc".parse().unwrap(),
            sha256: document.digest(),
            length,
            executable: false,
        }];
        let mut inventory = Vec::new();
        let saved = Saved {
            state: Inventory::of(files.clone()).unwrap().write(&mut inventory).unwrap(),
            files: 1,
            bytes: length,
            application: "fixture".parse().unwrap(),
            schema_version: 1,
            package: self.package,
            runtime: Digest::of("runtime"),
        };
        let state = Some(NewState { saved, origin: Origin::Execution, files });
        JobOutputs { state, blobs: vec![document, store(&inventory)], ..JobOutputs::default() }
    }
}
