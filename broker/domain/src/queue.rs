//! Decides which waiting job runs next.
//!
//! A free slot goes to the owner who has the fewest of that profile's slots, and owners with equally
//! many take turns. An owner's projects take turns among themselves. So a backlog delays another
//! owner by at most one job, however many projects it is spread over.

use std::collections::{HashMap, VecDeque};

use stillmade_policy::{DECODE, Profile, config::Config};
use stillmade_protocol::{ExecutionId, Label};

/// What a run takes from the worker.
#[derive(Clone)]
pub struct Demand {
    pub profile: Profile,
    /// The jobs outside any project count as one owner's.
    pub owner: Option<Label>,
    /// The job's project, and how many slots the project may use.
    pub project: Option<(Label, u32)>,
    pub placement: Option<Label>,
    pub priority: Option<PriorityDecode>,
}

/// A kind of decode that has sandboxes of its own, so that it never waits behind a long decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PriorityDecode {
    /// A session is frozen until its export has been decoded, so each session has a sandbox.
    Export,
    /// Files without video, whose size bounds the time that they take.
    SmallFiles,
    /// A small video is usually quick but need not be, so it is kept apart from the other files.
    SmallVideo,
}

impl PriorityDecode {
    const MAX_FILES_BYTES: u64 = 64 << 20;
    const MAX_VIDEO_BYTES: u64 = 16 << 20;

    pub fn of(is_export: bool, reads_video: bool, input_bytes: u64) -> Option<Self> {
        match (reads_video, input_bytes) {
            _ if is_export => Some(Self::Export),
            (false, ..=Self::MAX_FILES_BYTES) => Some(Self::SmallFiles),
            (true, ..=Self::MAX_VIDEO_BYTES) => Some(Self::SmallVideo),
            _ => None,
        }
    }
}

type QueuedJob = (ExecutionId, Demand);

/// One project's waiting jobs, oldest first.
type ProjectQueue = VecDeque<QueuedJob>;

/// One owner's project queues for one kind of run. The first is served next.
type OwnerQueue = VecDeque<ProjectQueue>;

struct RunningJob {
    demand: Demand,
    /// Whether the run has a priority sandbox, and not one of its profile's slots.
    is_in_priority_sandbox: bool,
}

pub struct Queue {
    config: Config,
    /// The first is served next. No owner's or project's queue is ever empty.
    owner_queues: VecDeque<OwnerQueue>,
    running: HashMap<ExecutionId, RunningJob>,
    /// A job keeps its placement from its first run until it has ended.
    placement_leases: HashMap<(Label, Label), Vec<ExecutionId>>,
}

/// Where the job that may start next is waiting.
struct QueuePosition {
    owner_queue: usize,
    project_queue: usize,
    place: usize,
    is_in_priority_sandbox: bool,
}

impl Demand {
    fn project(&self) -> Option<&Label> {
        self.project.as_ref().map(|(name, _)| name)
    }

    fn placement_key(&self) -> Option<(Label, Label)> {
        self.project().cloned().zip(self.placement.clone())
    }

    fn is_decoder(&self) -> bool {
        self.profile.name == DECODE.name
    }

    fn belongs_in(&self, owner_queue: &OwnerQueue) -> bool {
        let other = first_of(owner_queue);
        (&self.owner, self.profile.name, self.priority)
            == (&other.owner, other.profile.name, other.priority)
    }
}

fn first_of(owner_queue: &OwnerQueue) -> &Demand {
    &owner_queue[0][0].1
}

impl Queue {
    pub fn new(config: Config) -> Self {
        let (owner_queues, running, placement_leases) = Default::default();
        Self { config, owner_queues, running, placement_leases }
    }

    pub fn push(&mut self, job: ExecutionId, demand: Demand) {
        let Some(owner_queue) =
            self.owner_queues.iter_mut().find(|owner_queue| demand.belongs_in(owner_queue))
        else {
            return self.owner_queues.push_back([[(job, demand)].into()].into());
        };
        match owner_queue
            .iter_mut()
            .find(|project_queue| project_queue[0].1.project() == demand.project())
        {
            Some(project_queue) => project_queue.push_back((job, demand)),
            None => owner_queue.push_back([(job, demand)].into()),
        }
    }

