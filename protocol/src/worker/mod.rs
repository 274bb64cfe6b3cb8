//! The types of `io.stillmade.Worker`. The interface file documents each field.

mod authoring;
mod build;
mod content;
mod desktop;
mod error;
mod job;
mod placement;
mod project;
mod recording;
mod review;
mod runtime;
mod session;
mod source;
mod status;

use serde::{Deserialize, Serialize};
use stillmade_policy::{Limits, OutputLimits};

pub use self::{
    authoring::*, build::*, content::*, desktop::*, error::Error, job::*, placement::*, project::*,
    recording::*, review::*, runtime::*, session::*, source::*, status::*,
};
use crate::{
    Digest, Name,
    varlink::{Empty, interface},
};

pub const SOCKET: &str = "/run/stillmade/worker.sock";
pub const MAX_BLOB_BYTES: u64 = 4 << 30;

/// The most entries in one reply of a method that lists.
pub const PAGE: usize = 256;

pub type Object = serde_json::Map<String, serde_json::Value>;

interface! {
    "io.stillmade.Worker", descriptors: 0,
    Describe -> Description,
    ListKeys -> Keys,
    GetStatus -> Status,
    ListJobs -> Jobs,
    ListReceipts -> Receipts,
    ListRuntimes -> Runtimes,
    GetRuntime -> RuntimeDetails,
    PlanRuntime -> PlanReply,
    InstallRuntime -> Installation,
    RepairRuntime -> Installation,
    RemoveRuntime -> Empty,
    PutBlob -> Stored,
    GetBlob -> BlobPart,
    Upload -> Uploaded,
    Download -> Downloading,
    SealSource -> SealedSource,
    EditSource -> SealedSource,
    SealPreview -> SealedPreview,
    ComparePreview -> Comparison,
    Preflight -> PreflightReport,
    GetAllowance -> Allowance,
    GetBuild -> SubmittedBuild,
    SealPackage -> SealedPackage,
    GetPackage -> PackageDetails,
    ExportPackage -> Stored,
    ReviewPackage -> Reviewing,
    GetProvider -> Provider,
    CreateAuthoringGrant -> AuthoringGrantReply,
    RevokeAuthoringGrant -> AuthoringGrantReply,
    Author -> CandidateDetails,
    GetCandidate -> CandidateDetails,
    ListCandidates -> Candidates,
    ResumeCandidate -> CandidateDetails,
    StopCandidate -> CandidateDetails,
    DeleteCandidate -> Empty,
    ListDesktopTools -> DesktopTools,
    SealDesktopPackage -> SealedPackage,
    ImportDocument -> RevisionReply,
    Submit -> Submitted,
    Follow -> Update,
    GetJob -> JobReply,
    Cancel -> Cancelled,
    Prepare -> TermsReply,
    Open -> Opened,
    ApplyInputs -> TermsReply,
    Execute -> Submitted,
    Checkpoint -> Checkpointed,
    Restore -> RevisionReply,
    Dispose -> Empty,
    PrepareSession -> TermsReply,
    OpenSession -> SessionOpened,
    GetSession -> SessionReply,
    ListSessions -> Sessions,
    SaveSession -> Checkpointed,
    ExportSession -> Submitted,
    CloseSession -> SessionReply,
    GetRecording -> Recording,
    CreateToken -> Token,
    RevokeViewer -> Empty,
    AcquireLease -> LeaseReply,
    RenewLease -> LeaseReply,
    ReleaseLease -> Empty,
    PutProject -> ProjectReply,
    GetProject -> ProjectReply,
    ListProjects -> Projects,
    DeleteProject -> Empty,
    GetPlacement -> PlacementReply,
    ListPlacements -> Placements,
    CopyPlacement -> PlacementReply,
    DeletePlacement -> Empty,
    ImportRevision -> RevisionReply,
    GetRevision -> RevisionFiles,
    ListRevisions -> Revisions,
    DeleteRevision -> Empty,
    GetAsset -> AssetReply,
    ListAssets -> Assets,
    DeleteResult -> Empty,
    DeleteAsset -> Empty,
    CreateGrant -> GrantReply,
    GetGrant -> GrantReply,
    RevokeGrant -> Revoked,
    Events -> EventPage,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Describe {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub version: String,
    pub profiles: Vec<Profile>,
    pub runtimes: Vec<Runtime>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub slots: usize,
    pub limits: Limits,
    pub outputs: OutputLimits,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Runtime {
    pub name: Name,
    pub digest: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListKeys {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Keys {
    pub keys: Vec<Key>,
    pub revoked: Vec<Key>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub key_id: Digest,
    pub public_key: String,
}
