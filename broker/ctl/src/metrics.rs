//! `stillmadectl metrics`, in Prometheus's text format. Label values are the worker's own names,
//! never a caller's text.

use std::fmt::Display;

use stillmade_protocol::worker::{GetStatus, Load, OutcomeCount, Status, Storage};

use crate::{
    error::{ExitStatus, Result},
    output::{self},
    worker,
};

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.text += &format!("# HELP stillmade_{name} {help}\n# TYPE stillmade_{name} {kind}\n");
        self.family = name;
        self
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels: Vec<_> =
            labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("stillmade_{}{suffix}{labels} {value}\n", self.family);
    }

    /// Adds the only sample of a family that has no labels.
    fn value(&mut self, value: impl Display) {
        self.sample("", &[], value);
    }

    fn by_profile(&mut self, loads: &[Load], value: fn(&Load) -> usize) {
        loads.iter().for_each(|load| self.sample("", &[("profile", &load.profile)], value(load)));
    }
}

pub async fn metrics() -> Result<ExitStatus> {
    let status = worker::call(&GetStatus {}).await?;
    output::document(&status);
    output::text(&render(status));
    Ok(ExitStatus::Success)
}

fn render(Status { draining, profiles, unknown, receipts, storage, .. }: Status) -> String {
    let (mut page, seconds) = (Page::default(), |milliseconds: u64| milliseconds as f64 / 1000.0);
    page.family("draining", "gauge", "Whether new jobs are refused.").value(u8::from(draining));
    page.family("slots", "gauge", "Jobs that may run at once.")
        .by_profile(&profiles, |it| it.slots);
    page.family("jobs_queued", "gauge", "Jobs that wait.").by_profile(&profiles, |it| it.queued);
    page.family("jobs_running", "gauge", "Jobs that run.").by_profile(&profiles, |it| it.running);
    page.family("jobs_unknown", "gauge", "Outcomes that wait to be resolved.").value(unknown);
    page.family("receipts_total", "counter", "Receipts ever signed.").value(receipts);

    page.family("jobs_total", "counter", "Jobs that have ended.");
    for Load { profile, outcomes, .. } in &profiles {
        for OutcomeCount { outcome, cause, jobs } in outcomes {
            let (outcome, cause) = (outcome.to_string(), cause.as_deref().unwrap_or_default());
            page.sample("", &[("profile", profile), ("outcome", &outcome), ("cause", cause)], jobs);
        }
    }

    page.family("job_duration_seconds", "histogram", "From submission to receipt.");
    for Load { profile, outcomes, latency, total_milliseconds, .. } in &profiles {
        let profile = ("profile", profile.as_str());
        let count = outcomes.iter().map(|it| it.jobs).sum();
        let bounds = latency.iter().map(|it| (seconds(it.milliseconds).to_string(), it.jobs));
        for (bound, jobs) in bounds.chain([("+Inf".into(), count)]) {
            page.sample("_bucket", &[profile, ("le", &bound)], jobs);
        }
        page.sample("_sum", &[profile], seconds(*total_milliseconds));
        page.sample("_count", &[profile], count);
    }

    let Storage { records, blobs, trees, runtimes, staged, reserved, free, .. } = storage;
    page.family("store_bytes", "gauge", "What the worker stores.");
    for (part, bytes) in
        [("records", records), ("blobs", blobs), ("trees", trees), ("runtimes", runtimes)]
    {
        page.sample("", &[("part", part)], bytes);
    }
    staged.iter().for_each(|bytes| page.sample("", &[("part", "staged")], bytes));
    page.family("reserved_bytes", "gauge", "What is promised to writes, or kept for saves.")
        .value(reserved);
    page.family("free_bytes", "gauge", "What is left on the store's disk.").value(free);
    page.text
}
