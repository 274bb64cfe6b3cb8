//! The arguments of `stillmadectl author`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use stillmade_protocol::{CandidateId, Digest, Label, Name, RequestId, TurnId};

use super::{
    build::{named, named_digest},
    job::{Subdir, folder},
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Author {
    #[command(subcommand)]
    pub command: Option<AuthorCommand>,
    #[command(flatten)]
    pub new: NewCandidate,
    #[command(flatten)]
    pub provisions: Provisions,
}

#[derive(Args)]
pub struct NewCandidate {
    /// A Git URL, folder or bundle, or a sealed source's ID. Write ./NAME for a folder that is named like a command
    #[arg(required = true)]
    pub source: Option<PathBuf>,
    /// A commit ID, branch or tag [default: HEAD]
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    /// The folder with the root build files
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub subdir: Option<Subdir>,
    /// Fetch and build in this project, which is made if it is new
    #[arg(long, value_name = "NAME")]
    pub project: Option<Label>,
    /// Follow the earlier candidate if the same request was made under this ID. Requires --grant or
    /// --plan
    #[arg(long, value_name = "ID", conflicts_with = "account")]
    pub request_id: Option<RequestId>,
}

#[derive(Subcommand)]
pub enum AuthorCommand {
    /// Continue a draft candidate, supplying whatever it lacked
    Resume {
        /// The candidate's ID
        candidate: CandidateId,
        #[command(flatten)]
        provisions: Box<Provisions>,
    },
    /// Print a candidate's state and history
    Show {
        /// The candidate's ID
        candidate: CandidateId,
        /// Keep printing until the candidate has ended, even while it waits for a runtime
        #[arg(long, short)]
        follow: bool,
        /// Write plan.json, its files, and the review's receipt.json to this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// List the candidates, newest first
    List,
    /// Stop work on a candidate, and keep it as a draft
    Stop {
        /// The candidate's ID
        candidate: CandidateId,
    },
    /// Delete a candidate that has ended. Its turns stay in the record of spending
    Delete {
        /// The candidate's ID
        candidate: CandidateId,
    },
    /// Write an adapter for each repository in a list, and report the share admitted, the turns and
    /// the cost
    Evaluate {
        /// A JSON array of sources, or of {source, commit, subdir, baseline, runtime, native}
        list: PathBuf,
        #[command(flatten)]
        payment: Payment,
    },
    /// Show every turn with the model, and the total cost (root)
    Spend,
    /// Record the cost of a turn whose outcome is unknown, which unblocks calls to the model (root)
    Settle {
        /// The turn's ID
        turn: TurnId,
        /// The cost in the provider's own records [default: the whole amount reserved for the turn]
        #[arg(long, value_name = "DOLLARS", value_parser = micros)]
        cost: Option<u64>,
    },
}

#[derive(Args, Default)]
pub struct Payment {
    /// The account that pays for the model
    #[arg(long, value_name = "NAME", requires = "max_spend")]
    pub account: Option<Label>,
    /// The most that this command may spend
    #[arg(long, value_name = "DOLLARS", requires = "account", value_parser = micros)]
    pub max_spend: Option<u64>,
    /// Use an authoring grant that the host has made, instead of --account and --max-spend
    #[arg(long, value_name = "ID", conflicts_with = "account")]
    pub grant: Option<stillmade_protocol::GrantId>,
}

#[derive(Args, Default)]
pub struct Provisions {
    #[command(flatten)]
    pub payment: Payment,
    /// Try this plan first, at no cost. A file entry without "text" is read from the files/ folder
    /// beside the plan
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// A baseline file, which records what the original software does, for the review
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Write a native adapter even if there is a browser route
    #[arg(long)]
    pub native: bool,
    /// Build and run in this runtime, instead of the one that the plan asks for
    #[arg(long, value_name = "NAME")]
    pub runtime: Option<Name>,
    /// Build in the large profile
    #[arg(long)]
    pub large: bool,
    /// Offer an earlier build's install tree, by its receipt's digest, file or folder
    #[arg(long = "dependency", value_name = "NAME=BUILD", value_parser = named)]
    pub dependencies: Vec<(Name, String)>,
    /// Offer a source that stillmadectl source seal has sealed
    #[arg(long = "source-dependency", value_name = "NAME=ID", value_parser = named_digest)]
    pub source_dependencies: Vec<(Name, Digest)>,
    /// Offer data that stillmadectl source data has sealed
    #[arg(long, value_name = "NAME=ID", value_parser = named_digest)]
    pub data: Vec<(Name, Digest)>,
    /// Write plan.json, its files, and the review's receipt.json to this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

/// Parses dollars into millionths of a dollar. No float is used, so the amount is exact.
fn micros(text: &str) -> Result<u64, &'static str> {
    let text = text.trim_start_matches('$');
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<6}");
    let is_amount = fraction.len() <= 6
        && text.contains(|c: char| c.is_ascii_digit())
        && digits.chars().all(|c| c.is_ascii_digit());
    let micros = digits.parse().ok().filter(|_| is_amount);
    micros.ok_or("expected dollars, such as 0.50, with at most six decimals")
}

#[test]
fn dollars_are_read_exactly() {
    assert_eq!(["2", "$0.29", ".000001"].map(micros), [Ok(2_000_000), Ok(290_000), Ok(1)]);
    assert!(["", ".", "-1", "0,50", "1e3", "0.0000001"].map(micros).iter().all(Result::is_err));
}
