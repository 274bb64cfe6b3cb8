//! The trial runs a draft package on its plan's test input. A trial admits nothing, but tells the model
//! which stage to repair.

use stillmade_domain::Cause;
use stillmade_package::PortType;
use stillmade_protocol::{
    media::MediaType,
    worker::{Baseline, Case, Error, Media, Object},
};

use crate::{
    active::ActiveCandidate,
    cause::Stage,
    plan::{LoadingMethod, Plan, PlanKind, PlanLaunch, launch::in_app},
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
/// The trial uses this image for any image input that the baseline does not supply.
const TEST_IMAGE: &[u8] = include_bytes!("test-image.png");

/// Returns the stage that failed and what was found there, or `None` if the package passed.
pub async fn run(
    project: &mut TestProject,
    plan: &Plan,
    baseline: Option<&Baseline>,
    active: &ActiveCandidate,
) -> Result<Option<(Stage, TestFinding)>, Error> {
    let Some(inputs) = inputs(project, plan, baseline).await? else {
        let text = "it needs audio or video that no baseline has, so it is not tried";
        active.note(Stage::Launch, text);
        return Ok(None);
    };
    let mut has_started = false;
    let tried = match plan.kind {
        PlanKind::Compute => compute(project, plan, &inputs).await,
        PlanKind::Interactive => interactive(project, plan, &inputs, &mut has_started).await,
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

/// Returns `None` if the plan needs audio or video that the baseline does not have.
async fn inputs(
    project: &TestProject,
    plan: &Plan,
    baseline: Option<&Baseline>,
) -> Result<Option<Object>, Error> {
    let mut case = Case { inputs: Some(plan.test_input.clone()), ..Case::default() };
    for port in plan.inputs.iter().filter(|it| it.kind.is_media() && !it.optional) {
        let cases = baseline.iter().flat_map(|it| &it.cases);
        let mut given = cases.filter_map(|it| it.input_files.as_ref()?.get(&port.id));
        let media = match given.next() {
            Some(media) => *media,
            None if port.kind == PortType::Image => {
                let blob = project.client.store.with(|store| store.content.put(TEST_IMAGE)).await?;
                Media { blob, mime_type: MediaType::Png }
            }
            None => return Ok(None),
        };
        case.input_files.get_or_insert_default().insert(port.id.clone(), media);
    }
    project.inputs(&case).await.map(Some)
}

async fn compute(project: &mut TestProject, plan: &Plan, inputs: &Object) -> Result<(), TestError> {
    for operation in &plan.operations {
        project.run(&operation.id, TestJob::new(PLACEMENT, inputs)).await?;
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
