//! Counts the pixels in which two images differ, in a decoder's sandbox.

use serde_json::json;
use stillmade_lifecycle::{Bytes, Evidence, Plan, Products, Provenance, Run, Step, Tree};
use stillmade_package::RESULT_FILE;
use stillmade_policy::{DECODE, layout::TreeMount};
use stillmade_protocol::{
    Digest, json,
    media::Difference,
    supervisor::Wanted,
    worker::{Error, Failure, Media, Object, OutputFile},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{path, tools};

/// The job's one output, which is a [`Difference`].
pub const PORT: &str = "difference";

pub fn plan(store: &Store, runtime: Digest, images: [Media; 2]) -> Result<Plan, Error> {
    let mut command =
        vec![format!("{}/{}", TreeMount::App.path(), tools::DECODER.name), "compare".into()];
    let mut inputs = Vec::new();
    for (index, Media { blob, mime_type }) in images.into_iter().enumerate() {
        let (_, length) =
            store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
        let file = OutputFile { path: path(index), sha256: blob, length, executable: false };
        inputs.push((file, Bytes::At(store.content.blob_path(blob))));
        command.push(mime_type.to_string());
    }
    let judge = |_: &Store, Evidence { failure, report, .. }| {
        failure.map_or(Ok(()), Err)?;
        let found = json::parse::<Result<Difference, String>>(&report.unwrap_or_default());
        let found = found.map_err(|error| error.to_string()).flatten();
        let found = found.map_err(|reason| Failure::new("output-invalid", reason))?;
        let outputs = Object::from_iter([(PORT.into(), json!(found))]);
        Ok(Products { outputs, ..Products::default() }.into())
    };
    let run = Run {
        trees: vec![
            (TreeMount::App, Tree::Loose(vec![tools::DECODER.file()?])),
            (TreeMount::Inputs, Tree::Loose(inputs)),
        ],
        report: Some(Wanted::file(path(RESULT_FILE))),
        ..Run::new(DECODE, runtime, vec![Step { stage: "decode", command }], Box::new(judge))
    };
    let provenance =
        Provenance::new(Claim::Decode, digest(&images), digest(&json!({"outputs": [PORT]})));
    Ok(Plan::new(run, provenance, images.map(|it| it.blob).into()))
}