    /// Applies a project's new owner and number of slots to the jobs that it already has.
    pub fn update_project(&mut self, project: &Label, owner: &Label, slots: u32) {
        let is_in_project = |demand: &Demand| demand.project() == Some(project);
        for it in self.running.values_mut().filter(|it| is_in_project(&it.demand)) {
            it.demand.owner = Some(owner.clone());
        }
        let waiting = self.owner_queues.iter_mut().flatten().flatten().map(|(_, demand)| demand);
        for demand in waiting.filter(|demand| is_in_project(demand)) {
            demand.project = Some((project.clone(), slots));
        }
        let has_moved = |(_, it): &QueuedJob| is_in_project(it) && it.owner.as_ref() != Some(owner);
        let moved = self.owner_queues.iter().flatten().flatten().filter(|job| has_moved(job));
        let moved = Vec::from_iter(moved.cloned());
        self.withdraw(has_moved);
        for (job, demand) in moved {
            self.push(job, Demand { owner: Some(owner.clone()), ..demand });
        }
    }

    /// Keeps other jobs out of the placement until this job is removed.
    pub fn lease_placement(&mut self, job: ExecutionId, placement: (Label, Label)) {
        self.placement_leases.entry(placement).or_default().push(job);
    }

    /// Frees the job's slot, or takes the job out of the queue. The job keeps its placement.
    pub fn vacate(&mut self, job: ExecutionId) {
        let Some(RunningJob { demand, .. }) = self.running.remove(&job) else {
            return self.withdraw(|(id, _)| *id == job);
        };
        // Owners who began to wait while this job ran go before the next job of this job's owner.
        let owner_queue =
            self.owner_queues.iter().position(|owner_queue| demand.belongs_in(owner_queue));
        let owner_queue = owner_queue.and_then(|index| self.owner_queues.remove(index));
        self.owner_queues.extend(owner_queue);
    }

    pub fn remove(&mut self, job: ExecutionId) {
        self.vacate(job);
        self.placement_leases.values_mut().for_each(|holders| holders.retain(|id| *id != job));
        self.placement_leases.retain(|_, holders| !holders.is_empty());
    }

    /// Takes the next job that may start now.
    pub fn start_next(&mut self) -> Option<ExecutionId> {
        let choice = self.choose()?;
        let mut owner_queue = self.owner_queues.remove(choice.owner_queue)?;
        let mut project_queue = owner_queue.remove(choice.project_queue)?;
        let (job, demand) = project_queue.remove(choice.place)?;
        owner_queue.extend((!project_queue.is_empty()).then_some(project_queue));
        self.owner_queues.extend((!owner_queue.is_empty()).then_some(owner_queue));
        if let Some(placement) = demand.placement_key() {
            self.lease_placement(job, placement);
        }
        self.running.insert(
            job,
            RunningJob { demand, is_in_priority_sandbox: choice.is_in_priority_sandbox },
        );
        Some(job)
    }

    /// The running jobs of a profile without which another owner's job of that profile would start.
    pub fn blocking_other_owners(&mut self, profile: &Profile) -> Vec<ExecutionId> {
        let has_profile = |demand: &Demand| demand.profile.name == profile.name;
        let running = self.running.iter().filter(|(_, it)| has_profile(&it.demand));
        let mut jobs = Vec::from_iter(running.map(|(job, _)| *job));
        jobs.retain(|job| {
            let holder = self.running.remove(job).expect("it was just listed");
            let would_start = |project_queue: &ProjectQueue| {
                let demand = self.first_ready(project_queue).map(|place| &project_queue[place].1);
                demand.is_some_and(|it| self.has_slot(it) && self.fits_budget(it))
            };
            let is_blocking = (self.owner_queues.iter())
                .filter(|owner_queue| has_profile(first_of(owner_queue)))
                .filter(|owner_queue| first_of(owner_queue).owner != holder.demand.owner)
                .any(|owner_queue| owner_queue.iter().any(would_start));
            self.running.insert(*job, holder);
            is_blocking
        });
        jobs
    }

    fn withdraw(&mut self, is_withdrawn: impl Fn(&QueuedJob) -> bool) {
        for owner_queue in &mut self.owner_queues {
            owner_queue
                .iter_mut()
                .for_each(|project_queue| project_queue.retain(|job| !is_withdrawn(job)));
            owner_queue.retain(|project_queue| !project_queue.is_empty());
        }
        self.owner_queues.retain(|owner_queue| !owner_queue.is_empty());
    }

