//! Says how files differ in their decoded content.

use serde_json::json;
use stillmade_engine::{JobOutputs, JobPlan, Provenance};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest,
    media::{Comparison, DecoderOrder},
    worker::{Error, Media, Object},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use super::{DecoderSystem, answers};
use crate::files::open_blob;

/// The job's one output, which lists a [`Comparison`] for each pair.
pub const PORT: &str = "comparisons";

pub fn plan(
    store: &Store,
    config: &Config,
    any_runtime: Digest,
    pairs: &[[Media; 2]],
) -> Result<JobPlan, Error> {
    let (all, count) = (pairs.as_flattened(), pairs.len());
    let mut files = Vec::new();
    for Media { blob, .. } in all {
        files.push((*blob, open_blob(store, *blob)?.1, (*blob).into()));
    }
    let packages = all.iter().flat_map(|it| it.mime_type.packages_to_compare());
    let system = DecoderSystem::with(store, config, packages, || Ok(any_runtime))?;
    let check = move |_: &Store, result| {
        let comparisons: Vec<Comparison> = answers(result, count)?;
        let outputs = Object::from_iter([(PORT.into(), json!(comparisons))]);
        Ok(JobOutputs { outputs, ..JobOutputs::default() }.into())
    };
    let types = pairs.iter().map(|pair| pair.each_ref().map(|it| it.mime_type));
    let run = system.run(&DecoderOrder::Compare(types.collect()), files, Box::new(check))?;
    let provenance =
        Provenance::new(Claim::Decode, digest(&pairs), digest(&json!({"outputs": [PORT]})));
    Ok(system.add_to_job(JobPlan::new(run, provenance, all.iter().map(|it| it.blob).collect())))
}
