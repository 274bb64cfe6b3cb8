//! The one rule that says whether a job may go on. There is no I/O here.
//!
//! It is applied at submission, before dispatch, before capture, in the accepting transaction,
//! and to every unfinished job of a project after the host has changed something there.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    AssetId, Digest, ExecutionId, GrantId, Label, Name, RevisionId,
    worker::{Error, Grant, Permission, Terms},
};

/// What a job in a project relies on. It is stored with the job until that ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Warrant {
    pub project: Label,
    pub placement: Option<Label>,
    /// The revision that it builds on. Its own checkpoints move this.
    pub revision: Option<RevisionId>,
    pub operation: Option<Name>,
    pub terms: Terms,
    /// Those that it reads.
    #[serde(default)]
    pub assets: Vec<AssetId>,
    /// The placement whose state it reads as a document.
    pub document: Option<Label>,
    /// Absent only for the worker's own jobs: a decode, a fetch, or the admin's change of runtime.
    pub approval: Option<(Label, GrantId)>,
    /// What the host did that the job cannot outlive. Undoing it does not bring the job back.
    pub voided: Option<String>,
}

/// The records that a warrant depends on, at one moment.
pub struct Facts {
    pub now: Timestamp,
    pub grant: Option<Grant>,
    /// Whether the grant has ever been seen expired, which a clock that goes back cannot undo.
    pub grant_has_expired: bool,
    pub revision: Option<RevisionId>,
    pub document: Option<Digest>,
    pub blocker: Option<ExecutionId>,
}

pub fn judge(warrant: &Warrant, facts: &Facts) -> Result<(), Error> {
    if let Some(reason) = &warrant.voided {
        return Err(Error::PlacementChanged { reason: reason.clone() });
    }
    if let Some((actor, _)) = &warrant.approval {
        judge_grant(warrant, actor, facts)?;
    }
    if let Some(execution) = facts.blocker {
        return Err(Error::PlacementBlocked { execution });
    }
    if facts.revision != warrant.revision {
        return Err(Error::StaleRevision { current: facts.revision });
    }
    if facts.document != warrant.terms.document {
        return Err(Error::PlacementChanged {
            reason: "the document that the job reads has a new revision; submit it again".into(),
        });
    }
    Ok(())
}

pub fn grant_expired(expires_at: Timestamp) -> Error {
    let reason = format!("the grant expired at {expires_at}");
    Error::GrantRefused { cause: "grant-expired".into(), reason }
}

fn judge_grant(warrant: &Warrant, actor: &Label, facts: &Facts) -> Result<(), Error> {
    let refuse = |cause: &str, reason| Err(Error::GrantRefused { cause: cause.into(), reason });
    let Some(grant) = &facts.grant else {
        return refuse("grant-missing", "this worker has no such grant".into());
    };
    if let Some(time) = grant.revoked_at {
        return refuse("grant-revoked", format!("the grant was revoked at {time}"));
    }
    if facts.grant_has_expired || facts.now >= grant.expires_at {
        return Err(grant_expired(grant.expires_at));
    }
    // Without `..`, so that a new term cannot be forgotten here.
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
    } = &grant.terms;
    let wanted = &warrant.terms;
    for (what, is_same) in [
        ("project", grant.project == warrant.project),
        ("actor", grant.actor == *actor),
        ("package", *package == wanted.package),
        ("source", *source == wanted.source),
        ("build", *build == wanted.build),
        ("runtime", *runtime == wanted.runtime),
        ("profile", *profile == wanted.profile),
        ("export contract", *export_contract == wanted.export_contract),
        ("set of inputs", *inputs == wanted.inputs),
        ("document", *document == wanted.document),
    ] {
        if !is_same {
            return refuse(
                "grant-mismatch",
                format!("the grant is for another {what}; approve the present terms"),
            );
        }
    }
    match wanted.permissions.iter().find(|it| !permissions.contains(it)) {
        Some(Permission::Development) => refuse(
            "grant-permission",
            "the package is not admitted, and the grant is not for development".into(),
        ),
        Some(missing) => refuse("grant-permission", format!("the grant lacks {missing}")),
        None => Ok(()),
    }
}
