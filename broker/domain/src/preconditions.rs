//! The one rule that says whether a job in a project may go on.
//!
//! The rule is applied at submission, before dispatch, before capture, in the accepting transaction,
//! and to each unfinished job of a project after the host has changed something there.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    AssetId, Digest, ExecutionId, GrantId, Label, Name, RevisionId,
    worker::{Error, Grant, Permission, Terms},
};

use crate::cause::Cause;

/// What must stay true for a job's result to be accepted. It is stored until the job ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preconditions {
    pub project: Label,
    pub placement: Option<Label>,
    /// The revision that the job builds on, which the job's own checkpoints advance.
    pub revision: Option<RevisionId>,
    pub operation: Option<Name>,
    pub terms: Terms,
    #[serde(rename = "assets")]
    pub input_assets: Vec<AssetId>,
    /// The placement whose state a desktop action reads as its document.
    pub document: Option<Label>,
    /// The actor and the grant. Only a decode, a fetch and a change of runtime have neither.
    pub approval: Option<(Label, GrantId)>,
    /// A change by the host that has ended the job. Undoing the change does not bring the job back.
    pub voided: Option<String>,
}

/// What the records say now about the things that a job's preconditions name.
#[derive(Default)]
pub struct CurrentState {
    pub now: Timestamp,
    pub grant: Option<Grant>,
    /// Whether the grant has ever been seen expired, which a clock that goes back cannot undo.
    pub grant_has_expired: bool,
    pub revision: Option<RevisionId>,
    pub document: Option<Digest>,
    /// A job in the same placement whose outcome is unknown.
    pub blocker: Option<ExecutionId>,
}

impl Preconditions {
    pub fn check(&self, facts: &CurrentState) -> Result<(), Error> {
        if let Some(reason) = &self.voided {
            return Err(Error::PlacementChanged { reason: reason.clone() });
        }
        if let Some((actor, _)) = &self.approval {
            check_grant(self, actor, facts)?;
        }
        if let Some(execution) = facts.blocker {
            return Err(Error::PlacementBlocked { execution });
        }
        if facts.revision != self.revision {
            return Err(Error::StaleRevision { current: facts.revision });
        }
        if facts.document != self.terms.document {
            let reason = "the document that the job reads has a new revision; submit it again";
            return Err(Error::PlacementChanged { reason: reason.into() });
        }
        Ok(())
    }
}

pub fn grant_expired(expires_at: Timestamp) -> Error {
    Cause::GrantExpired.refuse_grant(format!("the grant expired at {expires_at}"))
}

fn check_grant(job: &Preconditions, actor: &Label, facts: &CurrentState) -> Result<(), Error> {
    let refuse = |cause: Cause, reason: &str| Err(cause.refuse_grant(reason));
    let Some(grant) = &facts.grant else {
        return refuse(Cause::GrantMissing, "this worker has no such grant");
    };
    if let Some(time) = grant.revoked_at {
        return refuse(Cause::GrantRevoked, &format!("the grant was revoked at {time}"));
    }
    if facts.grant_has_expired || facts.now >= grant.expires_at {
        return Err(grant_expired(grant.expires_at));
    }
    // The pattern has no `..`, so that a new term cannot be forgotten here.
    let Terms {
        package,
        source,
        build,
        runtime,
        profile,
        inputs,
        document,
        export_contract,
        permissions,
        layer,
    } = &grant.terms;
    let wanted = &job.terms;
    for (what, is_same) in [
        ("project", grant.project == job.project),
        ("actor", grant.actor == *actor),
        ("package", *package == wanted.package),
        ("source", *source == wanted.source),
        ("build", *build == wanted.build),
        ("runtime", *runtime == wanted.runtime),
        ("package layer", *layer == wanted.layer),
        ("profile", *profile == wanted.profile),
        ("export contract", *export_contract == wanted.export_contract),
        ("set of inputs", *inputs == wanted.inputs),
        ("document", *document == wanted.document),
    ] {
        if !is_same {
            return refuse(
                Cause::GrantMismatch,
                &format!("the grant is for another {what}; approve the present terms"),
            );
        }
    }
    match wanted.permissions.iter().find(|it| !permissions.contains(it)) {
        Some(Permission::Development) => refuse(
            Cause::GrantPermission,
            "the package is not admitted, and the grant is not for development",
        ),
        Some(missing) => refuse(Cause::GrantPermission, &format!("the grant lacks {missing}")),
        None => Ok(()),
    }
}
