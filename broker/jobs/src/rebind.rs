//! Moves a placement's state to another runtime, after the state's package has opened the state
//! there.

use std::sync::Arc;

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{
    Engine, JobOutputs, JobPlan, NewState, NextStep, ResultCheck, Submission,
    transactions::lookup::expect_placement,
};
use stillmade_package::Kind;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Label, Name,
    admin::{Rebind, Rebinding},
    worker::{Error, Identities, OperationRequest, Origin, Permission, Saved},
};
use stillmade_receipt::Claim;
use stillmade_store::Store;

use crate::{context::JobContext, kinds::operation, layers::chosen, packages::Package, runtime};

pub async fn submit(
    engine: &Arc<Engine>,
    config: Arc<Config>,
    request: Rebind,
) -> Result<Rebinding, Error> {
    let mut submission = Submission::internal(&json!({"rebind": request}));
    submission.project = Some(request.project.clone());
    submission.placement = Some(request.placement.clone());
    let (plan, operation, checks_state) =
        engine.store.with(move |store| plan(store, &config, &request)).await?;
    submission.revision = plan.restored.as_ref().map(|it| it.revision);
    let execution = engine.submit(submission, Identities::default(), plan).await?;
    Ok(Rebinding { execution, operation, checks_state })
}

/// Returns the plan, the operation that will open the state, and that operation's `checksState`.
fn plan(store: &Store, config: &Config, request: &Rebind) -> Result<(JobPlan, Name, bool), Error> {
    let Rebind { project, placement, runtime, operation: wanted } = request;
    let runtime = store.read(|records| runtime::resolve(records, Some(runtime)))?;
    let context =
        JobContext { pinned_runtime: Some(runtime), ..JobContext::at(project, placement) };
    let mut obstacle = String::from("its package has no such operation");
    let mut operations = operations_to_try(store, project, placement)?;
    operations.retain(|(name, ..)| wanted.as_ref().is_none_or(|wanted| wanted == name));
    for (name, checks_state, run) in operations {
        let pinned_layer = store.read(|records| chosen::find(records, run.package, runtime))?;
        match operation::plan(store, config, JobContext { pinned_layer, ..context }, run, "") {
            Ok(plan) => return Ok((only_rebinding(plan)?, name, checks_state)),
            Err(error @ (Error::Fault { .. } | Error::DiskFull { .. })) => return Err(error),
            Err(error) => obstacle = error.to_string(),
        }
    }
    let advice = "apply inputs to one, or give the package one with checksState";
    let reason = format!("no operation can open the state ({obstacle}); {advice}");
    Err(Cause::NoOperation.refuse_runtime(reason))
}

/// An operation with `checksState` comes first, then one that has had inputs applied, then any
/// other.
fn operations_to_try(
    store: &Store,
    project: &Label,
    placement: &Label,
) -> Result<Vec<(Name, bool, OperationRequest)>, Error> {
    store.read(|records| {
        let revision = expect_placement(records, project, placement)?.revision;
        let Saved { package, schema_version, .. } =
            revision.ok_or_else(|| Error::invalid("placement", "it has no state"))?.saved;
        let Package { manifest, .. } = Package::load(records, package)?;
        let is_own_version =
            manifest.state.as_ref().is_some_and(|it| it.schema_version == schema_version);
        let mut ranked = Vec::new();
        for (name, operation) in manifest.operations().filter(|(_, it)| it.kind == Kind::Compute) {
            let migrates = &operation.migrates_from;
            if migrates.contains(&schema_version) || (migrates.is_empty() && is_own_version) {
                let inputs = records.placements().inputs(project, placement, name)?;
                let run = OperationRequest {
                    package,
                    operation: Some(name.clone()),
                    inputs,
                    connections: None,
                };
                ranked.push((name.clone(), operation.checks_state, run));
            }
        }
        ranked.sort_by_key(|(_, checks_state, run)| (!checks_state, run.inputs.is_none()));
        Ok(ranked)
    })
}

fn only_rebinding(mut plan: JobPlan) -> Result<JobPlan, Error> {
    let restored =
        plan.restored.as_ref().ok_or_else(|| Error::invalid("placement", "it has no state"))?;
    let state = NewState {
        saved: Saved {
            runtime: plan.run.runtime,
            layer: plan.terms().layer,
            ..restored.saved.clone()
        },
        origin: Origin::Upgrade,
    };
    (plan.run.check, plan.run.checkpoint) = (accept_only(plan.run.check, state), None);
    // Root asks for a rebind, so the job needs neither an admission nor permission to run a draft.
    (plan.provenance.claim, plan.provenance.admission) = (Claim::Rebind, None);
    plan.provenance.permissions.retain(|it| *it != Permission::Development);
    Ok(plan)
}

/// Checks the operation's outputs as usual, then discards them and accepts only `state`.
fn accept_only(check: ResultCheck, state: NewState) -> ResultCheck {
    Box::new(move |store, result| {
        Ok(match check(store, result)? {
            NextStep::Accept(_) => {
                JobOutputs { state: Some(state), ..JobOutputs::default() }.into()
            }
            NextStep::Run(mut run) => {
                run.check = accept_only(run.check, state);
                NextStep::Run(run)
            }
        })
    })
}
