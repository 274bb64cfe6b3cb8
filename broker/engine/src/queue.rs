//! Decides which waiting job runs next. There is no I/O here.
//!
//! A free slot goes to the owner who has the fewest of that profile's slots, and owners with equally
//! many take turns. An owner's projects take turns among themselves. So a backlog delays another
//! owner by at most one job, however many projects it is spread over.

use std::collections::{HashMap, VecDeque};

use stillmade_policy::{DECODE, Profile, config::Config};
use stillmade_protocol::{ExecutionId, Label};

use crate::RunPlan;

/// What a run takes from the worker.
#[derive(Clone)]
pub struct Demand {
    pub profile: Profile,
    /// The jobs outside any project count as one owner's.
    pub owner: Option<Label>,
    /// With its number of slots.
    pub project: Option<(Label, u32)>,
    pub placement: Option<Label>,
    pub express: Option<Express>,
}

/// A kind of decode that has sandboxes of its own, so that it never waits behind a long decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Express {
    /// Its session is frozen until it ends. There is a sandbox for each session.
    Export,
    /// Files without video, whose size bounds the time that they take.
    SmallFiles,
    /// A small video is usually quick but need not be, so it is kept apart from the other files.
    SmallVideo,
}

impl Express {
    const MAX_FILES_BYTES: u64 = 64 << 20;
    const MAX_VIDEO_BYTES: u64 = 16 << 20;

    pub fn of(run: &RunPlan, is_export: bool) -> Option<Self> {
        if run.profile.name != DECODE.name {
            return None;
        }
        match (run.reads_video, run.input_bytes()) {
            _ if is_export => Some(Self::Export),
            (false, ..=Self::MAX_FILES_BYTES) => Some(Self::SmallFiles),
            (true, ..=Self::MAX_VIDEO_BYTES) => Some(Self::SmallVideo),
            _ => None,
        }
    }
}

type Job = (ExecutionId, Demand);

/// One project's waiting jobs, oldest first.
type Lane = VecDeque<Job>;

/// One owner's lanes for one kind of run, next to be served first.
type Line = VecDeque<Lane>;

struct Running {
    demand: Demand,
    /// Whether it has an express sandbox, and not one of its profile's slots.
    is_express: bool,
}

pub struct Queue {
    config: Config,
    /// Next to be served first. No line or lane is empty.
    lines: VecDeque<Line>,
    running: HashMap<ExecutionId, Running>,
    /// A job keeps its placement from its first run until it has ended.
    leases: HashMap<(Label, Label), Vec<ExecutionId>>,
}

/// Where the job that may start next is waiting.
struct Choice {
    line: usize,
    lane: usize,
    place: usize,
    is_express: bool,
}

impl Demand {
    fn project(&self) -> Option<&Label> {
        self.project.as_ref().map(|(name, _)| name)
    }

    fn lease(&self) -> Option<(Label, Label)> {
        self.project().cloned().zip(self.placement.clone())
    }

    fn is_decoder(&self) -> bool {
        self.profile.name == DECODE.name
    }

    fn belongs_in(&self, line: &Line) -> bool {
        let other = first_of(line);
        (&self.owner, self.profile.name, self.express)
            == (&other.owner, other.profile.name, other.express)
    }
}

fn first_of(line: &Line) -> &Demand {
    &line[0][0].1
}

impl Queue {
    pub fn new(config: Config) -> Self {
        let (lines, running, leases) = Default::default();
        Self { config, lines, running, leases }
    }

    pub fn push(&mut self, job: ExecutionId, demand: Demand) {
        let Some(line) = self.lines.iter_mut().find(|line| demand.belongs_in(line)) else {
            return self.lines.push_back([[(job, demand)].into()].into());
        };
        match line.iter_mut().find(|lane| lane[0].1.project() == demand.project()) {
            Some(lane) => lane.push_back((job, demand)),
            None => line.push_back([(job, demand)].into()),
        }
    }

    /// Applies a project's new owner and number of slots to the jobs that it already has.
    pub fn update_project(&mut self, project: &Label, owner: &Label, slots: u32) {
        let is_in_project = |demand: &Demand| demand.project() == Some(project);
        for it in self.running.values_mut().filter(|it| is_in_project(&it.demand)) {
            it.demand.owner = Some(owner.clone());
        }
        let waiting = self.lines.iter_mut().flatten().flatten().map(|(_, demand)| demand);
        for demand in waiting.filter(|demand| is_in_project(demand)) {
            demand.project = Some((project.clone(), slots));
        }
        let has_moved = |(_, it): &Job| is_in_project(it) && it.owner.as_ref() != Some(owner);
        let moved = self.lines.iter().flatten().flatten().filter(|job| has_moved(job));
        let moved = Vec::from_iter(moved.cloned());
        self.withdraw(has_moved);
        for (job, demand) in moved {
            self.push(job, Demand { owner: Some(owner.clone()), ..demand });
        }
    }

    /// For a job of an earlier broker, until it is settled.
    pub fn lease(&mut self, job: ExecutionId, placement: (Label, Label)) {
        self.leases.entry(placement).or_default().push(job);
    }

