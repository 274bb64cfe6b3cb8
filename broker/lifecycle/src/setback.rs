//! Names the outcome and cause of whatever keeps a job from succeeding. There is no I/O here.

use std::{fmt::Display, io, time::Duration};

use nix::{errno::Errno, sys::signal::Signal};
use stillmade_policy::{Limits, OutputLimits};
use stillmade_protocol::{
    RelativePath,
    supervisor::{Cause, Ending, Error, Refusal},
    varlink::CallError,
    worker::{self, Failure, Outcome},
};

use crate::Step;

#[derive(Clone, Debug)]
pub struct Setback {
    pub outcome: Outcome,
    pub failure: Failure,
}

impl Setback {
    fn new(outcome: Outcome, cause: &str, message: impl Display) -> Self {
        let retryable = matches!(outcome, Outcome::Interrupted | Outcome::Faulted);
        Self { outcome, failure: Failure { retryable, ..Failure::new(cause, message) } }
    }

    pub fn cancelled() -> Self {
        Self::new(Outcome::Cancelled, "cancelled", "the job was cancelled")
    }

    /// Whether the host asked for it. A lost grant or a conflict has the same outcome.
    pub fn is_cancellation(&self) -> bool {
        self.failure.cause == Self::cancelled().failure.cause
    }

    pub fn fault(message: impl Display) -> Self {
        Self::new(Outcome::Faulted, "worker-fault", message)
    }

    pub fn broker_restarted() -> Self {
        let message = "the broker stopped before the job ended; its result was not accepted";
        Self::new(Outcome::Interrupted, "broker-restarted", message)
    }

    /// Not retryable, because it may have been accepted after the backup.
    pub fn restored_unfinished() -> Self {
        let message =
            "the job had not ended when the backup was made; a later one may have its result";
        Self {
            outcome: Outcome::Interrupted,
            failure: Failure::new("restored-unfinished", message),
        }
    }

    pub fn supervisor_lost() -> Self {
        let message = "the supervisor stopped before the job ended; its result was not accepted";
        Self::new(Outcome::Interrupted, "supervisor-lost", message)
    }

    pub fn decoder_late(patience: Duration) -> Self {
        let message = format!(
            "the outputs were not decoded within {} s, so the session goes on",
            patience.as_secs()
        );
        Self::new(Outcome::Faulted, "decoder-late", message)
    }

    pub fn unconfirmed(reason: impl Display) -> Self {
        let message =
            format!("the job's processes may still exist: {reason}; see stillmadectl resolve");
        Self::new(Outcome::Unknown, "end-not-observed", message)
    }

    /// `None` if the last command succeeded.
    pub fn of_ending(ending: &Ending, step: &Step, limits: &Limits) -> Option<Self> {
        let (program, code) = (&step.command[0], ending.code.unwrap_or_default());
        let detail = ending.detail.as_deref().unwrap_or_default();
        let limit = |cause, amount: u64, unit| {
            Failure::new(cause, format!("the job reached its limit of {amount} {unit}"))
        };
        let failure = match ending.cause {
            Cause::Exited if code == 0 => return None,
            Cause::Exited => Failure {
                exit_code: Some(code),
                ..Failure::new("exit-status", format!("{program:?} exited with status {code}"))
            },
            Cause::Signaled => {
                let name =
                    Signal::try_from(code).map_or(format!("signal {code}"), |it| it.to_string());
                Failure {
                    signal: Some(code),
                    ..Failure::new("signal", format!("{name} ended {program:?}"))
                }
            }
            Cause::NotStarted => {
                Failure::new("not-started", not_started(program, Errno::from_raw(code)))
            }
            Cause::Memory => limit("memory-limit", limits.memory_bytes >> 20, "MiB of memory"),
            Cause::Tasks => limit("task-limit", limits.tasks, "processes and threads"),
            Cause::Scratch => limit("scratch-limit", limits.scratch_bytes >> 20, "MiB of files"),
            Cause::Inodes => limit("inode-limit", limits.scratch_inodes, "files and folders"),
            Cause::Wall => limit("wall-limit", limits.wall_seconds, "s of wall time"),
            Cause::GateLost => {
                Failure::new("gate-lost", format!("the job lost its PID 1: {detail}"))
            }
            Cause::DisplayLost => {
                Failure::new("display-lost", format!("the display is gone: {detail}"))
            }
            Cause::Stopping => return Some(Self::supervisor_lost()),
            Cause::Fault => return Some(Self::fault(detail)),
        };
        Some(failure.into())
    }

