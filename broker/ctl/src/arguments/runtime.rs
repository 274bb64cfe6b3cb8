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
    Plan(Wanted),
    /// Verify, seal and probe a release, and then let its name select it
    Install(Wanted),
    /// Hash a runtime's image, and install it again if it is damaged or missing
    Repair {
        #[command(flatten)]
        version: Version,
        /// Take it from this release, instead of the source (root)
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// Delete one version, unless a job or saved state needs it
    Remove {
        #[command(flatten)]
        version: Version,
        /// Even if revisions that are not current are bound to it (root)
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
    /// Open each placement's state on a runtime's newest version, and bind it to that (root)
    Upgrade(Upgrade),
    /// Stop a version's jobs, and refuse new ones (root)
    Block {
        #[command(flatten)]
        version: Version,
        /// What the host is told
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
pub struct Wanted {
    /// A runtime's name, or a .runtime file (root)
    #[arg(value_parser = release)]
    pub release: Release,
}

#[derive(Args)]
pub struct Upgrade {
    /// The runtime's name
    pub name: Name,
    /// Move the state of this version [default: all of the name's earlier ones]
    #[arg(long, value_name = "RUNTIME")]
    pub from: Vec<String>,
    /// Open the state with this operation [default: one that checks its state]
    #[arg(long, value_name = "NAME")]
    pub operation: Option<Name>,
    /// Only this project's placements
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
