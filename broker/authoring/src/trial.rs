//! Runs a draft on its own test input. That admits nothing, but tells a repair which stage failed.

use stillmade_package::PortType;
use stillmade_protocol::{
    media::MediaType,
    worker::{Baseline, Case, Error, Media, Object},
};

use crate::{
    bench::{Bench, Finding, Stop, Variation, succeeded},
    plan::{Kind, Loading, Plan, launch::in_app},
};

const STAGES: [(&str, &str); 4] = [
    ("launch", "it starts"),
    ("operation", "each operation says that it has done its work"),
    ("capture", "each declared file was written"),
    ("validation", "the outputs have their declared types, and decode"),
];
const PLACEMENT: &str = "trial";
/// For an image input, where no baseline has one.
const TEST_IMAGE: &[u8] = include_bytes!("test-image.png");

pub type Notes<'a> = &'a (dyn Fn(&str, &str) + Sync);

/// The inner error has the stage that failed.
pub async fn run(
    bench: &mut Bench,
    plan: &Plan,
    baseline: Option<&Baseline>,
    note: Notes<'_>,
) -> Result<Result<(), (&'static str, Finding)>, Error> {
    let Some(inputs) = inputs(bench, plan, baseline).await? else {
        note("launch", "it needs audio or video that no baseline has, so it is not tried");
        return Ok(Ok(()));
    };
    let mut has_started = false;
    let tried = match plan.kind {
        Kind::Compute => compute(bench, plan, &inputs).await,
        Kind::Interactive => interactive(bench, plan, &inputs, &mut has_started).await,
    };
    let failed = match tried {
        Ok(()) => None,
        Err(Stop::Found(finding)) => Some((stage_of(&finding, has_started, plan.kind), finding)),
        Err(Stop::Trouble(error)) => return Err(error),
    };
    let passed = STAGES
        .iter()
        .take_while(|(stage, _)| failed.as_ref().is_none_or(|(failed, _)| failed != stage));
    passed.for_each(|(stage, text)| note(stage, text));
    Ok(failed.map_or(Ok(()), Err))
}

async fn inputs(
    bench: &mut Bench,
    plan: &Plan,
    baseline: Option<&Baseline>,
) -> Result<Option<Object>, Error> {
    let mut case = Case { inputs: Some(plan.test_input.clone()), ..Case::default() };
    for port in plan.inputs.iter().filter(|it| it.kind.is_media() && !it.optional) {
        let mut given = baseline
            .iter()
            .flat_map(|it| &it.cases)
            .filter_map(|it| it.input_files.as_ref()?.get(&port.id));
        let media = match given.next() {
            Some(media) => *media,
            None if port.kind == PortType::Image => {
                let store = |store: &stillmade_store::Store| store.content.put(TEST_IMAGE);
                Media { blob: bench.desk.store(store).await?, mime_type: MediaType::Png }
            }
            None => return Ok(None),
        };
        case.input_files.get_or_insert_default().insert(port.id.clone(), media);
    }
    bench.inputs(&case).await.map(Some)
}

async fn compute(bench: &mut Bench, plan: &Plan, inputs: &Object) -> Result<(), Stop> {
    for operation in &plan.operations {
        bench.run(PLACEMENT, &operation.id, inputs, Variation::default()).await?;
    }
    Ok(())
}

async fn interactive(
    bench: &mut Bench,
    plan: &Plan,
    inputs: &Object,
    has_started: &mut bool,
) -> Result<(), Stop> {
    // A launcher could answer in place of the file that the application is said to load.
    if let Some(adapter) =
        plan.launch.adapter.as_ref().filter(|_| plan.launch.loading == Some(Loading::StartupFile))
    {
        let hiding = Variation { hidden: Some(vec![in_app(adapter)]), ..Variation::default() };
        if succeeded(bench.open("without", inputs, hiding).await)? {
            return Err(Stop::found(
                "the session answers even when the start-up file cannot be read, so that is not what gets loaded",
            ));
        }
    }
    let sitting = bench.open(PLACEMENT, inputs, Variation::default()).await?;
    bench.await_window(&sitting).await?;
    *has_started = true;
    bench.save(&sitting).await?;
    for operation in &plan.operations {
        bench.export(&sitting, &operation.id).await?;
    }
    bench.discard(&sitting).await?;
    Ok(())
}

fn stage_of(finding: &Finding, has_started: bool, kind: Kind) -> &'static str {
    // `env` and the loader end with these when a program or a library is absent.
    let did_not_start = |evidence: &String| {
        ["status 126", "status 127"]
            .iter()
            .any(|it| evidence.lines().next().is_some_and(|line| line.ends_with(it)))
    };
    match finding.cause.as_deref().unwrap_or_default() {
        _ if kind == Kind::Interactive && !has_started => "launch",
        "exit-status" if kind == Kind::Compute && finding.evidence.iter().any(did_not_start) => {
            "launch"
        }
        "output-invalid" | "result-invalid" | "state-invalid" => "validation",
        cause if cause.starts_with("output-") || cause == "result-missing" => "capture",
        _ => "operation",
    }
}
