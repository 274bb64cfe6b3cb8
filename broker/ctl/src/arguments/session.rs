//! The arguments of `stillmadectl session`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use stillmade_protocol::{ExecutionId, Label, Name, RequestId};

use super::job::{Inputs, PACKAGE_HELP, assignment};

#[derive(Subcommand)]
pub enum SessionCommand {
    /// Start an interactive package, and print a link to it that lasts 15 minutes
    Open(OpenSession),
    /// Print a new link to a session, which lasts 15 minutes
    Link(Link),
    /// List the sessions that have not ended
    List {
        /// List only this project's sessions
        #[arg(long, value_name = "NAME")]
        project: Option<Label>,
    },
    /// Have the application save, and store that as a revision
    Save {
        /// The session's ID
        session: ExecutionId,
    },
    /// Have the application export, and print the outputs
    Export {
        /// The session's ID
        session: ExecutionId,
        /// The export, if the package has several
        #[arg(long, value_name = "NAME")]
        operation: Option<Name>,
        /// Write the outputs and receipt.json to this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Return the earlier export, if the same request was made under this ID
        #[arg(long, value_name = "ID")]
        request_id: Option<RequestId>,
    },
    /// Write what has been typed and clicked in a session that was opened with --record
    Recording {
        /// The session's ID
        session: ExecutionId,
        /// The file to write, for a baseline
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Save a session and end it. If the save fails, the session stays open
    Close {
        /// The session's ID
        #[arg(required_unless_present = "all")]
        session: Option<ExecutionId>,
        /// Close every session on the worker
        #[arg(long, conflicts_with = "session")]
        all: bool,
        /// End the session without saving
        #[arg(long)]
        discard: bool,
    },
}

#[derive(Args)]
pub struct OpenSession {
    #[arg(help = PACKAGE_HELP)]
    pub package: PathBuf,
    /// Allow a package that is not admitted. Not needed for a folder that was never reviewed
    #[arg(long)]
    pub development: bool,
    /// The project, which is made if it is new
    #[arg(long, value_name = "NAME", default_value = "stillmadectl")]
    pub project: Label,
    /// Restore and save the state of this placement [default: the package's name]
    #[arg(long, value_name = "NAME")]
    pub placement: Option<Label>,
    /// The actor who edits, and who owns the project if it is new
    #[arg(long, value_name = "NAME", default_value = "stillmadectl")]
    pub actor: Label,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Start from this file, as a new revision. PATH is one of the package's documents or assets
    #[arg(long = "import", value_name = "PATH=FILE", value_parser = assignment)]
    pub imports: Vec<(String, String)>,
    /// Record the editor's keys and clicks, for stillmadectl session recording
    #[arg(long)]
    pub record: bool,
    /// Start the original application alone, without the package's adapter, to record a baseline
    #[arg(long, conflicts_with = "imports")]
    pub original: bool,
    /// The command that starts the original [default: the one that the package shows]
    #[arg(last = true, requires = "original")]
    pub command: Vec<String>,
    /// Allow saving, but not exporting
    #[arg(long)]
    pub draft_only: bool,
    /// Let the editor copy and paste text between the browser and the application
    #[arg(long)]
    pub clipboard: bool,
    /// Save and end the session after this many seconds, which must be within its profile's limit
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u64>,
    /// Save and end the session after this many seconds without input
    #[arg(long, value_name = "SECONDS")]
    pub idle: Option<u32>,
}

#[derive(Args)]
pub struct Link {
    /// The session's ID
    pub session: ExecutionId,
    /// The actor who will use the link
    #[arg(long, value_name = "NAME", default_value = "stillmadectl")]
    pub actor: Label,
    /// Make a link that can watch but not edit
    #[arg(long, conflicts_with_all = ["take_over", "force"])]
    pub view: bool,
    /// Save the session, then take over from the current editor
    #[arg(long)]
    pub take_over: bool,
    /// Take over even if the session cannot be saved first
    #[arg(long)]
    pub force: bool,
}
