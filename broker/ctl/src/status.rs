//! `stillmadectl status` and `jobs`.

use serde_json::json;
use stillmade_protocol::worker::{
    self as wire, Describe, GetStatus, JobSummary, ListJobs, Load, Outcome, Storage,
};

use crate::{
    arguments::Jobs,
    error::{ExitStatus, Result},
    output::{Output, counted, size},
    worker,
};

pub async fn status(output: Output) -> Result<ExitStatus> {
    let mut worker = worker::connect().await?;
    let (about, status) = (worker.call(&Describe {}).await?, worker.call(&GetStatus {}).await?);
    let mut document = json!(status);
    (document["version"], document["runtimes"]) = (json!(about.version), json!(about.runtimes));
    output.document(&document);

    let wire::Status { draining, profiles, unknown, receipts, head, storage } = status;
    let Storage { records, blobs, trees, runtimes, staged, reserved, free, lacking } = storage;
    let names: Vec<_> = about.runtimes.iter().map(|it| it.name.as_str()).collect();
    let line = |label: &str, value: String| output.text(&format!("{label:9} {value}\n"));
    let state = match (draining, lacking) {
        (true, _) => "draining",
        (false, 0) => "taking jobs",
        (false, _) => "refusing new jobs",
    };
    line("Worker", format!("{}, {state}", about.version));
    line(
        "Runtimes",
        if names.is_empty() { "none; run stillmadectl setup".into() } else { names.join(", ") },
    );
    line("Receipts", head.map_or("none".into(), |head| format!("{receipts}, up to {head}")));
    line(
        "Store",
        format!(
            "{}, {} of staged copies, and {} of runtimes; {} reserved, {} free",
            size(records + blobs + trees),
            staged.map_or("an unknown amount".into(), size),
            size(runtimes),
            size(reserved),
            size(free)
        ),
    );
    if lacking > 0 {
        line("Disk", format!("full; {}", advice_on_full_disk(lacking)));
    }
    if unknown > 0 {
        line("Unknown", format!("{}; see stillmadectl resolve", counted(unknown, "job")));
    }
    let row = |Load { profile, slots, running, queued, outcomes, .. }| {
        let ended = |well| {
            outcomes
                .iter()
                .filter(|it| (it.outcome == Outcome::Succeeded) == well)
                .map(|it| it.jobs)
                .sum::<u64>()
        };
        [
            profile,
            format!("{running} of {slots}"),
            queued.to_string(),
            ended(true).to_string(),
            ended(false).to_string(),
        ]
    };
    output.text("\n");
    output.table(
        ["PROFILE", "RUNNING", "QUEUED", "SUCCEEDED", "DID NOT"],
        profiles.into_iter().map(row),
    );
    Ok(ExitStatus::Success)
}

pub fn advice_on_full_disk(lacking: u64) -> String {
    format!(
        "free at least {}: delete other files from the disk, delete projects, or as root run \
         stillmadectl gc --keep-results=0 --keep-uploads=0",
        size(lacking)
    )
}

pub async fn jobs(Jobs { project, active, limit }: Jobs, output: Output) -> Result<ExitStatus> {
    let (mut worker, mut jobs) = (worker::connect().await?, Vec::<JobSummary>::new());
    while jobs.len() < limit {
        let before = jobs.last().map(|job| job.number);
        let page = worker
            .call(&ListJobs { project: project.clone(), active: Some(active), before })
            .await?
            .jobs;
        if page.is_empty() {
            break;
        }
        jobs.extend(page);
    }
    jobs.truncate(limit);
    output.document(&json!({"jobs": jobs}));
    let heading = ["JOB", "SUBMITTED", "STATE", "PROFILE", "PROJECT", "PLACEMENT", "ACTOR"];
    output.table(heading, jobs.into_iter().map(row));
    Ok(ExitStatus::Success)
}

fn row(job: JobSummary) -> [String; 7] {
    let state = match (job.outcome, job.cause, job.stage) {
        (Some(outcome), Some(cause), _) => format!("{outcome} ({cause})"),
        (Some(outcome), None, _) => outcome.to_string(),
        (None, _, Some(stage)) => format!("running ({stage})"),
        (None, _, None) => "queued".into(),
    };
    let [project, placement, actor] = [job.project, job.placement, job.actor]
        .map(|it| it.map_or("-".into(), |it| it.to_string()));
    [
        job.execution.to_string(),
        format!("{:.0}", job.submitted_at),
        state,
        job.profile,
        project,
        placement,
        actor,
    ]
}
