//! Remembers which cores the released runs have, so that the next run gets others.

use std::sync::{Arc, Mutex, Weak};

use stillmade_policy::{Limits, cores};

/// One run's cores, which count as taken until the assignment is dropped.
pub type Assignment = Arc<[usize]>;

#[derive(Default)]
pub struct Cores(Mutex<Vec<Weak<[usize]>>>);

impl Cores {
    pub fn assign(&self, limits: &Limits, available: Vec<usize>) -> Assignment {
        let mut assignments = self.0.lock().expect("a panic aborts");
        assignments.retain(|it| it.strong_count() > 0);
        let taken = Vec::from_iter(assignments.iter().filter_map(Weak::upgrade)).concat();
        let chosen = Assignment::from(cores::choose(limits, available, &taken));
        assignments.push(Arc::downgrade(&chosen));
        chosen
    }
}

#[test]
fn a_run_that_has_ended_gives_its_cores_back() {
    let cores = Cores::default();
    let assign = || cores.assign(&stillmade_policy::COMPUTE.limits, (0..64).collect());
    let (first, second) = (assign(), assign());
    assert_eq!([&*first, &*second], [[0, 1], [2, 3]]);
    drop(first);
    assert_eq!(*assign(), [0, 1]);
}
