//! The real transactions on a real disk, in the model's terms.

use std::{sync::Arc, time::Duration};

use stillmade_domain::{JobClaim, JobError};
use stillmade_engine::{
    JobOutputs, JobPlan, Signer, Submission,
    transactions::{
        accept::{Acceptor, JobEnd},
        audit::check_store,
        grants, lookup, placements, results, revisions,
        submit::{self, NewJob, Recorded},
    },
};
use stillmade_policy::COMPUTE;
use stillmade_protocol::{
    Digest, ExecutionId, GrantId, RevisionId, RunId,
    admin::Collected,
    worker::{Error, Identities, Object, Outcome, Restore, Revision},
};
use stillmade_receipt::Bindings;
use stillmade_store::{AppliedInputs, OrphanedJob, Store};
use tempfile::TempDir;

use crate::{
    fixtures::{self, *},
    model::{PLACEMENTS, Request},
};

pub struct Subject {
    folder: TempDir,
    store: Arc<Store>,
    signer: Signer,
    /// How often the broker has been started. This is both its name and the epoch of its claims.
    starts: u64,
    grants: Vec<GrantId>,
    jobs: Vec<Bindings>,
    backup: Option<Vec<u8>>,
}

fn answer<T>(result: Result<T, impl Into<JobError>>) -> String {
    result.map_or_else(|error| error.into().failure.cause, |_| "ok".into())
}

fn plan(input: u8, restored: Option<Revision>) -> JobPlan {
    job_plan(run_plan(COMPUTE, "unused", true), input, restored)
}

impl Subject {
    pub fn new() -> Self {
        let (folder, store) = new_store();
        let signer = new_signer(&store);
        for index in 0..PLACEMENTS {
            placements::open(&store, &project(), &label(index), package()).unwrap();
        }
        Self {
            folder,
            store,
            signer,
            starts: 1,
            grants: Vec::new(),
            jobs: Vec::new(),
            backup: None,
        }
    }

    pub fn grant(&mut self, input: u8) {
        self.grants.push(grant(&self.store, &plan(input, None)));
    }

    pub fn revoke(&self, grant: usize) {
        grants::revoke(&self.store, self.grants[grant]).unwrap();
    }

    pub fn submit(&mut self, request: Request) -> String {
        let revisions = fixtures::history(&self.store, request.placement);
        let is_current = request.revision == revisions.len();
        // The plan has the revision that the request names, as if the state had moved since.
        let restored = revisions.into_iter().take(request.revision).next_back();
        let submission = Submission {
            digest: Digest::of(format!("{request:?}")),
            revision: restored.as_ref().map(|it| it.revision),
            ..in_placement(
                submission(&request.id.to_string()),
                request.placement,
                self.grants[request.grant],
            )
        };
        let job =
            NewJob::new(submission, Identities::default(), &plan(request.input, restored)).unwrap();
        let bindings = job.bindings.clone();
        match submit::record(&self.store, job, &self.claim(bindings.execution)) {
            Ok(Recorded::New { .. }) => self.jobs.push(bindings),
            Ok(Recorded::Repeat(_)) => return "repeat".into(),
            Err(Error::RequestConflict { .. }) => return "conflict".into(),
            Err(Error::ResultSuperseded { .. }) => return "superseded".into(),
            // Which of two faults is named does not matter.
            Err(_) if !is_current => return "stale-revision".into(),
            Err(error) => return answer(Err::<(), _>(error)),
        }
        "ok".into()
    }

    pub fn dispatch(&self, job: usize) -> String {
        let Bindings { execution, runtime, .. } = self.jobs[job];
        match submit::dispatch(&self.store, &self.claim(execution), None, RunId::random(), runtime)
        {
            Err(Error::Fault { reason }) if reason.contains("dispatched before") => "twice".into(),
            other => answer(other),
        }
    }

    pub fn checkpoint(&self, job: usize, content: &str) -> String {
        answer(
            self.with_acceptor(&self.jobs[job], true, |it| {
                it.checkpoint(None, self.outputs(content))
            }),
        )
    }

    pub fn accept(&self, job: usize, is_wanted: bool, content: &str) -> String {
        let Bindings { operation, inputs, .. } = self.jobs[job].clone();
        let applied = operation.map(|operation| AppliedInputs {
            operation,
            digest: inputs,
            inputs: Object::new(),
        });
        let mut end = JobEnd::from(Ok(JobOutputs { applied, ..self.outputs(content) }));
        self.with_acceptor(&self.jobs[job], is_wanted, |it| it.end(&mut end)).unwrap();
        answer(end.result)
    }

