//! The command line. These comments are its help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use stillmade_protocol::{
    ExecutionId, Invalid, Label, Name, RelativePath, RequestId, media::MediaType,
};

/// Build and run untrusted software on this StillMade worker.
#[derive(Parser)]
#[command(name = "stillmadectl", version, after_help = EXIT_STATUS)]
pub struct Arguments {
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 success; 1 the job or check failed; 2 the request was \
                           refused; 3 a worker fault or an unknown outcome.";

#[derive(Subcommand)]
pub enum Command {
    /// Build a commit of a Git repository, and return its artifacts
    Build(Build),
    /// Run one program in the sandbox, and print its output
    Exec(Exec),
    /// Run an operation of a compute package, and print its outputs
    Run(Run),
    /// Check that this worker can run jobs
    Doctor,
    /// Verify receipts
    #[command(subcommand)]
    Receipt(ReceiptCommand),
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
    /// Merge a backup into the store. No revocation or used request ID is forgotten (root)
    Restore {
        /// The archive, or - for standard input
        file: PathBuf,
        /// Leave each placement that has a state at it, instead of returning it to the backup's
        #[arg(long)]
        keep_newer: bool,
    },
    /// List the jobs whose outcome is unknown, or free the placement of one (root)
    Resolve {
        /// The job, whose processes are looked for again
        execution: Option<ExecutionId>,
        /// Free its placement even if they cannot be seen gone
        #[arg(long, requires = "execution")]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum MediaCommand {
    /// Decode a file in full, in the sandbox, as a job's output would be
    Check {
        /// A PNG, JSON or UTF-8 text file
        file: PathBuf,
        /// image/png, application/json or text/plain [default: by the file's extension]
        #[arg(long = "type", value_name = "TYPE")]
        media_type: Option<MediaType>,
    },
}

#[derive(Args)]
pub struct Gc {
    /// How long to keep results, events, and unused sources and packages [default: 30d]
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    pub keep_results: Option<u32>,
    /// How long to keep a blob that nothing refers to [default: 1d]
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    pub keep_uploads: Option<u32>,
}

#[derive(Subcommand)]
pub enum ReceiptCommand {
    /// Check a receipt's signature, and show what it attests
    Verify(Verify),
    /// Print this worker's public keys, to pin elsewhere
    Key,
}

#[derive(Args)]
pub struct JobOptions {
    /// Write the outputs and receipt.json to this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// End the job sooner than its profile would
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u64>,
    /// Return the earlier job, if the same request was made under this ID
    #[arg(long, value_name = "ID")]
    pub request_id: Option<RequestId>,
}

#[derive(Args)]
pub struct Build {
    /// A Git folder or bundle. Only what is committed is built
    pub source: PathBuf,
    /// A commit ID, branch or tag [default: HEAD]
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    /// The folder with the top CMakeLists.txt
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub subdir: Option<Folder>,
    /// Set a CMake cache variable
    #[arg(short = 'D', value_name = "K=V", value_parser = assignment)]
    pub definitions: Vec<(String, String)>,
    /// Build this target instead of the default ones
    #[arg(long = "target", value_name = "T")]
    pub targets: Vec<String>,
    /// Run CTest after building
    #[arg(long)]
    pub test: bool,
    /// Return this file, relative to the build folder
    #[arg(long = "artifact", value_name = "PATH", required = true, value_parser = path)]
    pub artifacts: Vec<RelativePath>,
    /// The runtime's name or digest [default: base]
    #[arg(long)]
    pub runtime: Option<String>,
    #[command(flatten)]
    pub job: JobOptions,
}

#[derive(Args)]
pub struct Exec {
    /// Put this file in /app, under its own name
    #[arg(long = "file", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Return this file, relative to /work
    #[arg(long = "output", value_name = "PATH", value_parser = path)]
    pub outputs: Vec<RelativePath>,
    /// The runtime's name or digest [default: base]
    #[arg(long)]
    pub runtime: Option<String>,
    #[command(flatten)]
    pub job: JobOptions,
    /// The program and its arguments. No shell reads them
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    /// A folder with a stillmade.json
    pub package: PathBuf,
    /// The operation, if the package has several
    #[arg(long, value_name = "NAME")]
    pub operation: Option<Name>,
    /// Give an input: as it is for a text port, and as JSON for any other
    #[arg(long = "input", value_name = "PORT=VALUE", value_parser = assignment)]
    pub inputs: Vec<(String, String)>,
    /// Give an input from a file: PNG for an image port, and UTF-8 for any other
    #[arg(long = "input-file", value_name = "PORT=FILE", value_parser = assignment)]
    pub input_files: Vec<(String, String)>,
    /// Run in this project, which is made if it is new, under a grant for this one job
    #[arg(long, value_name = "NAME", conflicts_with = "request_id")]
    pub project: Option<Label>,
    /// Restore and save the state of this placement
    #[arg(long, value_name = "NAME", requires = "project")]
    pub placement: Option<Label>,
    /// On whose behalf it runs, and who owns a new project
    #[arg(long, value_name = "NAME", requires = "project", default_value = "stillmadectl")]
    pub actor: Label,
    #[command(flatten)]
    pub job: JobOptions,
}

#[derive(Args)]
pub struct Verify {
    /// A receipt.json
    pub file: PathBuf,
    /// Trust the PEM keys in this file, instead of this worker's
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Also check the output files in this folder against the receipt
    #[arg(long, value_name = "DIR")]
    pub outputs: Option<PathBuf>,
}

/// `None` is the top.
#[derive(Clone)]
pub struct Folder(pub Option<RelativePath>);

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, '=' and a value")?;
    Ok((name.into(), value.into()))
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let units = [("s", 1), ("m", 60), ("h", 60 * 60), ("d", 24 * 60 * 60)];
    let read = |(unit, seconds)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds);
    let age = units.into_iter().find_map(read).or((text == "0").then_some(0));
    age.ok_or("expected 0, or a whole number with s, m, h or d")
}

/// Shells complete paths with `./` before them and `/` after.
fn path(text: &str) -> Result<RelativePath, Invalid> {
    text.trim_start_matches("./").parse()
}

fn folder(text: &str) -> Result<Folder, Invalid> {
    match text.strip_suffix('/').unwrap_or(text) {
        "." => Ok(Folder(None)),
        text => path(text).map(|path| Folder(Some(path))),
    }
}
