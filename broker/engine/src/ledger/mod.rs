//! Every change to jobs, projects, grants, runtimes and admissions, each as one transaction. All of
//! it blocks, and none of it knows of sandboxes or time-outs, so a test can play any order of events.

mod accept;
mod admissions;
mod announce;
mod enrol;
mod grants;
mod keys;
mod placements;
mod projects;
mod recovery;
mod results;
mod revisions;
mod runtimes;
mod traffic;
mod upkeep;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;
use stillmade_protocol::{
    ExecutionId, Label,
    worker::{Error, Event},
};
use stillmade_receipt::SigningKey;
use stillmade_store::{Records, Store};
use tokio::sync::watch;

pub use self::{
    accept::Ending,
    admissions::{admission, expect_reviewable},
    enrol::{Enrolled, Enrolment, Submission},
    projects::{expect_placement, expect_project},
    results::{attested, retained},
    runtimes::{expect_usable, find_runtime},
};
use crate::{
    JobError,
    standing::{self, Facts, Warrant},
};

pub struct Ledger {
    pub store: Arc<Store>,
    key: Mutex<SigningKey>,
    news: Mutex<HashMap<Label, watch::Sender<()>>>,
    /// Changes whenever a runtime may have become usable.
    pub runtime_news: watch::Sender<()>,
}

impl Ledger {
    pub fn new(store: Arc<Store>, key: SigningKey) -> io::Result<Self> {
        store.write(|records| records.add_key(&key.to_listed()))?;
        Ok(Self {
            store,
            key: Mutex::new(key),
            news: Mutex::default(),
            runtime_news: watch::Sender::new(()),
        })
    }

    /// Whether a job may go on.
    pub fn check(&self, execution: ExecutionId) -> Result<(), Error> {
        self.store.read(|records| check(records, execution).map(drop))
    }

    /// The unfinished jobs, of one project or of all, that may not go on.
    pub fn overtaken(
        &self,
        project: Option<&Label>,
    ) -> Result<Vec<(ExecutionId, JobError)>, Error> {
        self.store.read(|records| {
            let mut overtaken = Vec::new();
            for job in records.unfinished_in(project)? {
                match check(records, job) {
                    Ok(_) => {}
                    Err(error @ Error::Fault { .. }) => return Err(error),
                    Err(objection) => overtaken.push((job, objection.into())),
                }
            }
            Ok(overtaken)
        })
    }

    /// Changes whenever the project has a new event, or is gone.
    pub fn news_of(&self, project: &Label) -> watch::Receiver<()> {
        let mut news = self.news();
        news.retain(|_, followers| !followers.is_closed());
        news.entry(project.clone()).or_default().subscribe()
    }

    fn wake_followers(&self, project: &Label) {
        self.news().get(project).iter().for_each(|followers| followers.send_replace(()));
    }

    fn news(&self) -> MutexGuard<'_, HashMap<Label, watch::Sender<()>>> {
        self.news.lock().expect("a panic aborts")
    }

    fn key(&self) -> MutexGuard<'_, SigningKey> {
        self.key.lock().expect("a panic aborts")
    }

    fn write<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&Records) -> Result<T, E>,
    ) -> Result<T, E> {
        let (value, events) = self.store.write(work)?;
        self.announce(&events);
        Ok(value)
    }

    fn announce(&self, events: &[(Label, Event)]) {
        for (project, event) in events {
            announce::event(project, event);
            self.wake_followers(project);
        }
    }
}

/// Returns the warrant of a job that has one, if it still stands.
fn check(records: &Records, execution: ExecutionId) -> Result<Option<Warrant>, Error> {
    records.runtime_of(execution)?.iter().try_for_each(runtimes::judge)?;
    admissions::judge(records, execution)?;
    let Some(warrant) = records.warrant(execution)? else { return Ok(None) };
    standing::judge(&warrant, &facts(records, &warrant)?)?;
    Ok(Some(warrant))
}

fn facts(records: &Records, warrant: &Warrant) -> io::Result<Facts> {
    let mut facts = Facts {
        now: Timestamp::now(),
        grant: None,
        grant_has_expired: false,
        revision: None,
        document: None,
        blocker: None,
    };
    if let Some((_, grant)) = warrant.approval {
        facts.grant = records.grant(grant)?;
        facts.grant_has_expired = records.is_marked_expired(grant)?;
    }
    if let Some(placement) = &warrant.placement {
        let current = records.current_revision(&warrant.project, placement)?;
        facts.revision = current.map(|it| it.revision);
        facts.blocker = records.blocker(&warrant.project, placement)?;
    }
    if let Some(placement) = &warrant.document {
        let current = records.current_revision(&warrant.project, placement)?;
        facts.document = current.map(|it| it.saved.state);
    }
    Ok(facts)
}

/// Ends the standing of the project's unfinished jobs that `is_affected` picks.
fn void(
    records: &Records,
    project: &Label,
    reason: &str,
    is_affected: impl Fn(&Warrant) -> bool,
) -> io::Result<()> {
    for (execution, mut warrant) in records.warrants::<Warrant>(project)? {
        if is_affected(&warrant) {
            warrant.voided.get_or_insert_with(|| reason.into());
            records.set_warrant(execution, &warrant)?;
        }
    }
    Ok(())
}
