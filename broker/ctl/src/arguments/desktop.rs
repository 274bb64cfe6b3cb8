//! The arguments of the commands about desktop packages and their tools.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use stillmade_protocol::Label;

use super::job::{Inputs, Subdir, folder};

pub(super) const DESKTOP_PACKAGE_HELP: &str =
    "A desktop package: its JSON file, its folder, or an archive of that";

#[derive(Subcommand)]
pub enum DesktopCommand {
    /// List the reviewed tools, and whether each is ready on this worker
    Tools,
    /// Store a tool's document with its assets, and print the name to pass as the projectId input
    Import(Import),
    /// Run a desktop package's action, and print its outputs
    Render(Render),
    /// Test a tool by rendering a document with an effect and checking the frames (root)
    Accept {
        /// The tool's ID
        tool: String,
    },
}

#[derive(Args)]
pub struct Import {
    /// The document, such as a Natron or MLT project file
    pub document: PathBuf,
    /// A file, or a whole folder, that the document refers to
    #[arg(long = "asset", value_name = "PATH")]
    pub assets: Vec<PathBuf>,
    /// The tool's ID
    #[arg(long, value_name = "ID")]
    pub tool: String,
    /// The placement that stores the document [default: the file's name, without its extension]
    #[arg(long, value_name = "NAME")]
    pub placement: Option<Label>,
    /// The project, which is made if it is new
    #[arg(long, value_name = "NAME", default_value = "stillmadectl")]
    pub project: Label,
}

#[derive(Args)]
pub struct Render {
    #[command(flatten)]
    pub origin: PackageOrigin,
    #[command(flatten)]
    pub inputs: Inputs,
    /// The project with the document
    #[arg(long, value_name = "NAME", default_value = "stillmadectl")]
    pub project: Label,
    /// Write the video and receipt.json to this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Stop the render after this many seconds, which must be within its profile's limit
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u64>,
}

#[derive(Args)]
pub struct PackageOrigin {
    #[arg(help = format!("{DESKTOP_PACKAGE_HELP}; or a Git URL"))]
    pub package: PathBuf,
    /// Take the package from this commit, branch or tag. PACKAGE is then a Git URL, folder or
    /// bundle
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    /// The package's folder in the repository or archive
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub subdir: Option<Subdir>,
}
