//! What the lifecycle promises, with lists and numbers. A revision is the length of its history.

pub const PLACEMENTS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub id: usize,
    pub placement: usize,
    pub revision: usize,
    pub grant: usize,
    pub input: u8,
}

#[derive(Default)]
pub struct Model {
    pub placements: [Placement; PLACEMENTS],
    pub grants: Vec<Grant>,
    pub jobs: Vec<Job>,
}

#[derive(Default)]
pub struct Placement {
    pub history: Vec<String>,
    pub blocked: bool,
}

pub struct Grant {
    pub input: u8,
    pub revoked: bool,
}

pub struct Job {
    pub request: Request,
    pub dispatched: bool,
    pub ended: bool,
    /// The revision that it made.
    pub accepted: Option<usize>,
    builds_on: usize,
    disposed: bool,
}

impl Model {
    pub fn grant(&mut self, input: u8) {
        self.grants.push(Grant { input, revoked: false });
    }

    pub fn submit(&mut self, request: Request) -> &'static str {
        let current = self.placements[request.placement].history.len();
        match self.jobs.iter().find(|job| job.request.id == request.id) {
            Some(job) if job.request != request => return "conflict",
            Some(job) if job.accepted.is_some_and(|it| it != current) => return "superseded",
            Some(_) => return "repeat",
            None if request.revision != current => return "stale-revision",
            None => {}
        }
        let (dispatched, ended, accepted, disposed) = Default::default();
        let job = Job { request, dispatched, ended, accepted, builds_on: current, disposed };
        let answer = self.standing(&job);
        self.jobs.extend((answer == "ok").then_some(job));
        answer
    }

    pub fn dispatch(&mut self, job: usize) -> &'static str {
        match self.standing(&self.jobs[job]) {
            "ok" if std::mem::replace(&mut self.jobs[job].dispatched, true) => "twice",
            answer => answer,
        }
    }

    pub fn checkpoint(&mut self, job: usize, content: &str) -> &'static str {
        let answer = self.standing(&self.jobs[job]);
        if answer == "ok" {
            let job = &mut self.jobs[job];
            self.placements[job.request.placement].history.push(content.into());
            job.builds_on += 1;
        }
        answer
    }

    pub fn accept(&mut self, job: usize, is_wanted: bool, content: &str) -> &'static str {
        let answer = if is_wanted { self.checkpoint(job, content) } else { "cancelled" };
        let job = &mut self.jobs[job];
        (job.ended, job.accepted) = (true, (answer == "ok").then_some(job.builds_on));
        answer
    }

    pub fn replace(&mut self, placement: usize, revision: usize, content: &str) -> &'static str {
        let history = &mut self.placements[placement].history;
        if revision != history.len() {
            return "stale-revision";
        }
        history.push(content.into());
        "ok"
    }

    pub fn dispose(&mut self, placement: usize) {
        self.jobs.iter_mut().for_each(|job| job.disposed |= job.request.placement == placement);
    }

    pub fn crash(&mut self, is_end_proven: bool) {
        for job in self.jobs.iter_mut().filter(|job| !job.ended) {
            job.ended = true;
            self.placements[job.request.placement].blocked |= job.dispatched && !is_end_proven;
        }
    }

    fn standing(&self, job: &Job) -> &'static str {
        let (placement, grant) =
            (&self.placements[job.request.placement], &self.grants[job.request.grant]);
        let objections = [
            (job.disposed, "placement-changed"),
            (grant.revoked, "grant-revoked"),
            (grant.input != job.request.input, "grant-mismatch"),
            (placement.blocked, "placement-blocked"),
            (job.builds_on != placement.history.len(), "stale-revision"),
        ];
        objections.into_iter().find(|(applies, _)| *applies).map_or("ok", |(_, answer)| answer)
    }
}
