//! The types of `io.stillmade.Supervisor`, which are generated from its `.varlink` file.
//!
//! The supervisor deals in runs. A run is one use of one sandbox, and one job of the broker's can
//! take several runs.

use std::fmt;

use crate::{RelativePath, json, runtime};

include!(concat!(env!("OUT_DIR"), "/supervisor.rs"));

pub const SOCKET: &str = "/run/stillmade/supervisor.sock";

impl RunEnding {
    pub fn new(cause: Cause) -> Self {
        Self { cause, code: None, detail: None }
    }

    pub fn with_code(cause: Cause, code: i32) -> Self {
        Self { code: Some(code), ..Self::new(cause) }
    }

    pub fn with_detail(cause: Cause, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..Self::new(cause) }
    }
}

impl Wanted {
    /// The most files that one capture takes from all the folders that set `max_files`, such as a
    /// state's assets folder. These files do not count toward the profile's number of output files.
    pub const MAX_FOLDER_FILES: u64 = 10_000;

    pub fn file(path: RelativePath) -> Self {
        Self { path, max_bytes: None, optional: None, folder: None, max_files: None, changed: None }
    }

    /// Requires the file to have last changed within `period`. A folder is exempt, because its
    /// files may be of any age.
    pub fn changed_within(self, period: Option<Period>) -> Self {
        Self { changed: period.filter(|_| self.folder != Some(true)), ..self }
    }
}

/// The text completes a sentence whose subject is the refused file.
///
/// "Scratch" is the job's writable file system. "This request" is a request to a session's adapter
/// to save or export, and "the acknowledgement" is the adapter's reply that it has finished.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "does not exist",
            Self::Link => "is a symbolic link or lies behind one; name the file itself",
            Self::NotRegular => "is not a regular file",
            Self::OutsideScratch => "lies outside the job's scratch",
            Self::Aliased => "is the same file as another output",
            Self::TooLarge => "is too large",
            Self::TooMany => "is one file too many",
            Self::BadName => "holds a name that is not UTF-8, or a path that is too long",
            Self::ChangedEarlier => "was not written for this request",
            Self::ChangedLater => "was still being written after the acknowledgement",
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidRequest { field, reason } => {
                write!(f, "{}", json::Error::new(field, reason))
            }
            Self::RequestTooLarge { limit } => {
                write!(f, "the request is longer than {limit} bytes")
            }
            Self::OutOfOrder { phase } => {
                write!(f, "the call does not fit the run's phase, which is {phase}")
            }
            Self::Busy { profile } => write!(f, "no slot of {profile} is free"),
            Self::PolicyMismatch { reason } => {
                write!(f, "the sandbox differs from its profile: {reason}")
            }
            Self::TreeMismatch { reason } => {
                write!(f, "a tree does not match its inventory: {reason}")
            }
            Self::OutputRefused { path, refusal } => write!(f, "the output {path:?} {refusal}"),
            Self::Ended { ending } => {
                write!(f, "the run was killed ({})", serde_json::json!(ending.cause))
            }
            // The supervisor could not confirm that all of the run's processes are gone, so it
            // keeps the run's fence, which stops the run's slot and account from being reused.
            Self::StillFenced { reason } => write!(f, "the run could not be seen empty: {reason}"),
            Self::RuntimeRefused { reason, .. }
            | Self::DiskFull { reason }
            | Self::Fault { reason } => write!(f, "{reason}"),
        }
    }
}

/// Checks that the commands fit the limits of `execve` and of one message.
pub fn check_commands(commands: &[Vec<String>]) -> Result<(), String> {
    /// The worker chooses this limit, which leaves room for all the steps of a build.
    const MAX_COMMANDS: usize = 16;
    /// `execve` also counts a pointer for each argument, so even empty arguments need a limit.
    const MAX_ARGUMENTS: usize = 16_384;
    /// This is Linux's `MAX_ARG_STRLEN`, less the terminating NUL.
    const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
    /// This is a quarter of the 2 MiB that `execve` usually allows. The arguments also fit in one
    /// 4 MiB message, even if JSON escapes every byte as six.
    const MAX_TOTAL_BYTES: usize = 512 << 10;

    let arguments = || commands.iter().flatten();
    if !(1..=MAX_COMMANDS).contains(&commands.len()) {
        Err(format!("a run has 1 to {MAX_COMMANDS} commands"))
    } else if commands.iter().any(|command| command.first().is_none_or(String::is_empty)) {
        Err("a command must start with a program".into())
    } else if arguments().any(|argument| argument.contains('\0')) {
        Err("an argument cannot contain a NUL".into())
    } else if arguments().any(|argument| argument.len() > MAX_ARGUMENT_BYTES) {
        Err(format!("an argument has at most {MAX_ARGUMENT_BYTES} bytes; pass a file instead"))
    } else if arguments().count() > MAX_ARGUMENTS {
        Err(format!("there are more than {MAX_ARGUMENTS} arguments"))
    } else if arguments().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES {
        Err(format!("the arguments have more than {MAX_TOTAL_BYTES} bytes; pass a file instead"))
    } else {
        Ok(())
    }
}

impl From<runtime::Refusal> for Error {
    fn from(runtime::Refusal { cause, reason }: runtime::Refusal) -> Self {
        Self::RuntimeRefused { cause, reason }
    }
}
