//! Converts a job's input files to formats that its ports take. The conversion is a job of its own, so
//! it counts toward none of the waiting job's limits, and later jobs of the project reuse it.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{
    CachePolicy, JobOutputs, JobPlan, MountTree, Prerequisite, Provenance, RunResult,
};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest, Label, Name, RelativePath, json,
    media::{DecoderOrder, Finding, MediaType},
    worker::{CacheUse, Error},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{DecoderSystem, answers, in_order};

#[derive(Clone, Serialize)]
pub(crate) struct Conversion {
    pub port: Name,
    pub sha256: Digest,
    pub bytes: u64,
    pub from: MediaType,
    pub to: MediaType,
    /// Where the waiting job finds the new file, below `/inputs`.
    pub path: RelativePath,
}

/// Returns the job that must come first, and the files that it will have made.
pub(crate) fn plan(
    store: &Store,
    config: &Config,
    project: Option<&Label>,
    any_runtime: Digest,
    conversions: Vec<Conversion>,
) -> Result<(Prerequisite, MountTree), Error> {
    let packages = conversions.iter().flat_map(|it| it.from.packages_to_convert(it.to)).flatten();
    let system = DecoderSystem::with(store, config, packages, || Ok(any_runtime))?;
    let work = json!({"convert": conversions, "worker": env!("CARGO_PKG_VERSION")});
    let caching = CachePolicy::new(project, &work, CacheUse::Reuse);
    let plan = Arc::new(move |_: &Store| {
        let job = plan_job(&system, conversions.clone())?;
        Ok(Some(JobPlan { caching: Some(caching), ..job }))
    });
    let prerequisite = Prerequisite { stage: "convert", is_in_project: true, plan };
    Ok((prerequisite, MountTree::CachedOutputs(caching.key)))
}

fn plan_job(system: &DecoderSystem, conversions: Vec<Conversion>) -> Result<JobPlan, Error> {
    let order = DecoderOrder::Convert(conversions.iter().map(|it| [it.from, it.to]).collect());
    let files = conversions.iter().map(|it| (it.sha256, it.bytes, it.sha256.into())).collect();
    let needs = conversions.iter().map(|it| it.sha256).collect();
    let provenance = Provenance::new(Claim::Decode, digest(&conversions), digest(&json!({})));
    let check = move |_: &Store, mut result: RunResult| {
        let written = std::mem::take(&mut result.captured);
        let findings: Vec<Finding> = answers(result, conversions.len())?;
        for (Conversion { port, from, to, .. }, finding) in conversions.iter().zip(findings) {
            let what = format!("the input {port} cannot be converted from {from} to {to}");
            let failed =
                |it| Cause::ConversionFailed.failure(format!("{what}: {}", json::shorten(it)));
            finding.map_err(failed)?;
        }
        let mut written = in_order(written, conversions.len())?;
        written.iter_mut().zip(conversions).for_each(|((file, _), it)| file.path = it.path);
        Ok(JobOutputs::of_files(written).into())
    };
    let run = system.run(&order, files, Box::new(check))?;
    Ok(system.add_to_job(JobPlan::new(run, provenance, needs)))
}
