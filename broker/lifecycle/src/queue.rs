//! Decides which waiting job runs next. There is no I/O here.
//!
//! The jobs of one project and profile form a lane, and lanes take turns. So a project with a long
//! backlog delays another by at most one job.

use std::collections::{HashMap, VecDeque};

use stillmade_policy::{DECODE, Profile, config::Config};
use stillmade_protocol::{ExecutionId, Label};

/// What a run takes from the worker.
#[derive(Clone)]
pub struct Demand {
    pub profile: Profile,
    /// With its number of slots.
    pub project: Option<(Label, u32)>,
    pub placement: Option<Label>,
}

type Job = (ExecutionId, Demand);

pub struct Queue {
    config: Config,
    /// Next to be served first. None is empty.
    lanes: VecDeque<VecDeque<Job>>,
    running: HashMap<ExecutionId, Demand>,
    /// A job keeps its placement from its first run until it has ended.
    leases: HashMap<(Label, Label), Vec<ExecutionId>>,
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
}

impl Queue {
    pub fn new(config: Config) -> Self {
        let (lanes, running, leases) = Default::default();
        Self { config, lanes, running, leases }
    }

    pub fn push(&mut self, job: ExecutionId, demand: Demand) {
        let key = |it: &Demand| (it.project().cloned(), it.profile.name);
        match self.lanes.iter_mut().find(|lane| key(&lane[0].1) == key(&demand)) {
            Some(lane) => lane.push_back((job, demand)),
            None => self.lanes.push_back([(job, demand)].into()),
        }
    }

    pub fn set_slots(&mut self, project: &Label, slots: u32) {
        let waiting = self.lanes.iter_mut().flatten().filter_map(|(_, it)| it.project.as_mut());
        waiting.filter(|(name, _)| name == project).for_each(|(_, quota)| *quota = slots);
    }

    /// For a job of an earlier broker, until it is settled.
    pub fn lease(&mut self, job: ExecutionId, placement: (Label, Label)) {
        self.leases.entry(placement).or_default().push(job);
    }

    /// The job's run is over, or it no longer waits. It keeps its placement.
    pub fn vacate(&mut self, job: ExecutionId) {
        if self.running.remove(&job).is_none() {
            self.lanes.iter_mut().for_each(|lane| lane.retain(|(id, _)| *id != job));
            self.lanes.retain(|lane| !lane.is_empty());
        }
    }

    pub fn remove(&mut self, job: ExecutionId) {
        self.vacate(job);
        self.leases.values_mut().for_each(|holders| holders.retain(|id| *id != job));
        self.leases.retain(|_, holders| !holders.is_empty());
    }

    /// Takes the next job that may start now.
    pub fn start_next(&mut self) -> Option<ExecutionId> {
        // Once a job waits only for the budget, smaller ones may not keep taking what it needs.
        let mut is_budget_promised = false;
        let (turn, place) = self.lanes.iter().enumerate().find_map(|(turn, lane)| {
            if !self.has_slot(&lane[lane.len() - 1].1) {
                return None;
            }
            let place = lane.iter().position(|job| self.may_take_placement(job))?;
            let demand = &lane[place].1;
            let fits = self.fits_budget(demand) && (demand.is_decoder() || !is_budget_promised);
            is_budget_promised |= !fits && !demand.is_decoder();
            fits.then_some((turn, place))
        })?;
        let mut lane = self.lanes.remove(turn)?;
        let (job, demand) = lane.remove(place)?;
        self.lanes.extend((!lane.is_empty()).then_some(lane));
        if let Some(placement) = demand.lease() {
            self.lease(job, placement);
        }
        self.running.insert(job, demand);
        Some(job)
    }

    /// A decoder does not count against its project, since it finishes that project's own work.
    fn has_slot(&self, demand: &Demand) -> bool {
        let count = |is_rival: &dyn Fn(&Demand) -> bool| {
            self.running.values().filter(|it| is_rival(it)).count()
        };
        let in_project = count(&|it| it.project() == demand.project() && !it.is_decoder());
        let quota = demand.project.as_ref().filter(|_| !demand.is_decoder());
        count(&|it| it.profile.name == demand.profile.name) < self.config.slots(&demand.profile)
            && quota.is_none_or(|(_, slots)| in_project < *slots as usize)
    }

    fn may_take_placement(&self, (job, demand): &Job) -> bool {
        let holders = demand.lease().and_then(|placement| self.leases.get(&placement));
        holders.is_none_or(|holders| holders.contains(job))
    }

