//! Makes up files that no package can have seen before, for a trial or a review.

use serde_json::json;
use stillmade_domain::JobError;
use stillmade_engine::{JobOutputs, JobPlan, Provenance, RunResult};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest,
    media::{DecoderOrder, Finding, MediaType},
    worker::Error,
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{DecoderSystem, answers, in_order};

/// The job's output files are the samples, one for each seed.
pub fn plan(
    store: &Store,
    config: &Config,
    any_runtime: Digest,
    media_type: MediaType,
    seeds: &[u64],
) -> Result<JobPlan, Error> {
    let unknown = || Error::invalid("sample", format!("the worker cannot make {media_type}"));
    let packages = media_type.packages_to_make().ok_or_else(unknown)?;
    let system = DecoderSystem::with(store, config, packages, || Ok(any_runtime))?;
    let order = DecoderOrder::Make(seeds.iter().map(|seed| (media_type, *seed)).collect());
    let count = seeds.len();
    let check = move |_: &Store, mut result: RunResult| {
        let written = std::mem::take(&mut result.captured);
        let findings: Vec<Finding> = answers(result, count)?;
        findings.into_iter().try_for_each(|it| it.map(drop)).map_err(JobError::fault)?;
        Ok(JobOutputs::of_files(in_order(written, count)?).into())
    };
    let run = system.run(&order, Vec::new(), Box::new(check))?;
    let provenance = Provenance::new(Claim::Decode, digest(&order), digest(&json!({})));
    Ok(system.add_to_job(JobPlan::new(run, provenance, Vec::new())))
}
