//! The plan that a kind of job gives the engine: what to run, and how to check what the run left.

use std::{net::TcpStream, sync::Arc, time::Duration};

use serde_json::{Value, json};
use stillmade_domain::JobError;
use stillmade_policy::{Profile, layout::TreeMount};
use stillmade_protocol::{
    AssetId, Digest, ExecutionId, Invalid, Label, Name, RelativePath,
    supervisor::Wanted,
    worker::{
        Asset, CacheUse, Error, Failure, Fetch, Findings, Frames, Log, Object, Origin, OutputFile,
        Permission, PinnedFile, Revision, Saved, Terms, Traffic,
    },
};
use stillmade_receipt::{BuildFile, Claim, Dependency, Document, Layer, Source};
use stillmade_store::{AppliedInputs, NewBlob, Store};

use crate::tree::{FileSource, MountTree};

pub struct JobPlan {
    pub run: RunPlan,
    pub provenance: Provenance,
    /// The revision whose files the job finds at `/restore`.
    pub restored: Option<Revision>,
    /// Blobs and trees that must not be collected before the job ends.
    pub needs: Vec<Digest>,
    pub caching: Option<CachePolicy>,
    /// The preparation comes with the name of its stage.
    pub preparation: Option<(&'static str, Preparation)>,
}

/// Does the broker's own part of a job, such as a download, and returns the job's first step. The
/// function is given the job's ID, the planned run, and a way to report progress that fails once the
/// job is halted.
pub type Preparation = Box<
    dyn FnOnce(&Store, ExecutionId, RunPlan, ReportProgress) -> Result<NextStep, JobError>
        + Send
        + Sync,
>;
pub type ReportProgress<'a> = &'a (dyn Fn(Frames) -> Result<(), JobError> + Sync);

/// A job that must succeed before a run can start.
#[derive(Clone)]
pub struct Prerequisite {
    /// The stage of the job that waits.
    pub stage: &'static str,
    /// Whether the work belongs to the waiting job's project, or else is shared by all projects.
    pub is_in_project: bool,
    pub plan: Arc<PlanPrerequisite>,
}

/// Returns `None` if the work is done already.
type PlanPrerequisite = dyn Fn(&Store) -> Result<Option<JobPlan>, Error> + Send + Sync;

/// The work of one sandbox. A job has one such run or several.
pub struct RunPlan {
    pub profile: Profile,
    pub runtime: Digest,
    pub trees: Vec<(TreeMount, MountTree)>,
    pub steps: Vec<Step>,
    /// Files to capture if every step succeeds, as the caller named them.
    pub outputs: Vec<Wanted>,
    /// The folder below `/work` that `outputs` are relative to.
    pub output_folder: Option<String>,
    /// A file for the result check, which is captured even after a command has failed.
    pub report: Option<Wanted>,
    pub check: ResultCheck,
    /// The files that make up the run's state, and their check. Without these, no checkpoint is allowed.
    pub checkpoint: Option<(Vec<Wanted>, StateCheck)>,
    pub proxy: Option<Proxy>,
    /// A later run's wall limit, below its profile's. A job's first run has the request's limit.
    pub timeout_seconds: Option<u64>,
    /// How many frames a render has. Each line of the run's standard output stands for one frame.
    pub frames: Option<u64>,
    /// Whether the run needs a new sandbox, and must not take a spare one.
    pub is_fresh: bool,
    /// Whether a decode has any video to read, which can take long however small the file is.
    pub reads_video: bool,
    pub prerequisites: Vec<Prerequisite>,
}

/// A fetch's only way to the network.
pub struct Proxy {
    /// The traffic of the job's earlier runs, which takes the place of what they reserved.
    pub used: Traffic,
    /// The most traffic that this run can cause, which is reserved before the run's commands start.
    pub most: Traffic,
    /// What the job's project may use in 24 hours.
    pub allowance: Traffic,
    /// This function answers one connection, and may block.
    pub serve: Arc<dyn Fn(TcpStream) + Send + Sync>,
}

/// Jobs with the same key have the same outputs, so they run one at a time and share a result.
#[derive(Clone, Copy)]
pub struct CachePolicy {
    pub key: Digest,
    pub usage: CacheUse,
}

impl CachePolicy {
    /// `work` describes all that the outputs depend on. Each project has keys of its own, because a
    /// stored result, or a wait for one, would show a project what another has asked for.
    pub fn new(project: Option<&Label>, work: &Value, usage: CacheUse) -> Self {
        Self { key: stillmade_receipt::digest(&json!({"project": project, "work": work})), usage }
    }
}

#[derive(Clone)]
pub struct Step {
    /// The step's name in progress reports and failures.
    pub stage: &'static str,
    pub command: Vec<String>,
    /// The program that a failure names, which is not the command's first word if that is a launcher.
    pub program: String,
}

impl Step {
    pub fn new(stage: &'static str, command: Vec<String>) -> Self {
        Self { stage, program: command.first().cloned().unwrap_or_default(), command }
    }
}

/// Turns what a run left into outputs, a further run, or the best account of its failure.
pub type ResultCheck =
    Box<dyn FnOnce(&Store, RunResult) -> Result<NextStep, JobError> + Send + Sync>;

/// Turns what a checkpoint captured into outputs that have a state.
pub type StateCheck = Arc<dyn Fn(&Store, Captured) -> Result<JobOutputs, JobError> + Send + Sync>;

/// What a run left. The job's own code wrote the report, the files and the logs, so none is trusted.
pub struct RunResult {
    pub execution: ExecutionId,
    /// The index of the last step that ran.
    pub step: usize,
    pub elapsed: Duration,
    /// This is present if a command did not succeed.
    pub failure: Option<Failure>,
    pub report: Option<Vec<u8>>,
    pub captured: Captured,
    pub stdout: Log,
    pub stderr: Log,
}

/// Files that have been stored and read back, and have no name in the store yet.
pub type Captured = Vec<(OutputFile, NewBlob)>;

pub enum NextStep {
    Accept(Box<JobOutputs>),
    /// Another run must come first, such as a decoder's. That run's check decides what follows.
    Run(Box<RunPlan>),
}

/// What a job has made, after its check and before its acceptance.
#[derive(Default)]
pub struct JobOutputs {
    pub outputs: Object,
    pub files: Vec<OutputFile>,
    pub assets: Vec<Asset>,
    pub state: Option<NewState>,
    /// The inputs that a placement has once these are accepted.
    pub applied: Option<AppliedInputs>,
    /// The blobs of the files and of the state that have no name in the store yet.
    pub blobs: Vec<NewBlob>,
    pub findings: Findings,
}

pub struct NewState {
    pub saved: Saved,
    pub origin: Origin,
}

/// What the receipt says that the job was.
pub struct Provenance {
    pub claim: Claim,
    pub layer: Option<Arc<Layer>>,
    pub package: Option<Digest>,
    pub operation: Option<Name>,
    pub source: Option<Source>,
    pub build_file: Option<BuildFile>,
    pub build: Option<Digest>,
    pub dependencies: Option<Vec<Dependency>>,
    pub downloads: Option<Vec<PinnedFile>>,
    pub data: Option<Vec<Source>>,
    pub fetch: Option<Fetch>,
    pub document: Option<Document>,
    /// The receipt that admitted the job's package.
    pub admission: Option<Digest>,
    pub inputs: Digest,
    pub export_contract: Digest,
    pub permissions: Vec<Permission>,
    /// The project's assets that the job reads.
    pub assets: Vec<AssetId>,
}

impl Provenance {
    pub fn new(claim: Claim, inputs: Digest, export_contract: Digest) -> Self {
        let (package, operation, source, build_file, build, permissions, assets) =
            Default::default();
        let (dependencies, data, fetch, document, admission) = Default::default();
        Self {
            dependencies,
            downloads: None,
            data,
            fetch,
            document,
            admission,
            claim,
            layer: None,
            package,
            operation,
            source,
            build_file,
            build,
            inputs,
            export_contract,
            permissions,
            assets,
        }
    }
}

impl JobPlan {
    pub fn new(run: RunPlan, provenance: Provenance, needs: Vec<Digest>) -> Self {
        Self { run, provenance, restored: None, needs, caching: None, preparation: None }
    }

