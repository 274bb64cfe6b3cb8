//! Moves a placement's state to another runtime, once its package has really opened it there.

use stillmade_engine::{
    JobOutputs, JobPlan, NewState, NextStep, ResultCheck, ledger::expect_placement,
};
use stillmade_package::Kind;
use stillmade_protocol::{
    Label, Name,
    admin::Rebind,
    runtime::Refusal,
    worker::{Error, Origin, Permission, Run, Saved},
};
use stillmade_receipt::Claim;
use stillmade_store::Store;

use crate::{Scope, operation, packages::Package};

/// Also returns the operation, and whether the package says that it checks its state.
pub fn plan(store: &Store, request: &Rebind) -> Result<(JobPlan, Name, bool), Error> {
    let Rebind { project, placement, runtime, operation: wanted } = request;
    let runtime = Scope::default().runtime(store, Some(runtime))?;
    let scope = Scope {
        project: Some(project),
        placement: Some(placement),
        runtime: Some(runtime),
        ..Scope::default()
    };
    let mut obstacle = String::from("its package has no such operation");
    let mut candidates = candidates(store, project, placement)?;
    candidates.retain(|(name, ..)| wanted.as_ref().is_none_or(|wanted| wanted == name));
    for (name, checks_state, run) in candidates {
        match operation::plan(store, scope, run, "") {
            Ok(plan) => return Ok((only_rebinding(store, plan)?, name, checks_state)),
            Err(error @ (Error::Fault { .. } | Error::DiskFull { .. })) => return Err(error),
            Err(error) => obstacle = error.to_string(),
        }
    }
    let advice = "apply inputs to one, or give the package one with checksState";
    let reason = format!("no operation can open the state ({obstacle}); {advice}");
    Err(Refusal::new("no-operation", reason).into())
}

/// Best first: an operation made for this, one that has been used, and any other.
fn candidates(
    store: &Store,
    project: &Label,
    placement: &Label,
) -> Result<Vec<(Name, bool, Run)>, Error> {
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
                let inputs = records.applied(project, placement, name)?.map(|it| it.inputs);
                let run = Run { package, operation: Some(name.clone()), inputs, connections: None };
                ranked.push((name.clone(), operation.checks_state, run));
            }
        }
        ranked.sort_by_key(|(_, checks_state, run)| (!checks_state, run.inputs.is_none()));
        Ok(ranked)
    })
}

fn only_rebinding(store: &Store, mut plan: JobPlan) -> Result<JobPlan, Error> {
    let restored =
        plan.restored.as_ref().ok_or_else(|| Error::invalid("placement", "it has no state"))?;
    let state = NewState {
        saved: Saved { runtime: plan.run.runtime, ..restored.saved.clone() },
        origin: Origin::Upgrade,
        files: store.content.state(restored.saved.state)?.files().collect(),
    };
    (plan.run.judge, plan.run.checkpoint) = (instead(plan.run.judge, state), None);
    // The admin's own job rests on no admission, and is no use of a draft.
    (plan.provenance.claim, plan.provenance.admission) = (Claim::Rebind, None);
    plan.provenance.permissions.retain(|it| *it != Permission::Development);
    Ok(plan)
}

/// The operation's products are validated as ever, and then dropped for `state`.
fn instead(judge: ResultCheck, state: NewState) -> ResultCheck {
    Box::new(move |store, evidence| {
        Ok(match judge(store, evidence)? {
            NextStep::Accept(_) => {
                JobOutputs { state: Some(state), ..JobOutputs::default() }.into()
            }
            NextStep::Run(mut run) => {
                run.judge = instead(run.judge, state);
                NextStep::Run(run)
            }
        })
    })
}
