//! The trial runs a draft package on its plan's test input. A trial admits nothing, but tells the model
//! which stage to repair.

use serde_json::Value;
use stillmade_domain::Cause;
use stillmade_package::Kind;
use stillmade_protocol::{
    Name,
    worker::{Error, Object},
};

use crate::{
    active::ActiveCandidate,
    cause::Stage,
    conversation::case_files::repository_file,
    plan::{LoadingMethod, Plan, PlanKind, PlanLaunch, launch::in_app},
    port_values::{PortValue, PortValues},
    record::CandidateRecord,
    review::baseline::check_cases,
    test_project::{TestError, TestFinding, TestJob, TestProject, ensure, succeeded},
};

const STAGES: [(Stage, &str); 4] = [
    (Stage::Launch, "it starts"),
    (Stage::Operation, "each operation says that it has done its work"),
    (Stage::Capture, "each declared file was written"),
    (Stage::Validation, "the outputs have their declared types, and decode"),
];
const PLACEMENT: &str = "trial";
const NOT_LOADED: &str = "the session answers even when the start-up file cannot be read, so that is not what gets loaded";

/// Returns the stage that failed and what was found there, or `None` if the package passed.
pub async fn run(
    project: &mut TestProject,
    plan: &Plan,
    active: &ActiveCandidate,
) -> Result<Option<(Stage, TestFinding)>, Error> {
    let Some(inputs) = inputs(project, plan, active.get()).await? else {
        let text = "it needs a file that the worker cannot make up, so it is not tried";
        active.note(Stage::Launch, text);
        return Ok(None);
    };
    let mut has_started = false;
    let tried = match plan.kind {
        PlanKind::Compute => compute(project, &inputs).await,
        PlanKind::Interactive => interactive(project, plan, &inputs[0].1, &mut has_started).await,
    };
    let failed = match tried {
        Ok(()) => None,
        Err(TestError::Package(it)) => Some((stage_of(&it, has_started, plan.kind), it)),
        Err(TestError::Worker(error)) => return Err(error),
    };
    let passed = |(stage, _): &&(Stage, _)| failed.as_ref().is_none_or(|it| it.0 != *stage);
    STAGES.iter().take_while(passed).for_each(|(stage, text)| active.note(*stage, text));
    Ok(failed)
}

/// Returns each operation with its inputs. A file comes from the plan's `testInput`, or from a person's
/// baseline, or is made up. Returns `None` if there is none for a port that needs one.
async fn inputs(
    project: &mut TestProject,
    plan: &Plan,
    record: CandidateRecord,
) -> Result<Option<Vec<(Name, Object)>>, Error> {
    let (manifest, given) = (project.manifest.clone(), plan.test_input.clone());
    let known = project.client.store.with(move |store| -> Result<_, Error> {
        let cases = record.provisions.baseline.as_ref().map(|it| check_cases(store, &manifest, it));
        let (cases, mut all) = (cases.transpose()?.unwrap_or_default(), Vec::new());
        for (name, operation) in manifest.operations().filter(|(_, it)| it.kind != Kind::Export) {
            let mut values = PortValues::new();
            for (id, port) in operation.inputs.iter() {
                let value = match given.get(id.as_str()) {
                    Some(Value::String(path)) if port.kind.is_media() => {
                        let file = repository_file(store, &record.open_source(store)?, port, path);
                        Some(PortValue::Files(vec![
                            file?.map_err(|it| Error::invalid(id.as_str(), it))?,
                        ]))
                    }
                    Some(value) => Some(PortValue::Plain(value.clone())),
                    None if port.optional => None,
                    None => cases.iter().find_map(|it| it.inputs.get(id)).cloned(),
                };
                values.extend(value.map(|it| (id.clone(), it)));
            }
            all.push((name.clone(), values));
        }
        Ok(all)
    });
    let mut all = Vec::new();
    for (operation, mut values) in known.await? {
        if project.fill_with_samples(&operation, &mut values).await?.is_some() {
            return Ok(None);
        }
        all.push((operation.clone(), project.inputs(&operation, &values).await?));
    }
    // A later operation may need the state that an earlier one saves.
    all.sort_by_key(|(name, _)| plan.operations.iter().position(|it| it.id == *name));
    Ok(Some(all))
}

async fn compute(project: &mut TestProject, all: &[(Name, Object)]) -> Result<(), TestError> {
    for (operation, inputs) in all {
        project.run(operation, TestJob::new(PLACEMENT, inputs)).await?;
    }
    Ok(())
}

async fn interactive(
    project: &mut TestProject,
    plan: &Plan,
    inputs: &Object,
    has_started: &mut bool,
) -> Result<(), TestError> {
    // The launcher could answer in place of the start-up file, so the session must fail when that file
    // is hidden.
    if let PlanLaunch {
        adapter: Some(adapter), loading: Some(LoadingMethod::StartupFile), ..
    } = &plan.launch
    {
        let without = TestJob::new("without", inputs).hiding(&[in_app(adapter)]);
        ensure(!succeeded(project.open(without).await)?, NOT_LOADED)?;
    }
    let session = project.open(TestJob::new(PLACEMENT, inputs)).await?;
    project.await_window(&session).await?;
    *has_started = true;
    project.save(&session).await?;
    for operation in &plan.operations {
        project.export(&session, &operation.id).await?;
    }
    project.discard(&session).await?;
    Ok(())
}

fn stage_of(finding: &TestFinding, has_started: bool, kind: PlanKind) -> Stage {
    // `env` and the dynamic loader exit with 126 or 127 when a program or a library is missing.
    let message = finding.evidence.as_ref().and_then(|it| it.lines().next()).unwrap_or_default();
    let did_not_start = message.ends_with("status 126") || message.ends_with("status 127");
    match finding.cause {
        _ if kind == PlanKind::Interactive && !has_started => Stage::Launch,
        Some(Cause::ExitStatus) if kind == PlanKind::Compute && did_not_start => Stage::Launch,
        Some(Cause::OutputInvalid | Cause::ResultInvalid | Cause::StateInvalid) => {
            Stage::Validation
        }
        Some(Cause::ResultMissing) => Stage::Capture,
        Some(cause) if cause.to_string().starts_with("output-") => Stage::Capture,
        _ => Stage::Operation,
    }
}
