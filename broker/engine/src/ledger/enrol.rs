//! Records a job once, and binds it to each of its runs once.

use std::sync::Arc;

use jiff::Timestamp;
use stillmade_protocol::{
    Digest, ExecutionId, GrantId, Label, RequestId, RevisionId, RunId, json,
    worker::{Error, Event, EventKind, Identities, Permission, Submit, Terms},
};
use stillmade_receipt::{Bindings, Claim};
use stillmade_store::{Execution, Records, Setting};

use super::{Ledger, check, expect_project, expect_usable, results};
use crate::{JobPlan, debug::Setup, standing::Warrant};

/// A request as it was made, apart from what it asks to run.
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
    /// Whether its package and inputs came from the placement, and must still be the placement's.
    pub uses_applied: bool,
    /// A drained worker still takes its own jobs, since that is when runtimes are changed.
    pub is_internal: bool,
    /// Whether a draft may run outside any project, where no grant can say so.
    pub is_development: bool,
    /// For an export: its session, whose grant it runs under.
    pub session: Option<Arc<Bindings>>,
}

impl Submission {
    /// Outside any project. The digest is of the parameters as they were sent, so that the host
    /// can compute it too.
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

    /// For a job of the worker's own, which `parameters` describes.
    pub fn internal(parameters: &serde_json::Value) -> Self {
        let submission =
            Self::new(None, parameters.to_string()).expect("it is the worker's own JSON");
        Self { is_internal: true, ..submission }
    }
}

/// A request and its plan, checked against each other and not yet against the records.
pub struct Enrolment {
    pub bindings: Bindings,
    submission: Submission,
    warrant: Option<Warrant>,
    needs: Vec<Digest>,
    setup: Setup,
}

pub enum Enrolled {
    New {
        project_slots: Option<u32>,
        expires_at: Option<Timestamp>,
    },
    /// Another connection brought the same request first.
    Repeat(ExecutionId),
}

impl Enrolment {
    pub fn new(
        submission: Submission,
        identities: Identities,
        plan: &JobPlan,
    ) -> Result<Self, Error> {
        let JobPlan { run, provenance, restored, needs, .. } = plan;
        let terms = plan.terms();
        compare(identities, &terms)?;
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
            commands: run.commands(),
            package: provenance.package,
            operation: provenance.operation.clone(),
            source: provenance.source.clone(),
            build_file: provenance.build_file.clone(),
            build: provenance.build,
            dependencies: provenance.dependencies.clone(),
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
        let warrant = submission.project.clone().map(|project| Warrant {
            project,
            placement: submission.placement.clone(),
            revision: current,
            operation: provenance.operation.clone(),
            terms,
            assets: provenance.assets.clone(),
            document: provenance.document.as_ref().map(|it| it.placement.clone()),
            approval,
            voided: None,
        });
        Ok(Self { bindings, submission, warrant, needs: needs.clone(), setup: Setup::of(run) })
    }
}

/// Ignoring one of these would run a job outside the scope that its caller believes it has.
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
        let reason = "a job in a project needs an actor and a grant".into();
        return Err(Error::GrantRefused { cause: "grant-missing".into(), reason });
    }
    Ok(approval)
}

fn compare(expected: Identities, terms: &Terms) -> Result<(), Error> {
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

impl Ledger {
    /// The job that an earlier submission of this same request made.
    pub fn earlier(
        &self,
        id: Option<&RequestId>,
        digest: Digest,
    ) -> Result<Option<ExecutionId>, Error> {
        self.store.read(|records| earlier(records, id, digest))
    }

    pub fn enrol(&self, enrolment: Enrolment) -> Result<Enrolled, Error> {
        let Enrolment { bindings, submission, warrant, needs, setup } = enrolment;
        // Before the transaction, in which nothing could be evicted to make room.
        let room = self.store.content.check_room(0);
        self.write(|records| {
            if let Some(first) = earlier(records, bindings.request_id.as_ref(), bindings.request)? {
                return Ok(Enrolled::Repeat(first));
            }
            room?;
            let project =
                bindings.project.as_ref().map(|it| expect_project(records, it)).transpose()?;
            enter_placement(records, &bindings, submission.uses_applied)?;
            records.add_execution(Execution {
                id: bindings.execution,
                request_id: bindings.request_id.as_ref(),
                request_digest: bindings.request,
                project: bindings.project.as_ref(),
                placement: bindings.placement.as_ref(),
                warrant: warrant.as_ref(),
                bindings: &bindings,
                request: Some(&submission.parameters),
            })?;
            check(records, bindings.execution)?;
            records.hold(bindings.execution, None, needs)?;
            records.add_setup(bindings.execution, &setup)?;
            let grant = bindings.grant.map(|id| records.grant(id)).transpose()?.flatten();
            Ok(Enrolled::New {
                project_slots: project.map(|it| it.slots),
                expires_at: grant.map(|it| it.expires_at),
            })
        })
    }

    /// Comes before the run's release, so that a crash can never lead to a second run.
    pub fn dispatch(
        &self,
        execution: ExecutionId,
        previous: Option<RunId>,
        run: RunId,
        runtime: Digest,
    ) -> Result<(), Error> {
        self.write(|records| {
            // A later run may be on another than the job's own.
            expect_usable(records, runtime)?;
            let has_lease = previous.is_some()
                || records.bindings(execution)?.is_some_and(|it: Bindings| it.export_of.is_some());
            let warrant = check(records, execution)?.filter(|_| !has_lease);
            records.dispatch(execution, previous, run)?;
            if let Some(Warrant { project, placement: Some(placement), approval, .. }) = warrant {
                let event = Event {
                    execution: Some(execution),
                    actor: approval.map(|(actor, _)| actor),
                    ..Event::new(EventKind::LeaseTaken, Some(&placement))
                };
                records.add_event(&project, event)?;
            }
            Ok(())
        })
    }
}

fn earlier(
    records: &Records,
    id: Option<&RequestId>,
    digest: Digest,
) -> Result<Option<ExecutionId>, Error> {
    let Some((execution, first)) = id.map(|id| records.request(id)).transpose()?.flatten() else {
        return Ok(None);
    };
    if first != digest {
        return Err(Error::RequestConflict { execution });
    }
    if records.receipt(execution)?.is_some() {
        results::retained(records, execution)?;
    }
    Ok(Some(execution))
}

fn enter_placement(
    records: &Records,
    bindings: &Bindings,
    uses_applied: bool,
) -> Result<(), Error> {
    let Bindings {
        project: Some(project), placement: Some(name), operation: Some(operation), ..
    } = bindings
    else {
        return Ok(());
    };
    let setting = records.setting(project, name)?;
    if uses_applied
        && (setting != Some(Setting { package: bindings.package, open: true })
            || records
                .applied_digest(project, name, operation)?
                .is_some_and(|it| it != bindings.inputs))
    {
        return Err(Error::PlacementChanged {
            reason: "the placement's package or inputs have changed; ask for its terms again"
                .into(),
        });
    }
    if setting.is_none() {
        records.put_setting(project, name, Setting::default())?;
    }
    Ok(())
}
