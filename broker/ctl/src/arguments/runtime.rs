//! The arguments of `runtime`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use stillmade_protocol::{Invalid, Label, Name};

#[derive(Subcommand)]
pub enum RuntimeCommand {
    /// List every version of every runtime
    List,
    /// Show a runtime's packages and data, with their licences
    Show(Version),
    /// Show what installing would download and store, and whether it fits
    Plan(ReleaseArgument),
    /// Verify, install and test a release, and make it the version that the runtime's name selects
    Install(ReleaseArgument),
    /// Hash a runtime's image, and install it again if it is damaged or missing
    Repair {
        #[command(flatten)]
        version: Version,
        /// Take the image from this release file, instead of the configured source (root)
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// Delete one version, unless a job or saved state needs it
    Remove {
        #[command(flatten)]
        version: Version,
        /// Delete the version even if earlier revisions of saved state need it (root)
        #[arg(long)]
        despite_history: bool,
    },
    /// Build a recipe into a signed release (root)
    Build {
        /// A recipe's name, or its .toml file
        recipe: String,
        /// The folder for the release [default: /var/lib/stillmade/releases]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Move saved state to a runtime's newest version, after checking that it opens there (root)
    Upgrade(Upgrade),
    /// Stop a version's jobs, and refuse new ones (root)
    Block {
        #[command(flatten)]
        version: Version,
        /// The reason, which is shown to the host
        #[arg(long, value_name = "TEXT", default_value = "no reason was given")]
        reason: Label,
    },
    /// Allow a blocked version again (root)
    Unblock(Version),
    /// List the placements, packages and jobs that need a version (root)
    Dependents(Version),
}

#[derive(Args)]
pub struct Version {
    /// A runtime's name, or one version's digest
    pub runtime: String,
}

#[derive(Args)]
pub struct ReleaseArgument {
    /// A runtime's name, or a .runtime file (root)
    #[arg(value_parser = release)]
    pub release: Release,
}

#[derive(Args)]
pub struct Upgrade {
    /// The runtime's name
    pub name: Name,
    /// Move the state that is bound to this version [default: every earlier version of the runtime]
    #[arg(long, value_name = "RUNTIME")]
    pub from: Vec<String>,
    /// Open the state with this operation [default: one that checks its state]
    #[arg(long, value_name = "NAME")]
    pub operation: Option<Name>,
    /// Move only this project's placements
    #[arg(long, value_name = "NAME")]
    pub project: Option<Label>,
}

#[derive(Clone)]
pub enum Release {
    Named(Name),
    File(PathBuf),
}

fn release(text: &str) -> Result<Release, Invalid> {
    match text.contains('/') || text.ends_with(".runtime") {
        true => Ok(Release::File(text.into())),
        false => text.parse().map(Release::Named),
    }
}
