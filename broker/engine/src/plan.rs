//! What a kind of job supplies. Everything else about a job is the same for all kinds.

use std::{net::TcpStream, sync::Arc, time::Duration};

use stillmade_policy::{Profile, layout::TreeMount};
use stillmade_protocol::{
    AssetId, Digest, ExecutionId, Invalid, Name, RelativePath,
    supervisor::Wanted,
    worker::{
        Asset, CacheUse, Failure, Fetch, Findings, Log, Object, Origin, OutputFile, Permission,
        Revision, Saved, Terms, Traffic,
    },
};
use stillmade_receipt::{BuildFile, Claim, Dependency, Document, Source};
use stillmade_store::{Applied, NewBlob, Store};

use crate::{FileSource, JobError, MountTree};

pub struct JobPlan {
    pub run: RunPlan,
    pub provenance: Provenance,
    /// The revision at `/restore`.
    pub restored: Option<Revision>,
    /// Blobs and trees that must not be collected before the job ends.
    pub needs: Vec<Digest>,
    pub caching: Option<Caching>,
}

/// One sandbox's work.
pub struct RunPlan {
    pub profile: Profile,
    pub runtime: Digest,
    pub trees: Vec<(TreeMount, MountTree)>,
    pub steps: Vec<Step>,
    /// Files to capture if every step succeeds, as the caller named them.
    pub outputs: Vec<Wanted>,
    /// The folder below `/work` that `outputs` are relative to.
    pub output_folder: Option<String>,
    /// A file for the judge, which is captured even after a command has failed.
    pub report: Option<Wanted>,
    pub judge: ResultCheck,
    /// What to capture when the host asks for a checkpoint, if it may.
    pub checkpoint: Option<(Vec<Wanted>, StateCheck)>,
    pub proxy: Option<Proxy>,
    /// For a job's later run: a wall limit below the profile's. The first has the request's.
    pub timeout_seconds: Option<u64>,
    /// For a render: how many frames it has. Each line of its standard output stands for one.
    pub frames: Option<u64>,
    /// Whether it must not take a spare.
    pub is_fresh: bool,
    /// For a decode: whether any of its files is a video, which can take long however small it is.
    pub reads_video: bool,
}

/// The way out of a run that has one.
pub struct Proxy {
    /// What the job's earlier runs have let through. It takes the place of what they reserved.
    pub used: Traffic,
    /// What it will let through at most, which is reserved before the run is released.
    pub most: Traffic,
    /// What the job's project may use in 24 hours.
    pub allowance: Traffic,
    /// Answers one connection. It may block.
    pub serve: Arc<dyn Fn(TcpStream) + Send + Sync>,
}

/// Jobs with one key have the same products, so they take turns and share a result.
#[derive(Clone, Copy)]
pub struct Caching {
    pub key: Digest,
    pub usage: CacheUse,
}

#[derive(Clone)]
pub struct Step {
    /// What progress and failures call it.
    pub stage: &'static str,
    pub command: Vec<String>,
}

/// Turns what a run left into products, or into the best account of its failure.
pub type ResultCheck =
    Box<dyn FnOnce(&Store, RunResult) -> Result<NextStep, JobError> + Send + Sync>;

/// Turns what a checkpoint captured into products.
pub type StateCheck = Arc<dyn Fn(&Store, Captured) -> Result<JobOutputs, JobError> + Send + Sync>;

/// Its report, files and logs are the job's own word.
pub struct RunResult {
    pub execution: ExecutionId,
    /// The index of the last step that ran.
    pub step: usize,
    pub elapsed: Duration,
    /// Present if a command did not succeed.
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
    /// Another sandbox must look at the files first. Its judge has the last word.
    Run(Box<RunPlan>),
}

/// Validated, and not yet visible to anyone.
#[derive(Default)]
pub struct JobOutputs {
    pub outputs: Object,
    pub files: Vec<OutputFile>,
    pub assets: Vec<Asset>,
    pub state: Option<NewState>,
    /// The inputs that a placement has once these are accepted.
    pub applied: Option<Applied>,
    /// Those of the files and the state that are not stored yet.
    pub blobs: Vec<NewBlob>,
    pub findings: Findings,
    /// Under which key later jobs may find these.
    pub cache_key: Option<Digest>,
}

pub struct NewState {
    pub saved: Saved,
    pub origin: Origin,
    pub files: Vec<OutputFile>,
}

/// What the receipt says that the job was.
pub struct Provenance {
    pub claim: Claim,
    pub package: Option<Digest>,
    pub operation: Option<Name>,
    pub source: Option<Source>,
    pub build_file: Option<BuildFile>,
    pub build: Option<Digest>,
    pub dependencies: Option<Vec<Dependency>>,
    pub data: Option<Vec<Source>>,
    pub fetch: Option<Fetch>,
    pub document: Option<Document>,
    /// The receipt that admitted its package.
    pub admission: Option<Digest>,
    pub inputs: Digest,
    pub export_contract: Digest,
    pub permissions: Vec<Permission>,
    /// Those that it reads.
    pub assets: Vec<AssetId>,
}

impl Provenance {
    pub fn new(claim: Claim, inputs: Digest, export_contract: Digest) -> Self {
        let (package, operation, source, build_file, build, permissions, assets) =
            Default::default();
        let (dependencies, data, fetch, document, admission) = Default::default();
        Self {
            dependencies,
            data,
            fetch,
            document,
            admission,
            claim,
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
        Self { run, provenance, restored: None, needs, caching: None }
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
        }
    }

    /// About how much memory it takes while it waits.
    pub(crate) fn weight(&self) -> usize {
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
    /// One that is given nothing, and returns nothing.
    pub fn new(profile: Profile, runtime: Digest, steps: Vec<Step>, judge: ResultCheck) -> Self {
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
            judge,
            checkpoint,
            proxy,
            timeout_seconds,
            frames,
            is_fresh: false,
            reads_video: false,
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
    /// Every captured file is an output, as it is.
    pub fn of_files(captured: Captured) -> Self {
        let (files, blobs) = captured.into_iter().unzip();
        Self { files, blobs, ..Self::default() }
    }
}

impl From<JobOutputs> for NextStep {
    fn from(products: JobOutputs) -> Self {
        Self::Accept(products.into())
    }
}
