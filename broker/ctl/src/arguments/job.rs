//! The arguments of the commands that run a job.

use std::path::PathBuf;

use clap::Args;
use stillmade_protocol::{DebName, Invalid, Label, Name, RelativePath, RequestId};

pub(super) const PACKAGE_HELP: &str =
    "A folder with a stillmade.json, or the digest of one of the worker's packages";

#[derive(Args, Clone, Default)]
pub struct JobOptions {
    /// Write the outputs and receipt.json to this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Stop the job after this many seconds, which must be within its profile's limit
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u64>,
    /// Return the earlier job, if the same request was made under this ID
    #[arg(long, value_name = "ID")]
    pub request_id: Option<RequestId>,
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
    /// Lay this Debian package, and what it depends on, over the runtime
    #[arg(long = "with", value_name = "PACKAGE")]
    pub packages: Vec<DebName>,
    /// Put a build's install tree in /app, and add the packages that it needs. BUILD is the receipt of
    /// a build with --install: its digest, its file, or the --out folder
    #[arg(long)]
    pub build: Option<String>,
    #[command(flatten)]
    pub job: JobOptions,
    /// The program and its arguments, which are not passed through a shell
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Inputs {
    /// Set an input. VALUE is plain text for a text port, and JSON for any other port
    #[arg(long = "input", value_name = "PORT=VALUE", value_parser = assignment)]
    pub inputs: Vec<(String, String)>,
    /// Set an input from a file: an asset for a port of files, and UTF-8 text for any other port. A
    /// sequence takes a folder
    #[arg(long = "input-file", value_name = "PORT=FILE", value_parser = assignment)]
    pub input_files: Vec<(String, String)>,
}

#[derive(Args)]
pub struct RunOperation {
    #[arg(help = PACKAGE_HELP)]
    pub package: PathBuf,
    /// Allow a package that is not admitted. Not needed for a folder that was never reviewed
    #[arg(long)]
    pub development: bool,
    /// The operation, if the package has several
    #[arg(long, value_name = "NAME")]
    pub operation: Option<Name>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Run in this project, which is made if it is new, under a grant for this one job
    #[arg(long, value_name = "NAME", conflicts_with = "request_id")]
    pub project: Option<Label>,
    /// Restore and save the state of this placement
    #[arg(long, value_name = "NAME", requires = "project")]
    pub placement: Option<Label>,
    /// The actor on whose behalf the job runs, who also owns the project if it is new
    #[arg(long, value_name = "NAME", requires = "project", default_value = "stillmadectl")]
    pub actor: Label,
    #[command(flatten)]
    pub job: JobOptions,
}

/// The value of `--subdir`, where `None` is the top of the repository.
#[derive(Clone)]
pub struct Subdir(pub Option<RelativePath>);

pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, '=' and a value")?;
    Ok((name.into(), value.into()))
}

/// Parses a relative path. A leading `./` is accepted, because shell completion adds one.
pub(super) fn path(text: &str) -> Result<RelativePath, Invalid> {
    text.trim_start_matches("./").parse()
}

pub(super) fn file_or_folder(text: &str) -> Result<RelativePath, Invalid> {
    path(text.trim_end_matches('/'))
}

pub(super) fn folder(text: &str) -> Result<Subdir, Invalid> {
    match text.strip_suffix('/').unwrap_or(text) {
        "." => Ok(Subdir(None)),
        text => path(text).map(|path| Subdir(Some(path))),
    }
}