    pub fn of_output(path: RelativePath, refusal: Refusal, limits: &OutputLimits) -> Self {
        let cause = match refusal {
            Refusal::Missing => "output-missing",
            Refusal::Link => "output-link",
            Refusal::NotRegular => "output-not-regular",
            Refusal::OutsideScratch => "output-outside-scratch",
            Refusal::Aliased => "output-aliased",
            Refusal::TooLarge => "output-too-large",
            Refusal::TooMany => "output-too-many",
            Refusal::BadName => "output-bad-name",
            Refusal::ChangedEarlier => "output-stale",
            Refusal::ChangedLater => "output-unsettled",
        };
        let mut message = format!("the output {path:?} {refusal}");
        if refusal == Refusal::TooLarge {
            let [each, all] =
                [limits.file_bytes, limits.total_bytes].map(|bytes| match bytes >> 20 {
                    0 => format!("{bytes} bytes"),
                    mib => format!("{mib} MiB"),
                });
            message += &format!("; the limit is {each} for it and {all} for all outputs");
        }
        if refusal == Refusal::Missing && path.as_str().contains(['*', '?']) {
            message += "; a path is literal, and no pattern";
        }
        if refusal == Refusal::TooMany {
            message += &format!("; the limit is {} files", limits.files);
        }
        Failure { path: Some(path), ..Failure::new(cause, message) }.into()
    }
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

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        // A capture reports these as failures, because a session goes on after them.
        let is_workers = matches!(failure.cause.as_str(), "disk-full" | "storage-fault");
        Self { outcome: if is_workers { Outcome::Faulted } else { Outcome::Failed }, failure }
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        worker::Error::from(error).into()
    }
}

/// What would have refused a job at submission ends it when it comes later.
impl From<worker::Error> for Setback {
    fn from(error: worker::Error) -> Self {
        use worker::Error::*;
        let (outcome, cause) = match &error {
            GrantRefused { cause, .. }
            | RuntimeRefused { cause, .. }
            | NotAdmitted { cause, .. } => (Outcome::Cancelled, cause.as_str()),
            StaleRevision { .. } => (Outcome::Cancelled, "stale-revision"),
            PlacementChanged { .. } => (Outcome::Cancelled, "placement-changed"),
            PlacementBlocked { .. } => (Outcome::Cancelled, "placement-blocked"),
            QuotaExceeded { .. } => (Outcome::Failed, "storage-quota"),
            DiskFull { .. } => (Outcome::Faulted, "disk-full"),
            Fault { .. } => (Outcome::Faulted, "storage-fault"),
            _ => (Outcome::Faulted, "worker-fault"),
        };
        Self::new(outcome, cause, &error)
    }
}

impl From<CallError<Error>> for Setback {
    fn from(error: CallError<Error>) -> Self {
        let cause = match error {
            CallError::Lost(_) => return Self::supervisor_lost(),
            CallError::Refused(Error::PolicyMismatch { .. }) => "policy-mismatch",
            CallError::Refused(Error::TreeMismatch { .. }) => "storage-fault",
            CallError::Refused(Error::DiskFull { .. }) => "disk-full",
            CallError::Refused(_) => "worker-fault",
        };
        Self::new(Outcome::Faulted, cause, error)
    }
}

#[cfg(test)]
mod tests {
    use stillmade_policy::COMPUTE;

    use super::*;

    fn of(ending: Ending) -> Option<(Outcome, String)> {
        let step = Step { stage: "run", command: vec!["make".into()] };
        Setback::of_ending(&ending, &step, &COMPUTE.limits)
            .map(|it| (it.outcome, it.failure.message))
    }

    #[test]
    fn only_status_zero_succeeds_and_only_the_workers_trouble_is_a_fault() {
        assert_eq!(of(Ending::with_code(Cause::Exited, 0)), None);
        for (ending, outcome, message) in [
            (Ending::with_code(Cause::Exited, 2), Outcome::Failed, "\"make\" exited with status 2"),
            (Ending::with_code(Cause::Signaled, 15), Outcome::Failed, "SIGTERM ended \"make\""),
            (
                Ending::new(Cause::Memory),
                Outcome::Failed,
                "the job reached its limit of 512 MiB of memory",
            ),
            (Ending::with_detail(Cause::Fault, "no memory"), Outcome::Faulted, "no memory"),
        ] {
            assert_eq!(of(ending), Some((outcome, message.into())));
        }
    }
}
