//! The gate that checks that the worker's limits held for a package's jobs.

use stillmade_domain::Cause;
use stillmade_package::Kind;
use stillmade_policy::{COMPUTE, Limits};

use super::gates::ReviewRun;
use crate::{
    client::FinishedJob,
    test_project::{TestError, ensure},
};

/// `tight` is a job that was allowed only `tasks` tasks. It must have been ended by that limit, or
/// have stayed within it.
pub fn check_limits(
    review: &mut ReviewRun,
    tight: FinishedJob,
    tasks: u64,
) -> Result<(), TestError> {
    let measures = std::mem::take(&mut review.project.measures);
    let own = [Kind::Compute, Kind::Session].map(|kind| review.project.profile(kind).limits);
    // The consumer has the ordinary profile, whichever the package has.
    let allowed = [&own[..], &[COMPUTE.limits]].concat();
    for (limits, usage) in &measures {
        let wall_seconds = limits.wall_seconds;
        let is_within = allowed.iter().any(|it| Limits { wall_seconds, ..*it } == *limits)
            && usage.peak_memory_bytes <= limits.memory_bytes
            && usage.peak_tasks <= limits.tasks;
        ensure(is_within, "a job was outside the limits of its profile")?;
    }
    review.project.receipts.push(tight.receipt);
    let stayed_within = tight.limits.is_some_and(|it| it.tasks == tasks)
        && tight.conclusion.usage.is_some_and(|it| it.peak_tasks <= tasks);
    let how = match tight.cause() {
        Some(Cause::TaskLimit) => "was ended by that limit",
        _ if stayed_within => "stayed within it",
        _ => {
            let detail = format!("a limit of {tasks} tasks was not seen to hold");
            return Err(TestError::with_evidence(detail, tight.evidence()));
        }
    };
    let memory = measures.iter().map(|(_, it)| it.peak_memory_bytes).max().unwrap_or(0) >> 20;
    let count = measures.len();
    review.note(format!("{count} runs had their profile's limits, and used at most {memory} MiB; one that was allowed {tasks} tasks {how}"));
    Ok(())
}
