//! Decodes an uploaded file, and makes an asset of it.

use serde_json::json;
use stillmade_domain::JobError;
use stillmade_engine::{JobOutputs, JobPlan, NextStep, Provenance, RunPlan, RunResult};
use stillmade_package::PortType;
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
    files::path,
    job_kind::JobKind,
};

pub struct MediaJob {
    file: ClaimedFile,
}

impl JobKind for MediaJob {
    type Request = ImportMedia;

    fn plan(
        store: &Store,
        _: &Config,
        context: JobContext,
        request: ImportMedia,
    ) -> Result<JobPlan, Error> {
        let ImportMedia { blob, mime_type: claimed } = request;
        let (file, length) =
            store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))?;
        let mime_type = type_to_decode(claimed, MediaType::of_file(file)?)?;
        if length > mime_type.max_bytes() {
            let reason = format!(
                "it has {length} bytes; the limit for {mime_type} is {}",
                mime_type.max_bytes()
            );
            return Err(Error::invalid("media.blob", reason));
        }
        let file = ClaimedFile {
            port: MEDIA_PORT.parse().expect("the constant is valid"),
            mime_type,
            file: OutputFile { path: path(MEDIA_PORT), sha256: blob, length, executable: false },
            blob: blob.into(),
        };
        let runtime = decode::video_runtime(store, [mime_type])?
            .map_or_else(|| context.runtime(store, None), Ok)?;
        let run = decode::plan(
            runtime,
            std::slice::from_ref(&file),
            Self { file: file.clone() }.into_check(),
        )?;
        let (inputs, contract) = (json!({"blob": blob}), json!({"mimeType": mime_type}));
        let provenance = Provenance::new(Claim::Decode, digest(&inputs), digest(&contract));
        Ok(JobPlan::new(
            RunPlan { profile: context.tighten(DECODE)?, ..run },
            provenance,
            vec![blob],
        ))
    }

    fn check(self, store: &Store, result: RunResult) -> Result<NextStep, JobError> {
        Ok(decode::add_to_outputs(store, vec![self.file], JobOutputs::default(), result)?.into())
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
        let reason = "it is not PNG, JPEG, WAV, MP4, MOV, WebM or Matroska; \
                      for text or JSON, give mimeType";
        Error::invalid("media.blob", reason)
    })
}
