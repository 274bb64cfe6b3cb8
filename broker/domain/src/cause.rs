//! Every cause that the broker gives for a failed job or a refused request.
//!
//! Hosts branch on these names, so a released name never changes. The wire and the records hold a
//! cause as text, which is the variant's name in kebab case.

use std::fmt::Display;

use stillmade_protocol::{
    runtime::Refusal,
    worker::{Error, Failure},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    // A command failed, or reached a limit.
    ExitStatus,
    Signal,
    NotStarted,
    MemoryLimit,
    TaskLimit,
    ScratchLimit,
    InodeLimit,
    WallLimit,
    GateLost,
    DisplayLost,

    // A file could not be captured.
    OutputMissing,
    OutputLink,
    OutputNotRegular,
    OutputOutsideScratch,
    OutputAliased,
    OutputTooLarge,
    OutputTooMany,
    OutputBadName,
    OutputStale,
    OutputUnsettled,

    // What a job returned did not pass its check.
    OperationError,
    ResultMissing,
    ResultInvalid,
    OutputInvalid,
    ConversionFailed,
    OutputEmpty,
    OutputPassthrough,
    StateInvalid,
    StorageQuota,

    // The job is no longer wanted or permitted.
    Cancelled,
    GrantMissing,
    GrantRevoked,
    GrantExpired,
    GrantMismatch,
    GrantPermission,
    StaleRevision,
    PlacementChanged,
    PlacementBlocked,
    NotAdmitted,
    AdmissionWithdrawn,

    // The worker failed, and the job is not to blame.
    BrokerRestarted,
    SupervisorLost,
    RestoredUnfinished,
    PolicyMismatch,
    DiskFull,
    StorageFault,
    WorkerFault,
    DecoderLate,
    EndNotObserved,

    // A checkpoint or a session's save failed.
    NotDeclared,
    NotRunning,
    AdapterFailed,
    AdapterTimeout,
    ReplyRefused,
    RequestTooLarge,
    SaveFailed,
    ApplicationExited,

    // A call on a session was refused.
    SessionsOff,
    SessionQueued,
    SessionOpen,
    SessionEnded,
    DisplayClosed,
    LeaseHeld,
    NotEditor,
    NotRecorded,
    RecordingTooLong,
    DraftOnly,

    // A fetch failed.
    FetchFailed,
    FetchLimit,
    AccessDenied,
    NotARepository,
    UnknownRevision,
    AmbiguousRevision,
    CorruptObject,
    DownloadMismatch,
    AllowanceUsed,
    HostNotListed,
    HostThrottled,
    HostUnreachable,
    RedirectRefused,
    RequestRefused,
    TransferCut,

    // A package layer cannot be made.
    NoMirror,
    MirrorUnreachable,
    BadSignature,
    MirrorMismatch,
    PackageUnknown,
    PackageNotAllowed,
    LayerTooLarge,
    LayerFailed,

    // A build failed.
    ArtifactCheck,
    InstallRefused,
    TestFailed,
    ConfigureError,
    CompilerError,
    LinkError,
    DownloadAttempt,
    MissingPackage,
    MissingHeader,
    MissingLibrary,
    MissingTool,
    MissingPythonModule,
    MissingPerlModule,
    MissingMacro,
    MissingSystemFile,
    MissingRuntime,
    MissingSubmodule,
    MissingLfsObject,
    MissingLink,
    MissingSourceFile,

    // A desktop action failed.
    ApprovalRequired,
    WrongFrameCount,
    DocumentInvalid,
    UnknownReader,
    UnknownWriter,
    ClipMissing,
    ClipAmbiguous,
    ClipDamaged,
    FontMissing,
    RenderFailed,

    // A runtime cannot be installed, removed or used.
    NoSource,
    NotApproved,
    DownloadFailed,
    OlderRelease,
    OtherName,
    OtherVersion,
    ProbeFailed,
    RuntimeBlocked,
    RuntimeMissing,
    RuntimeNeeded,
    NoOperation,

    // A review did not admit its package.
    GateFailed,
    GateLacking,
}

impl Cause {
    /// Whether a job reached a limit of its profile, which a larger profile would raise.
    pub fn is_profile_limit(self) -> bool {
        use Cause::*;
        matches!(self, MemoryLimit | TaskLimit | ScratchLimit | InodeLimit | WallLimit)
    }

    /// Whether a job lacked its layer for a reason that no change to the job could mend.
    pub fn is_about_layer(self) -> bool {
        use Cause::*;
        matches!(
            self,
            NoMirror
                | MirrorUnreachable
                | MirrorMismatch
                | BadSignature
                | LayerTooLarge
                | LayerFailed
        )
    }

    pub fn failure(self, message: impl Display) -> Failure {
        Failure::new(&self.to_string(), message)
    }

    pub fn refuse_grant(self, reason: impl Display) -> Error {
        Error::GrantRefused { cause: self.to_string(), reason: reason.to_string() }
    }

    pub fn refuse_layer(self, reason: impl Display) -> Error {
        Error::LayerRefused { cause: self.to_string(), reason: reason.to_string() }
    }

    pub fn refuse_package(self, reason: impl Display) -> Error {
        Error::NotAdmitted { cause: self.to_string(), reason: reason.to_string() }
    }

    pub fn refuse_runtime(self, reason: impl Display) -> Error {
        Refusal::new(&self.to_string(), reason).into()
    }

    pub fn refuse_session(self, reason: impl Display) -> Error {
        Error::session(&self.to_string(), reason)
    }
}

impl PartialEq<Cause> for String {
    fn eq(&self, cause: &Cause) -> bool {
        self.parse() == Ok(*cause)
    }
}
