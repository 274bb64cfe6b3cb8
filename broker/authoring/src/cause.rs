//! The causes that say what a candidate lacks, or why a call is refused.
//!
//! Hosts branch on these names, so a released name never changes. `docs/authoring.md` lists them.

use std::fmt::Display;

use stillmade_protocol::{
    TurnId,
    worker::{Blocker, Error},
};

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum AuthoringCause {
    // The source or the plan is at fault.
    BuildSystem,
    SourceIncomplete,
    BrowserRoute,
    PlanInvalid,
    #[strum(to_string = "{0}-failed")]
    Failed(Stage),
    NoProgress,

    // A person must supply or correct something.
    ProvisionInvalid,
    BaselineInvalid,
    GateLacking,
    MissingRuntime,
    MissingDependency,
    MissingData,

    // The next turn cannot be paid for.
    GrantMissing,
    GrantExpired,
    GrantRevoked,
    GrantLimit,
    SourceLimit,
    AccountLimit,
    GlobalLimit,
    TurnsExhausted,
    TurnUnsettled,

    // The model cannot be asked, or gave no usable reply.
    AuthoringOff,
    KeyMissing,
    KeyRefused,
    ModelMissing,
    ModelShutDown,
    ModelSubstituted,
    ModelRefused,
    ProviderRefused,
    ProviderUnreachable,
    ProviderQuota,
    ProviderBusy,
    ReplyTruncated,

    // The candidate was cut short, and can be resumed.
    Stopped,
    Interrupted,
    WorkerBusy,
    WorkerFault,

    // An application did not come up in a trial or a review.
    AdapterNotLoaded,
    NoWindow,

    // A call conflicts with an existing candidate.
    InProgress,
    RequestConflict,
}

/// The stages that a candidate's history names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Preflight,
    Conversation,
    Plan,
    Setup,
    Build,
    Discovery,
    Launch,
    Operation,
    Capture,
    Validation,
    Review,
}

impl AuthoringCause {
    pub fn because(self, detail: impl Display) -> Blocker {
        Blocker::new(&self.to_string(), detail)
    }

    /// A caller gets this error as a refusal. A running candidate that meets it becomes a draft.
    pub fn refuse(self, reason: impl Display) -> Error {
        Error::authoring(&self.to_string(), reason)
    }
}

/// Explains [`AuthoringCause::TurnUnsettled`].
pub fn unsettled(turn: TurnId) -> String {
    let remedy = format!("root runs stillmadectl author settle {turn}");
    format!("the cost of turn {turn} is unknown, so no call is made until {remedy}")
}
