//! Decides whether the queue has room for another job.
//!
//! An owner may use as much of the shared room as is still free. So one owner alone gets half of
//! it, a second gets half of the rest, and there is always some left for the next. Beyond the
//! shared room, every owner is guaranteed a few small jobs.

use stillmade_protocol::Label;

const MIB: usize = 1 << 20;

const SHARED: BacklogUse = BacklogUse { jobs: 4096, bytes: 192 * MIB };
const GUARANTEED_PER_OWNER: BacklogUse = BacklogUse { jobs: 16, bytes: MIB };
const TOTAL: BacklogUse = BacklogUse { jobs: 6144, bytes: 256 * MIB };
const PER_PROJECT: BacklogUse = BacklogUse { jobs: 512, bytes: 32 * MIB };
const OUTSIDE_PROJECTS: BacklogUse = BacklogUse { jobs: 1024, bytes: 64 * MIB };

/// The room that one job takes until it ends. The jobs outside any project count as one owner's.
#[derive(Clone)]
pub struct Footprint {
    pub owner: Option<Label>,
    pub project: Option<Label>,
    pub bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct BacklogUse {
    jobs: usize,
    bytes: usize,
}

impl BacklogUse {
    fn with(self, job: &Footprint) -> Self {
        Self { jobs: self.jobs + 1, bytes: self.bytes + job.bytes }
    }

    fn is_within(self, limit: Self) -> bool {
        self.jobs <= limit.jobs && self.bytes <= limit.bytes
    }

    fn has_reached(self, limit: Self) -> bool {
        self.jobs >= limit.jobs || self.bytes >= limit.bytes
    }

    fn less(self, used: Self) -> Self {
        Self {
            jobs: self.jobs.saturating_sub(used.jobs),
            bytes: self.bytes.saturating_sub(used.bytes),
        }
    }

    fn describe(self) -> String {
        format!("{} jobs or {} MiB of requests", self.jobs, self.bytes / MIB)
    }
}

/// `others` are the jobs that have not ended. The error says which limit leaves no room.
pub fn check<'a>(
    job: &Footprint,
    others: impl Iterator<Item = &'a Footprint> + Clone,
) -> Result<(), String> {
    let usage = |counts: &dyn Fn(&Footprint) -> bool| {
        others.clone().filter(|it| counts(it)).fold(BacklogUse::default(), BacklogUse::with)
    };
    let (all, owner) = (usage(&|_| true), usage(&|it| it.owner == job.owner));
    let project = usage(&|it| it.project == job.project);
    let has_share = !owner.has_reached(SHARED.less(all));

    if job.project.is_some() && project.has_reached(PER_PROJECT) {
        Err(format!("the project has {} that have not ended", PER_PROJECT.describe()))
    } else if job.project.is_none() && !project.with(job).is_within(OUTSIDE_PROJECTS) {
        Err(format!("the queue has {} outside any project", OUTSIDE_PROJECTS.describe()))
    } else if !all.with(job).is_within(TOTAL) {
        Err(format!("the queue is full, at {}", TOTAL.describe()))
    } else if !has_share && !owner.with(job).is_within(GUARANTEED_PER_OWNER) {
        Err(format!("the owner has used its share of the queue, at {}", owner.describe()))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds the owner's jobs, in many projects, until one is refused. Returns how many got in.
    fn fill(queue: &mut Vec<Footprint>, owner: usize, bytes: usize) -> usize {
        let before = queue.len();
        loop {
            let project = format!("{owner}/{}", queue.len() % 20).parse().ok();
            let job = Footprint { owner: owner.to_string().parse().ok(), project, bytes };
            if check(&job, queue.iter()).is_err() {
                return queue.len() - before;
            }
            queue.push(job);
        }
    }

    #[test]
    fn each_owner_gets_half_of_what_is_left_and_never_less_than_its_guarantee() {
        let mut queue = Vec::new();
        let admitted = Vec::from_iter((0..10).map(|owner| fill(&mut queue, owner, 100)));
        assert_eq!(admitted, [2048, 1024, 512, 256, 128, 64, 32, 16, 16, 16]);
    }

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let mut queue = Vec::new();
        let admitted = Vec::from_iter((0..6).map(|owner| fill(&mut queue, owner, 8 * MIB)));
        assert_eq!(admitted, [12, 6, 3, 2, 1, 0]);
        assert_eq!(fill(&mut queue, 6, 100), 16);
    }
}