    /// The job's run is over, or it no longer waits. It keeps its placement.
    pub fn vacate(&mut self, job: ExecutionId) {
        let Some(Running { demand, .. }) = self.running.remove(&job) else {
            return self.withdraw(|(id, _)| *id == job);
        };
        // Owners who came while this job ran go before its owner's next one.
        let line = self.lines.iter().position(|line| demand.belongs_in(line));
        let line = line.and_then(|index| self.lines.remove(index));
        self.lines.extend(line);
    }

    pub fn remove(&mut self, job: ExecutionId) {
        self.vacate(job);
        self.leases.values_mut().for_each(|holders| holders.retain(|id| *id != job));
        self.leases.retain(|_, holders| !holders.is_empty());
    }

    /// Takes the next job that may start now.
    pub fn start_next(&mut self) -> Option<ExecutionId> {
        let choice = self.choose()?;
        let mut line = self.lines.remove(choice.line)?;
        let mut lane = line.remove(choice.lane)?;
        let (job, demand) = lane.remove(choice.place)?;
        line.extend((!lane.is_empty()).then_some(lane));
        self.lines.extend((!line.is_empty()).then_some(line));
        if let Some(placement) = demand.lease() {
            self.lease(job, placement);
        }
        self.running.insert(job, Running { demand, is_express: choice.is_express });
        Some(job)
    }

    /// The running jobs of a profile without which another owner's job of that profile would start.
    pub fn blocking_other_owners(&mut self, profile: &Profile) -> Vec<ExecutionId> {
        let has_profile = |demand: &Demand| demand.profile.name == profile.name;
        let running = self.running.iter().filter(|(_, it)| has_profile(&it.demand));
        let mut jobs = Vec::from_iter(running.map(|(job, _)| *job));
        jobs.retain(|job| {
            let holder = self.running.remove(job).expect("it was just listed");
            let would_start = |lane: &Lane| {
                let demand = self.first_ready(lane).map(|place| &lane[place].1);
                demand.is_some_and(|it| self.has_slot(it) && self.fits_budget(it))
            };
            let is_blocking = (self.lines.iter())
                .filter(|line| has_profile(first_of(line)))
                .filter(|line| first_of(line).owner != holder.demand.owner)
                .any(|line| line.iter().any(would_start));
            self.running.insert(*job, holder);
            is_blocking
        });
        jobs
    }

    fn withdraw(&mut self, is_withdrawn: impl Fn(&Job) -> bool) {
        for line in &mut self.lines {
            line.iter_mut().for_each(|lane| lane.retain(|job| !is_withdrawn(job)));
            line.retain(|lane| !lane.is_empty());
        }
        self.lines.retain(|line| !line.is_empty());
    }

    fn choose(&self) -> Option<Choice> {
        let may_start = |it: &Demand| it.express.is_some() || self.has_slot(it);
        let mut lines =
            Vec::from_iter(self.lines.iter().enumerate().filter(|(_, it)| may_start(first_of(it))));
        // The sort is stable, so owners with equally many slots keep their turns.
        lines.sort_by_cached_key(|(_, line)| self.count(|it| it.demand.belongs_in(line)));

        // Once a job waits only for the budget, smaller ones may not keep taking what it needs.
        let mut is_budget_promised = false;
        for (line, lanes) in lines {
            for (lane, jobs) in lanes.iter().enumerate() {
                let Some(place) = self.first_ready(jobs) else { continue };
                let demand = &jobs[place].1;
                let may_use_budget = demand.is_decoder() || !is_budget_promised;
                let takes_slot =
                    self.has_slot(demand) && may_use_budget && self.fits_budget(demand);
                if takes_slot || self.has_express_sandbox(demand) {
                    return Some(Choice { line, lane, place, is_express: !takes_slot });
                }
                is_budget_promised |= !demand.is_decoder();
            }
        }
        None
    }

    /// The first job of a lane that neither its project's slots nor its placement hold back.
    fn first_ready(&self, lane: &Lane) -> Option<usize> {
        let (_, newest) = lane.back()?;
        let has_quota = self.has_project_slot(newest);
        has_quota.then(|| lane.iter().position(|job| self.may_take_placement(job))).flatten()
    }

    fn count(&self, counts: impl Fn(&Running) -> bool) -> usize {
        self.running.values().filter(|it| counts(it)).count()
    }

    fn has_slot(&self, Demand { profile, .. }: &Demand) -> bool {
        let taken = self.count(|it| it.demand.profile.name == profile.name && !it.is_express);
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
    fn has_express_sandbox(&self, demand: &Demand) -> bool {
        let is_in_the_way = |it: &Running| {
            it.demand.express == demand.express
                && (it.is_express || it.demand.project() == demand.project())
        };
        match demand.express {
            None => false,
            Some(Express::Export) => true,
            Some(Express::SmallFiles | Express::SmallVideo) => self.count(is_in_the_way) == 0,
        }
    }

    fn may_take_placement(&self, (job, demand): &Job) -> bool {
        let holders = demand.lease().and_then(|placement| self.leases.get(&placement));
        holders.is_none_or(|holders| holders.contains(job))
    }

    /// The first decoder always fits, because the others leave its memory free. The first of the
    /// others always fits too, so that a small budget cannot stop the worker.
    fn fits_budget(&self, demand: &Demand) -> bool {
        let in_slots = || self.running.values().filter(|it| !it.is_express).map(|it| &it.demand);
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
