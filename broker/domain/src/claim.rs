//! A broker's right to drive a job, and an actor's right to edit a session.

use stillmade_protocol::{ExecutionId, Label, worker::Error};

use crate::cause::Cause;

/// Each transaction that changes a job first checks its claim. Once a claim of a higher epoch has
/// been recorded, the earlier owner can neither dispatch the job nor have anything accepted for it.
#[derive(Clone, Debug)]
pub struct JobClaim {
    pub execution: ExecutionId,
    /// A name that the broker chooses at random each time it starts.
    pub owner: String,
    pub epoch: u64,
}

/// An actor who was seen to hold a session's editor lease. A save or an export in the actor's name is
/// accepted only if the lease still has this owner and this epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Editor {
    pub actor: Label,
    pub epoch: u64,
}

impl Editor {
    pub fn refusal() -> Error {
        Cause::NotEditor.refuse_session("the actor does not hold the editor lease")
    }
}
