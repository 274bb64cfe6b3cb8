//! What a kind of job supplies. Everything else about a job is the same for all kinds.

use stillmade_policy::{Profile, layout::TreeMount};
use stillmade_protocol::{
    Digest, Name, RelativePath,
    supervisor::Wanted,
    worker::{Failure, Log, Object},
};
use stillmade_receipt::{BuildFile, Claim, Source};

pub struct Plan {
    pub profile: &'static Profile,
    pub runtime: Digest,
    pub trees: Vec<(TreeMount, Tree)>,
    pub steps: Vec<Step>,
    /// Files to publish, as the caller named them.
    pub outputs: Vec<RelativePath>,
    /// The folder below `/work` that `outputs` are relative to.
    pub output_folder: Option<&'static str>,
    /// A file for the judge, which is captured even after a command has failed.
    pub report: Option<Wanted>,
    pub judge: Judge,
    pub provenance: Provenance,
}

#[derive(Clone)]
pub enum Tree {
    Stored(Digest),
    /// One small file, which the recorded request is enough to make again.
    File(RelativePath, Vec<u8>),
}

pub struct Step {
    /// What progress and failures call it.
    pub stage: &'static str,
    pub command: Vec<String>,
}

/// Turns what a job left into its typed outputs, or into the best account of its failure.
pub type Judge = Box<dyn Fn(Evidence<'_>) -> Result<Object, Failure> + Send + Sync>;

/// All of it but `failure` is the job's own word.
pub struct Evidence<'a> {
    /// Present if a command did not succeed.
    pub failure: Option<Failure>,
    pub report: Option<&'a [u8]>,
    pub stdout: &'a Log,
    pub stderr: &'a Log,
}

/// What the receipt says that the job was.
#[derive(Default)]
pub struct Provenance {
    pub claim: Claim,
    pub package: Option<Digest>,
    pub operation: Option<Name>,
    pub source: Option<Source>,
    pub build_file: Option<BuildFile>,
    pub inputs: Option<Digest>,
}

impl Plan {
    pub fn commands(&self) -> Vec<Vec<String>> {
        self.steps.iter().map(|step| step.command.clone()).collect()
    }

    /// Where an output lies, relative to `/work`.
    pub fn locate(
        &self,
        output: &RelativePath,
    ) -> Result<RelativePath, stillmade_protocol::Invalid> {
        self.output_folder.map_or(Ok(output.clone()), |folder| format!("{folder}/{output}").parse())
    }
}
