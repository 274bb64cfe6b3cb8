//! Puts what the supervisor reports about a run into the words that a host sees.

use nix::{errno::Errno, sys::signal::Signal};
use stillmade_domain::{Cause, JobError};
use stillmade_policy::{Limits, OutputLimits};
use stillmade_protocol::{
    RelativePath,
    supervisor::{Cause as RunEnd, Refusal, RunEnding},
    worker::Failure,
};

/// Returns `None` if the run's last command succeeded. `program` is the one that was running.
pub fn run_ending(ending: &RunEnding, program: &str, limits: &Limits) -> Option<JobError> {
    let (code, detail) = (ending.code.unwrap_or_default(), ending.detail.as_deref());
    let detail = detail.unwrap_or_default();
    let limit = |cause: Cause, amount: u64, unit| {
        cause.failure(format!("the job reached its limit of {amount} {unit}"))
    };
    let failure = match ending.cause {
        RunEnd::Exited if code == 0 => return None,
        RunEnd::Exited => Failure {
            exit_code: Some(code),
            ..Cause::ExitStatus.failure(format!("{program:?} exited with status {code}"))
        },
        RunEnd::Signaled => {
            let name = Signal::try_from(code).map_or(format!("signal {code}"), |it| it.to_string());
            Failure {
                signal: Some(code),
                ..Cause::Signal.failure(format!("{name} ended {program:?}"))
            }
        }
        RunEnd::NotStarted => {
            Cause::NotStarted.failure(not_started(program, Errno::from_raw(code)))
        }
        RunEnd::Memory => limit(Cause::MemoryLimit, limits.memory_bytes >> 20, "MiB of memory"),
        RunEnd::Tasks => limit(Cause::TaskLimit, limits.tasks, "processes and threads"),
        RunEnd::Scratch => limit(Cause::ScratchLimit, limits.scratch_bytes >> 20, "MiB of files"),
        RunEnd::Inodes => limit(Cause::InodeLimit, limits.scratch_inodes, "files and folders"),
        RunEnd::Wall => limit(Cause::WallLimit, limits.wall_seconds, "s of wall time"),
        RunEnd::GateLost => Cause::GateLost.failure(format!("the job lost its PID 1: {detail}")),
        RunEnd::DisplayLost => Cause::DisplayLost.failure(format!("the display is gone: {detail}")),
        RunEnd::Stopping => return Some(JobError::supervisor_lost()),
        RunEnd::Fault => return Some(JobError::fault(detail)),
    };
    Some(failure.into())
}

pub fn refused_output(path: RelativePath, refusal: Refusal, limits: &OutputLimits) -> Failure {
    let cause = match refusal {
        Refusal::Missing => Cause::OutputMissing,
        Refusal::Link => Cause::OutputLink,
        Refusal::NotRegular => Cause::OutputNotRegular,
        Refusal::OutsideScratch => Cause::OutputOutsideScratch,
        Refusal::Aliased => Cause::OutputAliased,
        Refusal::TooLarge => Cause::OutputTooLarge,
        Refusal::TooMany => Cause::OutputTooMany,
        Refusal::BadName => Cause::OutputBadName,
        Refusal::ChangedEarlier => Cause::OutputStale,
        Refusal::ChangedLater => Cause::OutputUnsettled,
    };
    let size = |bytes: u64| match bytes >> 20 {
        0 => format!("{bytes} bytes"),
        mib => format!("{mib} MiB"),
    };
    let advice = match refusal {
        Refusal::TooLarge => {
            let (each, all) = (size(limits.file_bytes), size(limits.total_bytes));
            format!("; the limit is {each} for it and {all} for all outputs")
        }
        Refusal::TooMany => format!("; the limit is {} files", limits.files),
        Refusal::Missing if path.as_str().contains(['*', '?']) => {
            "; a path is literal, and no pattern".into()
        }
        _ => String::new(),
    };
    let failure = cause.failure(format!("the output {path:?} {refusal}{advice}"));
    Failure { path: Some(path), ..failure }
}

fn not_started(program: &str, errno: Errno) -> String {
    let advice = match errno {
        Errno::ENOENT => {
            "; the job's own files are in /app, and a script needs an interpreter that exists, \
             on a first line without CRLF"
        }
        Errno::ENOEXEC => "; a script must start with #!, with no BOM before it",
        Errno::EACCES => "; make it executable, or name its interpreter",
        _ => "",
    };
    format!("cannot start {program:?}: {}{advice}", errno.desc())
}

#[cfg(test)]
mod tests {
    use stillmade_policy::COMPUTE;
    use stillmade_protocol::worker::Outcome;

    use super::*;

    fn of(ending: RunEnding) -> Option<(Outcome, String)> {
        run_ending(&ending, "make", &COMPUTE.limits).map(|it| (it.outcome, it.failure.message))
    }

    #[test]
    fn only_status_zero_succeeds_and_only_the_workers_trouble_is_a_fault() {
        assert_eq!(of(RunEnding::with_code(RunEnd::Exited, 0)), None);
        for (ending, outcome, message) in [
            (
                RunEnding::with_code(RunEnd::Exited, 2),
                Outcome::Failed,
                "\"make\" exited with status 2",
            ),
            (RunEnding::with_code(RunEnd::Signaled, 15), Outcome::Failed, "SIGTERM ended \"make\""),
            (
                RunEnding::new(RunEnd::Memory),
                Outcome::Failed,
                "the job reached its limit of 512 MiB of memory",
            ),
            (RunEnding::with_detail(RunEnd::Fault, "no memory"), Outcome::Faulted, "no memory"),
        ] {
            assert_eq!(of(ending), Some((outcome, message.into())));
        }
    }
}
