//! The arguments that name a source.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use stillmade_protocol::{Label, RelativePath, worker::Data};

use super::job::{Subdir, file_or_folder, folder};

pub(super) const SOURCE_HELP: &str = "A Git URL, folder or bundle, a tar or ZIP archive, or a sealed source's ID. \
                                      Only what is committed counts";

#[derive(Subcommand)]
pub enum SourceCommand {
    /// Verify a commit, and print the ID to build it by
    Seal {
        #[arg(help = SOURCE_HELP)]
        source: PathBuf,
        #[command(flatten)]
        options: SourceOptions,
    },
    /// Seal whole trees of resource files, and print the ID for build --data
    Data {
        /// A Git URL, folder or bundle
        source: PathBuf,
        /// A commit ID, branch or tag [default: HEAD]
        #[arg(long, value_name = "ID")]
        commit: Option<String>,
        /// Include this folder or file
        #[arg(long = "tree", value_name = "PATH", required = true, value_parser = file_or_folder)]
        trees: Vec<RelativePath>,
        /// Include this notice too, besides the licence files found above the trees
        #[arg(long = "notice", value_name = "PATH", value_parser = file_or_folder)]
        notices: Vec<RelativePath>,
        /// The folder below /app at which the repository's top appears
        #[arg(long, value_name = "DIR", value_parser = file_or_folder)]
        folder: RelativePath,
        /// Set this environment variable to the path of --folder in the sandbox
        #[arg(long, value_name = "NAME")]
        variable: Option<String>,
        /// Point --variable at this selected file or folder instead
        #[arg(long, requires = "variable", value_parser = file_or_folder)]
        path: Option<RelativePath>,
        /// Fetch for this project
        #[arg(long, value_name = "NAME")]
        project: Option<Label>,
    },
    /// Name the build system and the Debian packages that a build would get, and any signs of a
    /// browser build or of native requirements. Runs nothing
    Preflight {
        #[arg(help = SOURCE_HELP)]
        source: PathBuf,
        /// The folder with the root build files
        #[arg(long, value_name = "DIR", value_parser = folder)]
        subdir: Option<Subdir>,
        #[command(flatten)]
        options: SourceOptions,
    },
    /// Show how much was fetched in the last 24 hours, and the limit
    Allowance {
        /// Show this project's allowance [default: the allowance of the jobs outside any project]
        #[arg(long, value_name = "NAME")]
        project: Option<Label>,
    },
}

#[derive(Args, Clone, Default)]
pub struct SourceOptions {
    /// A commit ID, branch or tag [default: HEAD]
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    /// A bundle with a submodule's commit, where SOURCE is a bundle
    #[arg(long = "submodule-bundle", value_name = "FILE")]
    pub submodule_bundles: Vec<PathBuf>,
    /// Leave this submodule out, or all with '*'. A build of the source is then marked as a probe
    #[arg(long = "without-submodule", value_name = "PATH", value_parser = file_or_folder)]
    pub without_submodules: Vec<RelativePath>,
    /// Whether a folder that lacks a submodule is refused, instead of being completed by a fetch.
    #[arg(skip)]
    pub stays_local: bool,
    /// The Git URL, folder or bundle that an archive came from
    #[arg(long, value_name = "SOURCE")]
    pub backed_by: Option<PathBuf>,
    /// Apply the edits in this file, a JSON list of {path, sha256, find, replace}
    #[arg(long, value_name = "FILE")]
    pub edits: Option<PathBuf>,
    /// Work in this project, which is made if it is new
    #[arg(long, value_name = "NAME")]
    pub project: Option<Label>,
    /// The command's own --timeout, in seconds, which bounds a fetch too.
    #[arg(skip)]
    pub timeout: Option<u64>,
    /// For `source data`, the trees to seal in place of the whole commit.
    #[arg(skip)]
    pub data: Option<Data>,
}
