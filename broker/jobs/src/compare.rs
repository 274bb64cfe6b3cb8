//! Counts the pixels in which two images differ, in a decoder's sandbox.

use serde_json::json;
use stillmade_domain::Cause;
use stillmade_engine::{JobOutputs, JobPlan, Provenance, RunResult};
use stillmade_protocol::{
    Digest, json,
    media::Difference,
    worker::{Error, Media, Object},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{decode::decoder_run, files::open_blob};

/// The job's one output, which is a [`Difference`].
pub const PORT: &str = "difference";

pub fn plan(store: &Store, runtime: Digest, images: [Media; 2]) -> Result<JobPlan, Error> {
    let (mut arguments, mut files) = (vec!["compare".into()], Vec::new());
    for Media { blob, mime_type } in images {
        let (_, length) = open_blob(store, blob)?;
        files.push((blob, length, blob.into()));
        arguments.push(mime_type.to_string());
    }
    let check = |_: &Store, RunResult { failure, report, .. }| {
        failure.map_or(Ok(()), Err)?;
        let answer: Result<Difference, String> =
            json::parse(&report.unwrap_or_default()).unwrap_or_else(|error| Err(error.to_string()));
        let found = answer.map_err(|reason| Cause::OutputInvalid.failure(reason))?;
        let outputs = Object::from_iter([(PORT.into(), json!(found))]);
        Ok(JobOutputs { outputs, ..JobOutputs::default() }.into())
    };
    let run = decoder_run(runtime, arguments, files, Box::new(check))?;
    let provenance =
        Provenance::new(Claim::Decode, digest(&images), digest(&json!({"outputs": [PORT]})));
    Ok(JobPlan::new(run, provenance, images.map(|it| it.blob).into()))
}
