use std::iter::from_fn;

use stillmade_policy::{CMAKE, COMPUTE, FETCH, INTERACTIVE};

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
    queue.push(job, Demand { profile, owner: None, project, placement, priority: None });
    job
}

/// The project's owner is the first letter of its name.
fn push_owned(
    queue: &mut Queue,
    profile: Profile,
    project: &str,
    priority: Option<PriorityDecode>,
) -> ExecutionId {
    let (job, owner) = (ExecutionId::random(), project[..1].parse().ok());
    let project = Some((project.parse().unwrap(), 4));
    queue.push(job, Demand { profile, owner, project, placement: None, priority });
    job
}

fn start_all(queue: &mut Queue) -> Vec<ExecutionId> {
    from_fn(|| queue.start_next()).collect()
}

#[test]
fn a_free_slot_goes_to_the_owner_who_has_the_fewest() {
    let mut queue = queue("slots = { 'linux-native-offline/1' = 4 }");
    let many: Vec<_> =
        (0..20).map(|n| push_owned(&mut queue, COMPUTE, &format!("a{n}"), None)).collect();
    assert_eq!(start_all(&mut queue), many[..4]);
    let late: Vec<_> = (0..3).map(|_| push_owned(&mut queue, COMPUTE, "b", None)).collect();
    for (ended, next) in [(many[0], late[0]), (many[1], late[1]), (many[2], many[4])] {
        queue.remove(ended);
        assert_eq!(start_all(&mut queue), [next]);
    }
}

#[test]
fn a_project_that_changes_hands_takes_its_new_owners_turns() {
    let mut queue = queue("");
    let jobs = ["a1", "a2", "a3"].map(|it| push_owned(&mut queue, COMPUTE, it, None));
    assert_eq!(start_all(&mut queue), [jobs[0]]);
    queue.update_project(&"a3".parse().unwrap(), &"b".parse().unwrap(), 4);
    queue.remove(jobs[0]);
    assert_eq!(start_all(&mut queue), [jobs[2]]);
}

#[test]
fn short_decodes_and_exports_pass_long_ones_even_on_a_small_budget() {
    use PriorityDecode::*;
    let mut queue = queue("budget = { memory_mib = 2048 }");
    let slow = [Some(SmallVideo), Some(SmallVideo), None]
        .map(|priority| push_owned(&mut queue, DECODE, "a", priority));
    assert_eq!(start_all(&mut queue), [slow[0]]);
    for (project, priority) in [("a", SmallFiles), ("b", SmallVideo), ("c", Export), ("d", Export)]
    {
        let job = push_owned(&mut queue, DECODE, project, Some(priority));
        assert_eq!(start_all(&mut queue), [job], "{priority:?}");
    }
    push_owned(&mut queue, DECODE, "e", Some(SmallFiles));
    assert_eq!(start_all(&mut queue), []);
}

#[test]
fn a_session_blocks_only_another_owner_who_could_take_its_slot() {
    let mut queue = queue("");
    let holder = push_owned(&mut queue, INTERACTIVE, "a1", None);
    push_owned(&mut queue, INTERACTIVE, "a2", None);
    assert_eq!(start_all(&mut queue), [holder]);
    assert_eq!(queue.blocking_other_owners(&INTERACTIVE), []);
    let other = push_owned(&mut queue, INTERACTIVE, "b", None);
    assert_eq!(queue.blocking_other_owners(&INTERACTIVE), [holder]);
    queue.remove(holder);
    assert_eq!(start_all(&mut queue), [other]);
}

#[test]
fn a_backlog_delays_another_project_by_one_job() {
    let mut queue = queue("");
    let backlog: Vec<_> = (0..9).map(|_| push(&mut queue, COMPUTE, "busy", None)).collect();
    let late = push(&mut queue, COMPUTE, "quiet", None);
    let order: Vec<_> = from_fn(|| queue.start_next().inspect(|job| queue.remove(*job))).collect();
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
                waiting.insert(push(&mut queue, profile, project, placement), (project, placement));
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
            let work = || queue.running.values().map(|it| &it.demand).filter(|it| !it.is_decoder());
            let memory: u64 = work().map(|it| it.profile.limits.memory_bytes).sum();
            assert!(memory + DECODE.limits.memory_bytes <= 3072 << 20, "seed {seed}");
            assert!(work().filter(|it| it.profile == CMAKE).count() <= 1, "seed {seed}");
            for project in ["a", "b"] {
                let running = work().filter(|it| it.project().unwrap().as_str() == project);
                assert!(running.count() <= 2, "seed {seed}");
            }
        }
        assert!(waiting.is_empty() && queue.placement_leases.is_empty(), "seed {seed}");
    }
}