    pub fn terms(&self) -> Terms {
        let Provenance { package, build, inputs, export_contract, .. } = self.provenance;
        Terms {
            package,
            source: self.provenance.source.as_ref().map(stillmade_receipt::digest),
            build,
            runtime: self.run.runtime,
            profile: self.run.profile.name.into(),
            inputs,
            document: self.provenance.document.as_ref().map(|it| it.state),
            export_contract,
            permissions: self.provenance.permissions.clone(),
            layer: self.provenance.layer.as_ref().map(|it| it.id),
        }
    }

    /// Estimates how much memory the plan takes while its job waits.
    pub(crate) fn memory_bytes(&self) -> usize {
        const BYTES_PER_FILE: usize = 512;
        let files = self.run.trees.iter().flat_map(|(_, tree)| tree.loose_files());
        let weigh = |(_, bytes): &(_, FileSource)| match bytes {
            FileSource::Inline(bytes) => BYTES_PER_FILE + bytes.len(),
            _ => BYTES_PER_FILE,
        };
        files.map(weigh).sum()
    }
}

impl RunPlan {
    /// Plans a run that is given no files and returns none.
    pub fn new(profile: Profile, runtime: Digest, steps: Vec<Step>, check: ResultCheck) -> Self {
        let (trees, outputs, output_folder, report, checkpoint, proxy, timeout_seconds, frames) =
            Default::default();
        Self {
            profile,
            runtime,
            trees,
            steps,
            outputs,
            output_folder,
            report,
            check,
            checkpoint,
            proxy,
            timeout_seconds,
            frames,
            is_fresh: false,
            reads_video: false,
            prerequisites: Vec::new(),
        }
    }

    pub fn commands(&self) -> Vec<Vec<String>> {
        self.steps.iter().map(|step| step.command.clone()).collect()
    }

    /// Where an output lies, relative to `/work`.
    pub fn locate(&self, output: &RelativePath) -> Result<RelativePath, Invalid> {
        let folder = self.output_folder.as_ref();
        folder.map_or(Ok(output.clone()), |folder| format!("{folder}/{output}").parse())
    }

    /// The length of the loose files at `/inputs`.
    pub(crate) fn input_bytes(&self) -> u64 {
        let inputs = self.trees.iter().filter(|(mount, _)| *mount == TreeMount::Inputs);
        inputs.flat_map(|(_, tree)| tree.loose_files()).map(|(file, _)| file.length).sum()
    }

    pub(crate) fn located_outputs(&self) -> Result<Vec<Wanted>, JobError> {
        let locate = |it: &Wanted| self.locate(&it.path).map(|path| Wanted { path, ..it.clone() });
        self.outputs.iter().map(locate).collect::<Result<_, _>>().map_err(JobError::fault)
    }
}

impl JobOutputs {
    /// Makes every captured file an output, unchecked.
    pub fn of_files(captured: Captured) -> Self {
        let (files, blobs) = captured.into_iter().unzip();
        Self { files, blobs, ..Self::default() }
    }
}

impl From<JobOutputs> for NextStep {
    fn from(outputs: JobOutputs) -> Self {
        Self::Accept(outputs.into())
    }
}