    /// The first decoder always fits, because the others leave its memory free. The first of the
    /// others always fits too, so that a small budget cannot stop the worker.
    fn fits_budget(&self, demand: &Demand) -> bool {
        if self.running.values().all(|it| it.is_decoder() != demand.is_decoder()) {
            return true;
        }
        let all = || self.running.values().chain([demand]);
        let reserve = if all().any(Demand::is_decoder) { 0 } else { DECODE.limits.memory_bytes };
        let memory: u64 = all().map(|it| it.profile.limits.memory_bytes).sum();
        let cpu: u64 = all().map(|it| it.profile.limits.cpu_percent).sum();
        let budget = &self.config.budget;
        budget.memory_bytes().is_none_or(|most| memory + reserve <= most)
            && budget.cpu_percent().is_none_or(|most| cpu <= most)
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use stillmade_policy::{CMAKE, COMPUTE, FETCH};

    use super::*;

    fn queue(config: &str) -> Queue {
        Queue::new(Config::parse(config).unwrap())
    }

    fn push(
        queue: &mut Queue,
        profile: Profile,
        project: &str,
        placement: Option<&str>,
    ) -> ExecutionId {
        let project = Some((project.parse().unwrap(), 2));
        let (job, placement) = (ExecutionId::random(), placement.map(|it| it.parse().unwrap()));
        queue.push(job, Demand { profile, project, placement });
        job
    }

    #[test]
    fn a_backlog_delays_another_project_by_one_job() {
        let mut queue = queue("");
        let backlog: Vec<_> = (0..9).map(|_| push(&mut queue, COMPUTE, "busy", None)).collect();
        let late = push(&mut queue, COMPUTE, "quiet", None);
        let order: Vec<_> =
            from_fn(|| queue.start_next().inspect(|job| queue.remove(*job))).collect();
        assert_eq!(order, [&backlog[..1], &[late], &backlog[1..]].concat());
    }

    #[test]
    fn a_large_job_is_not_starved_by_small_ones_and_a_decoder_never_waits_for_either() {
        let mut queue =
            queue("slots = { 'linux-native-offline/1' = 4 }\nbudget = { memory_mib = 2560 }");
        let first = push(&mut queue, COMPUTE, "a", None);
        assert_eq!(queue.start_next(), Some(first));
        let build = push(&mut queue, CMAKE, "b", None);
        push(&mut queue, COMPUTE, "c", None);
        let decoder = push(&mut queue, DECODE, "a", None);
        assert_eq!((queue.start_next(), queue.start_next()), (Some(decoder), None));
        queue.remove(first);
        assert_eq!((queue.start_next(), queue.start_next()), (Some(build), None));
    }

    #[test]
    fn whatever_the_order_no_bound_is_broken_and_every_job_gets_its_turn() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue =
                queue("slots = { 'linux-native-offline/1' = 5 }\nbudget = { memory_mib = 3072 }");
            let (mut waiting, mut leased) = (HashMap::new(), Vec::new());
            for step in 0..400 {
                if step < 100 && random.bool() {
                    let profile = random.choice([COMPUTE, CMAKE, DECODE, FETCH]).unwrap();
                    let project = random.choice(["a", "b"]).unwrap();
                    let placement = random.choice([None, Some("x"), Some("y")]).unwrap();
                    waiting.insert(
                        push(&mut queue, profile, project, placement),
                        (project, placement),
                    );
                } else if !leased.is_empty() {
                    let index = random.usize(..leased.len());
                    let (job, _) = leased[index];
                    match queue.running.contains_key(&job) {
                        true => queue.vacate(job),
                        false => queue.remove(leased.swap_remove(index).0),
                    }
                }
                while let Some(job) = queue.start_next() {
                    let scope = waiting.remove(&job).unwrap();
                    assert!(
                        scope.1.is_none() || leased.iter().all(|(_, it)| *it != scope),
                        "seed {seed}"
                    );
                    leased.push((job, scope));
                }
                let work = || queue.running.values().filter(|it| !it.is_decoder());
                let memory: u64 = work().map(|it| it.profile.limits.memory_bytes).sum();
                assert!(memory + DECODE.limits.memory_bytes <= 3072 << 20, "seed {seed}");
                assert!(work().filter(|it| it.profile == CMAKE).count() <= 1, "seed {seed}");
                for project in ["a", "b"] {
                    let running = work().filter(|it| it.project().unwrap().as_str() == project);
                    assert!(running.count() <= 2, "seed {seed}");
                }
            }
            assert!(waiting.is_empty() && queue.leases.is_empty(), "seed {seed}");
        }
    }
}
