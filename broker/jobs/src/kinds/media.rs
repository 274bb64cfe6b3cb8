//! Decodes an uploaded file, and makes an asset of it.

use serde_json::json;
use stillmade_engine::{JobOutputs, JobPlan, Provenance};
use stillmade_package::{PortType, ensure};
use stillmade_policy::{DECODE, config::Config};
use stillmade_protocol::{
    media::MediaType,
    worker::{Error, ImportMedia, OutputFile},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{
    context::JobContext,
    decode::{self, ClaimedFile, MEDIA_PORT},
    files::{open_blob, path},
    job_kind::JobKind,
};

impl JobKind for ImportMedia {
    fn plan(self, store: &Store, _: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let Self { blob, mime_type: claimed } = self;
        let (file, length) = open_blob(store, blob)?;
        let mime_type = type_to_decode(claimed, MediaType::of_file(file)?)?;
        let most = mime_type.max_bytes();
        let reason = format!("it has {length} bytes; the limit for {mime_type} is {most}");
        ensure(length <= most, "media.blob", reason)?;
        let file = ClaimedFile {
            port: MEDIA_PORT.parse().expect("the constant is valid"),
            mime_type,
            file: OutputFile { path: path(MEDIA_PORT), sha256: blob, length, executable: false },
            blob: blob.into(),
        };
        let runtime = decode::video_runtime(store, [mime_type])?
            .map_or_else(|| context.runtime(store, None), Ok)?;
        let mut run = decode::plan(runtime, vec![file], JobOutputs::default(), Ok)?;
        run.profile = context.tighten(DECODE)?;
        let (inputs, contract) = (json!({"blob": blob}), json!({"mimeType": mime_type}));
        let provenance = Provenance::new(Claim::Decode, digest(&inputs), digest(&contract));
        Ok(JobPlan::new(run, provenance, vec![blob]))
    }
}

/// A caller usually takes the type from a file's name, so the file's content overrules the claim.
/// The content never changes an image into a sound or a video, because the caller has a port in
/// mind. The decoder refuses such a file.
fn type_to_decode(
    claimed: Option<MediaType>,
    found: Option<MediaType>,
) -> Result<MediaType, Error> {
    let fits = |found: &MediaType| {
        claimed.is_none_or(|claimed| PortType::of_file(claimed) == PortType::of_file(*found))
    };
    found.filter(fits).or(claimed).ok_or_else(|| {
        let known = Vec::from_iter(MediaType::all().map(MediaType::extension)).join(", ");
        let reason = format!("its content is none of {known}; for text or JSON, give mimeType");
        Error::invalid("media.blob", reason)
    })
}