    pub fn import(&self, placement: usize, revision: usize, content: &str) -> String {
        let (JobOutputs { state, blobs, .. }, parent) =
            (self.outputs(content), self.id(placement, revision));
        answer(revisions::import(
            &self.store,
            &project(),
            &label(placement),
            parent,
            state.unwrap(),
            blobs,
        ))
    }

    pub fn restore(&self, placement: usize, revision: usize, to: usize) -> String {
        let [revision, to] = [revision, to].map(|number| self.id(placement, number).unwrap());
        let request = Restore { project: project(), placement: label(placement), revision, to };
        answer(revisions::restore(&self.store, &request))
    }

    pub fn dispose(&self, placement: usize) {
        placements::dispose(&self.store, &project(), &label(placement)).unwrap();
    }

    pub fn crash(&mut self, is_end_proven: bool) {
        (self.store, self.starts) = (Store::open(self.folder.path()).unwrap(), self.starts + 1);
        let orphans = self.store.read(|it| it.claims().not_owned_by(&self.starts.to_string()));
        for OrphanedJob { bindings, last_run, .. } in orphans.unwrap() {
            let error = match last_run.is_none() || is_end_proven {
                true => JobError::broker_restarted(),
                false => JobError::end_not_observed("the fixture says so"),
            };
            self.with_acceptor(&bindings, true, |it| it.end(&mut Err(error).into())).unwrap();
        }
    }

    pub fn resolve_all(&self) {
        for job in self.store.read(|records| records.jobs().unknown()).unwrap() {
            results::resolve(&self.store, &job, "the fixture says so").unwrap();
        }
    }

    pub fn collect(&self) {
        let (keep_results, collected) = (Duration::from_hours(1), &mut Collected::default());
        self.store.collect(keep_results, Duration::ZERO, &|| Ok(()), collected).unwrap();
    }

    /// Merges the backup from the last time that this was called, and makes the next.
    pub fn restore_previous_backup(&mut self) {
        let mut next = Vec::new();
        self.store.backup(&mut next).unwrap();
        if let Some(previous) = self.backup.replace(next) {
            self.store.merge(self.store.unpack(&previous[..]).unwrap(), true).unwrap();
        }
    }

    /// Reads the content of each revision from the disk.
    pub fn history(&self, placement: usize) -> Vec<String> {
        let revisions = fixtures::history(&self.store, placement);
        let placement =
            self.store.read(|it| lookup::expect_placement(it, &project(), &label(placement)));
        assert_eq!(placement.unwrap().revision.as_ref(), revisions.last());
        assert!(revisions.windows(2).all(|pair| pair[1].parent == Some(pair[0].revision)));
        revisions.iter().map(|revision| text_of(&self.store, revision)).collect()
    }

    pub fn was_accepted(&self, job: usize) -> bool {
        let result = self.store.read(|it| it.results().get(self.jobs[job].execution)).unwrap();
        result.is_some_and(|it| it.outcome == Outcome::Succeeded)
    }

    pub fn problems(&self) -> Vec<String> {
        check_store(&self.store).unwrap().problems
    }

    fn claim(&self, execution: ExecutionId) -> JobClaim {
        JobClaim { execution, owner: self.starts.to_string(), epoch: self.starts }
    }

    fn with_acceptor<T>(
        &self,
        job: &Bindings,
        is_wanted: bool,
        work: impl FnOnce(Acceptor) -> T,
    ) -> T {
        let is_wanted = &|| if is_wanted { Ok(()) } else { Err(JobError::cancelled()) };
        let claim = &self.claim(job.execution);
        work(Acceptor {
            store: &self.store,
            signer: &self.signer,
            job,
            claim,
            editor: None,
            is_wanted,
        })
    }

    fn id(&self, placement: usize, number: usize) -> Option<RevisionId> {
        let revisions = fixtures::history(&self.store, placement);
        revisions.iter().find(|it| it.number == number as u64).map(|it| it.revision)
    }

    fn outputs(&self, text: &str) -> JobOutputs {
        as_state(&self.store, capture(&self.store, &[("doc".into(), text.into())]))
    }
}
