//! A request for a job, and its checks against the job's plan.

use std::sync::Arc;

use stillmade_domain::{Cause, Preconditions};
use stillmade_protocol::{
    Digest, GrantId, Label, RequestId, RevisionId, json,
    worker::{Error, Identities, Permission, Submit, Terms},
};
use stillmade_receipt::{Bindings, Claim};

use crate::{plan::JobPlan, setup::Setup};

/// Who asks for a job, and where. What the job runs is in its plan.
#[derive(Clone)]
pub struct Submission {
    pub request_id: Option<RequestId>,
    pub parameters: String,
    pub digest: Digest,
    pub project: Option<Label>,
    pub placement: Option<Label>,
    pub revision: Option<RevisionId>,
    pub actor: Option<Label>,
    pub grant: Option<GrantId>,
    pub timeout_seconds: Option<u64>,
    /// Whether the job's package and inputs came from its placement, and must still be set there.
    pub uses_applied: bool,
    /// Whether the worker itself asks. A drained worker takes such jobs, which change its runtimes.
    pub is_internal: bool,
    /// Whether a draft may run outside any project, where no grant can say so.
    pub is_development: bool,
    /// If the job is an export, this is the session whose grant it runs under.
    pub session: Option<Arc<Bindings>>,
}

impl Submission {
    /// Describes a request outside any project. The digest covers the parameters as they were
    /// sent, so that the host can compute it too.
    pub fn new(request_id: Option<RequestId>, parameters: String) -> Result<Self, Error> {
        let digest = stillmade_receipt::digest(&json::decode::<serde_json::Value>(&parameters)?);
        let (project, placement, revision, actor, grant, timeout_seconds, session) =
            Default::default();
        Ok(Self {
            uses_applied: false,
            is_internal: false,
            is_development: false,
            request_id,
            parameters,
            digest,
            project,
            placement,
            revision,
            actor,
            grant,
            timeout_seconds,
            session,
        })
    }

    /// `parameters` is `request` as it was sent.
    pub fn of(request: &Submit, parameters: String) -> Result<Self, Error> {
        Ok(Self {
            project: request.project.clone(),
            placement: request.placement.clone(),
            revision: request.revision,
            actor: request.actor.clone(),
            grant: request.grant,
            timeout_seconds: request.timeout_seconds,
            is_development: request.development == Some(true),
            ..Self::new(request.request_id.clone(), parameters)?
        })
    }

    /// Describes a job that the worker asks of itself. `parameters` says what the job is for.
    pub fn internal(parameters: &serde_json::Value) -> Self {
        let submission =
            Self::new(None, parameters.to_string()).expect("it is the worker's own JSON");
        Self { is_internal: true, ..submission }
    }
}

/// A job whose request and plan agree. It has not been checked against the records yet.
pub struct NewJob {
    pub bindings: Bindings,
    pub(crate) submission: Submission,
    pub(crate) preconditions: Option<Preconditions>,
    pub(crate) needs: Vec<Digest>,
    pub(crate) setup: Setup,
}

impl NewJob {
    pub fn new(
        submission: Submission,
        identities: Identities,
        plan: &JobPlan,
    ) -> Result<Self, Error> {
        let JobPlan { run, provenance, restored, needs, .. } = plan;
        let terms = plan.terms();
        check_identities(identities, &terms)?;
        run.profile
            .wall_seconds(submission.timeout_seconds)
            .map_err(|it| Error::invalid("timeoutSeconds", it))?;
        let approval = approval(&submission, provenance.claim)?;
        let is_draft = terms.permissions.contains(&Permission::Development);
        if is_draft && submission.project.is_none() && !submission.is_development {
            return Err(Error::needs_development("the package is not admitted on its runtime"));
        }
        let current = restored.as_ref().map(|it| it.revision);
        if submission.revision != current {
            return Err(Error::StaleRevision { current });
        }
        let bindings = Bindings {
            request_id: submission.request_id.clone(),
            project: submission.project.clone(),
            placement: submission.placement.clone(),
            actor: submission.actor.clone(),
            grant: submission.grant,
            export_of: submission.session.as_ref().map(|session| session.execution),
            development: (is_draft || provenance.admission.is_some()).then_some(is_draft),
            admission: provenance.admission,
            layer: provenance.layer.clone(),
            commands: run.commands(),
            package: provenance.package,
            operation: provenance.operation.clone(),
            source: provenance.source.clone(),
            build_file: provenance.build_file.clone(),
            build: provenance.build,
            dependencies: provenance.dependencies.clone(),
            downloads: provenance.downloads.clone(),
            data: provenance.data.clone(),
            fetch: provenance.fetch.clone(),
            document: provenance.document.clone(),
            revision_before: current,
            state_before: restored.as_ref().map(|it| it.saved.state),
            ..Bindings::new(
                provenance.claim,
                &terms.profile,
                run.runtime,
                [submission.digest, terms.inputs, terms.export_contract],
            )
        };
        let preconditions = submission.project.clone().map(|project| Preconditions {
            project,
            placement: submission.placement.clone(),
            revision: current,
            operation: provenance.operation.clone(),
            terms,
            input_assets: provenance.assets.clone(),
            document: provenance.document.as_ref().map(|it| it.placement.clone()),
            approval,
            voided: None,
        });
        Ok(Self {
            bindings,
            submission,
            preconditions,
            needs: needs.clone(),
            setup: Setup::of(run),
        })
    }
}

/// Returns the job's actor and grant. A field that cannot apply is refused, because ignoring it would
/// run the job outside the scope that its caller believes it has.
fn approval(submission: &Submission, claim: Claim) -> Result<Option<(Label, GrantId)>, Error> {
    let Submission { project, placement, revision, actor, grant, session, .. } = submission;
    let actor = session.as_ref().map_or(actor, |session| &session.actor);
    let is_own = matches!(claim, Claim::Decode | Claim::Fetch | Claim::Rebind);
    for (field, is_given, may_be, reason) in [
        ("revision", revision.is_some(), placement.is_some(), "it needs a placement"),
        ("actor", actor.is_some(), project.is_some(), "it needs a project"),
        ("grant", grant.is_some(), project.is_some(), "it needs a project"),
        ("grant", grant.is_some(), !is_own, "media and fetch run no package, and take none"),
    ] {
        if is_given && !may_be {
            return Err(Error::invalid(field, reason));
        }
    }
    let approval = actor.clone().zip(*grant);
    if project.is_some() && !is_own && approval.is_none() {
        let reason = "a job in a project needs an actor and a grant";
        return Err(Cause::GrantMissing.refuse_grant(reason));
    }
    Ok(approval)
}

/// A host can name what it expects to run, and the job is refused if its plan differs.
fn check_identities(expected: Identities, terms: &Terms) -> Result<(), Error> {
    let text = |digest: Option<Digest>| digest.map(|it| it.to_string());
    for (field, expected, actual) in [
        ("package", text(expected.package), text(terms.package)),
        ("source", text(expected.source), text(terms.source)),
        ("build", text(expected.build), text(terms.build)),
        ("runtime", text(expected.runtime), text(Some(terms.runtime))),
        ("profile", expected.profile, Some(terms.profile.clone())),
    ] {
        if expected.is_some() && expected != actual {
            let reason = format!("the job's {field} is {}", actual.as_deref().unwrap_or("absent"));
            return Err(Error::IdentityMismatch { field: field.into(), reason });
        }
    }
    Ok(())
}
