//! Plays seeded orders of events against the real transactions and a simple model of them.
//!
//! `STILLMADE_SEED=N` replays one order, and `STILLMADE_SEEDS=N` plays more of them.

use std::{collections::BTreeSet, env};

use fastrand::Rng;

use crate::{
    model::{Model, PLACEMENTS, Request},
    subject::Subject,
};

const STEPS: usize = 120;

/// Every answer that the model can give. A generator that misses one proves too little.
const ANSWERS: &[&str] = &[
    "ok",
    "repeat",
    "conflict",
    "superseded",
    "stale-revision",
    "grant-revoked",
    "grant-mismatch",
    "placement-blocked",
    "placement-changed",
    "cancelled",
    "twice",
];

#[test]
fn the_transactions_agree_with_their_model() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let mut seen = BTreeSet::new();
    match number("STILLMADE_SEED") {
        Some(seed) => play(seed, &mut seen),
        None => {
            (0..number("STILLMADE_SEEDS").unwrap_or(40)).for_each(|seed| play(seed, &mut seen));
            assert_eq!(seen, ANSWERS.iter().map(|it| it.to_string()).collect());
        }
    }
}

fn play(seed: u64, seen: &mut BTreeSet<String>) {
    let (mut random, mut model, mut subject) =
        (Rng::with_seed(seed), Model::default(), Subject::new());
    for step in 0..STEPS {
        let at = format!("seed {seed}, step {step}");
        if let Some((expected, found)) = act(&mut random, step, &mut model, &mut subject) {
            assert_eq!(expected, found, "{at}");
            seen.insert(found);
        }
        for (index, placement) in model.placements.iter().enumerate() {
            assert_eq!(subject.history(index), placement.history, "{at}");
        }
    }
    for (index, job) in model.jobs.iter().enumerate() {
        assert_eq!(subject.was_accepted(index), job.accepted.is_some(), "seed {seed}, job {index}");
    }
    assert_eq!(subject.problems(), [""; 0], "seed {seed}");
}

/// Returns the model's answer and the real one, if the event has one.
fn act(
    random: &mut Rng,
    step: usize,
    model: &mut Model,
    subject: &mut Subject,
) -> Option<(&'static str, String)> {
    let (placement, content) = (random.usize(..PLACEMENTS), format!("written at step {step}"));
    let current = model.placements[placement].history.len();
    // Mostly right, so that jobs get far enough to meet one another.
    let revision = if random.u8(..8) == 0 { random.usize(..=current) } else { current };
    let job = random
        .choice((0..model.jobs.len()).filter(|it| !model.jobs[*it].ended).collect::<Vec<_>>());
    let grant = random.choice(model.grants.len().saturating_sub(3)..model.grants.len());
    match random.u8(..32) {
        0..3 => {
            let input = random.u8(..2);
            model.grant(input);
            subject.grant(input);
        }
        3..11 => {
            let (grant, id) = (grant?, step);
            let input = model.grants[grant].input ^ u8::from(random.u8(..10) == 0);
            let mut request = Request { id, placement, revision, grant, input };
            match (random.u8(..8), random.choice(&model.jobs)) {
                (0 | 1, Some(earlier)) => request = earlier.request,
                (2, Some(earlier)) => request.id = earlier.request.id,
                _ => {}
            }
            return Some((model.submit(request), subject.submit(request)));
        }
        11..16 => return Some((model.dispatch(job?), subject.dispatch(job?))),
        16..22 => {
            let (job, wanted) = (job.filter(|it| model.jobs[*it].dispatched)?, random.u8(..8) > 0);
            return Some((
                model.accept(job, wanted, &content),
                subject.accept(job, wanted, &content),
            ));
        }
        22 | 23 => {
            let job = job.filter(|it| model.jobs[*it].dispatched)?;
            return Some((model.checkpoint(job, &content), subject.checkpoint(job, &content)));
        }
        24 => {
            model.grants[grant?].revoked = true;
            subject.revoke(grant?);
        }
        25 => {
            let expected = model.replace(placement, revision, &content);
            return Some((expected, subject.import(placement, revision, &content)));
        }
        26 => {
            let to = random.choice(1..current + 1).filter(|_| revision > 0)?;
            let content = model.placements[placement].history[to - 1].clone();
            return Some((
                model.replace(placement, revision, &content),
                subject.restore(placement, revision, to),
            ));
        }
        27 => {
            model.dispose(placement);
            subject.dispose(placement);
        }
        28 => {
            let is_proven = random.bool();
            model.crash(is_proven);
            subject.crash(is_proven);
        }
        29 => {
            model.placements.iter_mut().for_each(|it| it.blocked = false);
            subject.resolve_all();
        }
        // Neither may change anything that the model knows of.
        30 => subject.collect(),
        _ => subject.restore_previous_backup(),
    }
    None
}
