//! Defines the command line. clap turns the doc comments in this folder into `--help` and the
//! manual pages.

mod author;
mod build;
mod desktop;
mod job;
mod receipt;
mod runtime;
mod session;
mod source;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use stillmade_protocol::{ExecutionId, Label, media::MediaType};

pub use self::{
    author::*, build::*, desktop::*, job::*, receipt::*, runtime::*, session::*, source::*,
};

/// Build and run untrusted software on this StillMade worker.
#[derive(Parser)]
#[command(name = "stillmadectl", version, after_help = NOTES)]
pub struct Arguments {
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const NOTES: &str = "Exit status: 0 success; 1 the job or check failed; 2 the request was refused; \
                     3 a worker fault or an unknown outcome.\n\n\
                     STILLMADE_SOCKET names a forwarded socket, to use a worker on another machine.";

#[derive(Subcommand)]
pub enum Command {
    /// Build a commit of a Git repository, and return its artifacts
    Build(Box<Build>),
    /// Have a model write and repair an adapter for a repository, then review the result
    Author(Box<Author>),
    /// Run one program in the sandbox, and print its output
    Exec(Exec),
    /// Run an operation of a compute package, and print its outputs
    Run(RunOperation),
    /// Show an application in a browser, and save and export from it
    #[command(subcommand)]
    Session(SessionCommand),
    /// Render with a reviewed desktop tool, such as Natron
    #[command(subcommand)]
    Desktop(DesktopCommand),
    /// Verify and inspect sources
    #[command(subcommand)]
    Source(SourceCommand),
    /// Make, check, review and install packages
    #[command(subcommand)]
    Package(PackageCommand),
    /// Prepare a newly installed worker to run jobs (root)
    Setup,
    /// Test everything that this worker needs, and say how to fix each failure
    Doctor,
    /// Show the queue, the runtimes and the store
    Status,
    /// Print the worker's status in Prometheus's text format
    Metrics,
    /// List jobs, newest first
    Jobs(Jobs),
    /// Print a job's standard output and error
    Logs {
        /// The job's ID
        execution: ExecutionId,
        /// Keep printing until the job ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop a job, and wait until its processes are gone
    Cancel {
        /// The job's ID
        execution: ExecutionId,
    },
    /// Refuse new jobs, save and close the sessions, and wait for the other jobs to end (root)
    Drain {
        /// Stop waiting after this many seconds
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u32>,
        /// Take new jobs again
        #[arg(long, conflicts_with = "timeout")]
        resume: bool,
    },
    /// Open a shell in a fresh sandbox with a job's files. Nothing is published (root)
    Debug {
        /// The job's ID
        execution: ExecutionId,
        /// Run this instead of a shell
        #[arg(value_name = "PROGRAM", last = true)]
        command: Vec<String>,
    },
    /// Manage the images that jobs run in
    #[command(subcommand)]
    Runtime(RuntimeCommand),
    /// Verify, export and audit receipts
    #[command(subcommand)]
    Receipt(ReceiptCommand),
    /// Manage the keys that sign receipts
    #[command(subcommand)]
    Key(KeyCommand),
    /// Validate files
    #[command(subcommand)]
    Media(MediaCommand),
    /// Remove expired results, and the bytes that nothing needs (root)
    Gc(Gc),
    /// Check every hash, signature and reference in the store (root)
    Fsck,
    /// Write the whole store to one file, while it is in use (root)
    Backup {
        /// The archive to write, or - for standard output
        file: PathBuf,
    },
    /// Merge a backup into the store, keeping every revocation and used request ID (root)
    Restore {
        /// The archive, or - for standard input
        file: PathBuf,
        /// Keep each placement's current state, instead of returning it to the state in the backup
        #[arg(long)]
        keep_newer: bool,
    },
    /// List the jobs whose outcome is unknown, or resolve one to unblock its placement (root)
    Resolve {
        /// The job to resolve. The worker looks for its processes again
        execution: Option<ExecutionId>,
        /// Unblock the placement even if the job's processes cannot be confirmed gone
        #[arg(long, requires = "execution")]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum MediaCommand {
    /// Decode a file in full, in the sandbox, as a job's output would be
    Check {
        /// An image, sound, video, JSON or UTF-8 text file
        file: PathBuf,
        /// The type that the file must have, such as image/png [default: detected from the content]
        #[arg(long = "type", value_name = "TYPE")]
        media_type: Option<MediaType>,
    },
}

#[derive(Args)]
pub struct Gc {
    /// How long to keep results, events, and unused sources and packages [default: as in worker.toml, or 30d]
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    pub keep_results: Option<u32>,
    /// How long to keep a blob that nothing refers to [default: as in worker.toml, or 1d]
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    pub keep_uploads: Option<u32>,
}

#[derive(Args)]
pub struct Jobs {
    /// List only this project's jobs
    #[arg(long, value_name = "NAME")]
    pub project: Option<Label>,
    /// List only the jobs that have not ended
    #[arg(long)]
    pub active: bool,
    /// The most jobs to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: usize,
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let units = [("s", 1), ("m", 60), ("h", 60 * 60), ("d", 24 * 60 * 60)];
    let read = |(unit, seconds)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds);
    let age = units.into_iter().find_map(read).or((text == "0").then_some(0));
    age.ok_or("expected 0, or a whole number with s, m, h or d")
}