    fn choose(&self) -> Option<QueuePosition> {
        let may_start = |it: &Demand| it.priority.is_some() || self.has_slot(it);
        let mut owner_queues = Vec::from_iter(
            self.owner_queues.iter().enumerate().filter(|(_, it)| may_start(first_of(it))),
        );
        // The sort is stable, so owners with equally many slots keep their turns.
        owner_queues.sort_by_cached_key(|(_, owner_queue)| {
            self.count(|it| it.demand.belongs_in(owner_queue))
        });

        // Once a job waits only for the budget, smaller ones may not keep taking what it needs.
        let mut is_budget_promised = false;
        for (owner_queue, project_queues) in owner_queues {
            for (project_queue, jobs) in project_queues.iter().enumerate() {
                let Some(place) = self.first_ready(jobs) else { continue };
                let demand = &jobs[place].1;
                let may_use_budget = demand.is_decoder() || !is_budget_promised;
                let takes_slot =
                    self.has_slot(demand) && may_use_budget && self.fits_budget(demand);
                if takes_slot || self.has_priority_sandbox(demand) {
                    return Some(QueuePosition {
                        owner_queue,
                        project_queue,
                        place,
                        is_in_priority_sandbox: !takes_slot,
                    });
                }
                is_budget_promised |= !demand.is_decoder();
            }
        }
        None
    }

    /// The first job of a project that neither its project's slots nor its placement hold back.
    fn first_ready(&self, project_queue: &ProjectQueue) -> Option<usize> {
        let (_, newest) = project_queue.back()?;
        let has_quota = self.has_project_slot(newest);
        has_quota
            .then(|| project_queue.iter().position(|job| self.may_take_placement(job)))
            .flatten()
    }

    fn count(&self, counts: impl Fn(&RunningJob) -> bool) -> usize {
        self.running.values().filter(|it| counts(it)).count()
    }

    fn has_slot(&self, Demand { profile, .. }: &Demand) -> bool {
        let taken =
            self.count(|it| it.demand.profile.name == profile.name && !it.is_in_priority_sandbox);
        taken < self.config.slots(profile)
    }

    /// A decoder does not count against its project, since it finishes that project's own work.
    fn has_project_slot(&self, demand: &Demand) -> bool {
        let Some((project, slots)) = &demand.project else { return true };
        let taken =
            self.count(|it| it.demand.project() == Some(project) && !it.demand.is_decoder());
        demand.is_decoder() || taken < *slots as usize
    }

    /// A project that already has such a decode running leaves the sandbox to the others, so that
    /// its slow files cannot take both a slot and the way around it.
    fn has_priority_sandbox(&self, demand: &Demand) -> bool {
        let is_in_the_way = |it: &RunningJob| {
            it.demand.priority == demand.priority
                && (it.is_in_priority_sandbox || it.demand.project() == demand.project())
        };
        match demand.priority {
            None => false,
            Some(PriorityDecode::Export) => true,
            Some(PriorityDecode::SmallFiles | PriorityDecode::SmallVideo) => {
                self.count(is_in_the_way) == 0
            }
        }
    }

    fn may_take_placement(&self, (job, demand): &QueuedJob) -> bool {
        let holders =
            demand.placement_key().and_then(|placement| self.placement_leases.get(&placement));
        holders.is_none_or(|holders| holders.contains(job))
    }

    /// The first decoder always fits, because the others leave its memory free. The first of the
    /// others always fits too, so that a small budget cannot stop the worker.
    fn fits_budget(&self, demand: &Demand) -> bool {
        let in_slots =
            || self.running.values().filter(|it| !it.is_in_priority_sandbox).map(|it| &it.demand);
        if in_slots().all(|it| it.is_decoder() != demand.is_decoder()) {
            return true;
        }
        let all = || self.running.values().map(|it| &it.demand).chain([demand]);
        let reserve = if all().any(Demand::is_decoder) { 0 } else { DECODE.limits.memory_bytes };
        let memory: u64 = all().map(|it| it.profile.limits.memory_bytes).sum();
        let cpu: u64 = all().map(|it| it.profile.limits.cpu_percent).sum();
        let budget = &self.config.budget;
        budget.memory_bytes().is_none_or(|most| memory + reserve <= most)
            && budget.cpu_percent().is_none_or(|most| cpu <= most)
    }
}

#[cfg(test)]
mod tests;
