//! `stillmadectl status` and `jobs`.

use serde_json::json;
use stillmade_protocol::worker::{
    Describe, GetStatus, JobSummary, ListJobs, Load, Outcome, Storage,
};

use crate::{
    arguments::Jobs,
    error::{ExitStatus, Result},
    output::{self, Table, counted, or_dash, say, size},
    worker,
};

pub async fn status() -> Result<ExitStatus> {
    let about = worker::call(&Describe {}).await?;
    let status = worker::call(&GetStatus {}).await?;
    let mut document = json!(status);
    (document["version"], document["runtimes"]) = (json!(about.version), json!(about.runtimes));
    output::document(&document);

    let Storage { records, blobs, trees, runtimes, staged, reserved, free, lacking } =
        status.storage;
    let state = match (status.draining, lacking) {
        (true, _) => "draining",
        (false, 0) => "taking jobs",
        (false, _) => "refusing new jobs",
    };
    say!("Worker    {}, {state}", about.version);
    match Vec::from_iter(about.runtimes.iter().map(|it| it.name.as_str())).as_slice() {
        [] => say!("Runtimes  none; run stillmadectl setup"),
        names => say!("Runtimes  {}", names.join(", ")),
    }
    match status.head {
        Some(head) => say!("Receipts  {}, up to {head}", status.receipts),
        None => say!("Receipts  none"),
    }
    let [stored, runtimes, reserved, free] =
        [records + blobs + trees, runtimes, reserved, free].map(size);
    let staged = staged.map_or("an unknown amount".into(), size);
    say!(
        "Store     {stored}, {staged} of staged copies, and {runtimes} of runtimes; {reserved} reserved, {free} free"
    );
    if lacking > 0 {
        say!("Disk      full; {}", advice_on_full_disk(lacking));
    }
    if status.unknown > 0 {
        say!("Unknown   {}; see stillmadectl resolve", counted(status.unknown, "job"));
    }
    let ended = |load: &Load, well: bool| -> u64 {
        let statistics =
            load.outcomes.iter().filter(|it| (it.outcome == Outcome::Succeeded) == well);
        statistics.map(|it| it.jobs).sum()
    };
    say!("");
    Table::of(&status.profiles)
        .column("PROFILE", |it| &it.profile)
        .column("RUNNING", |it| format!("{} of {}", it.running, it.slots))
        .column("QUEUED", |it| it.queued)
        .column("SUCCEEDED", |it| ended(it, true))
        .column("DID NOT", |it| ended(it, false))
        .print();
    Ok(ExitStatus::Success)
}

pub fn advice_on_full_disk(lacking: u64) -> String {
    format!(
        "free at least {}: delete other files from the disk, delete projects, or as root run \
         stillmadectl gc --keep-results=0 --keep-uploads=0",
        size(lacking)
    )
}

pub async fn jobs(Jobs { project, active, limit }: Jobs) -> Result<ExitStatus> {
    let mut request = ListJobs { project, active: Some(active), before: None };
    let mut jobs = Vec::new();
    while jobs.len() < limit {
        let page = worker::call(&request).await?.jobs;
        let Some(last) = page.last() else { break };
        request.before = Some(last.number);
        jobs.extend(page);
    }
    jobs.truncate(limit);
    output::document(&json!({"jobs": jobs}));
    Table::of(&jobs)
        .column("JOB", |it| it.execution)
        .column("SUBMITTED", |it| format!("{:.0}", it.submitted_at))
        .column("STATE", describe_state)
        .column("PROFILE", |it| &it.profile)
        .column("PROJECT", |it| or_dash(it.project.as_ref()))
        .column("PLACEMENT", |it| or_dash(it.placement.as_ref()))
        .column("ACTOR", |it| or_dash(it.actor.as_ref()))
        .print();
    Ok(ExitStatus::Success)
}

fn describe_state(job: &JobSummary) -> String {
    match (job.outcome, &job.cause, &job.stage) {
        (Some(outcome), Some(cause), _) => format!("{outcome} ({cause})"),
        (Some(outcome), None, _) => outcome.to_string(),
        (None, _, Some(stage)) => format!("running ({stage})"),
        (None, _, None) => "queued".into(),
    }
}
