//! Decodes an uploaded file, and makes an asset of it.

use serde_json::json;
use stillmade_engine::{JobOutputs, JobPlan, Preparation, Provenance};
use stillmade_package::{PortType, ensure, is_extension};
use stillmade_policy::{DECODE, config::Config};
use stillmade_protocol::{
    media::{FileKind, MediaType},
    worker::{Error, ImportMedia, OutputFile},
};
use stillmade_receipt::{Claim, digest};
use stillmade_store::Store;

use crate::{
    context::JobContext,
    decoder::{
        DecoderSystem,
        decode::{self, ClaimedFile, MEDIA_PORT},
    },
    files::{open_blob, path},
    job_kind::JobKind,
};

impl JobKind for ImportMedia {
    fn plan(self, store: &Store, config: &Config, context: JobContext) -> Result<JobPlan, Error> {
        let Self { blob, mime_type: claimed, extension } = self;
        let (file, length) = open_blob(store, blob)?;
        let claimed = claimed.or(extension.as_ref().map(|_| MediaType::Other));
        let mime_type = type_to_decode(claimed, MediaType::of_file(file)?)?;
        let most = mime_type.max_bytes();
        let reason = format!("it has {length} bytes; the limit for {mime_type} is {most}");
        ensure(length <= most, "media.blob", reason)?;
        let is_plain = extension.as_deref().is_none_or(is_extension);
        ensure(is_plain, "media.extension", "it has 1 to 16 ASCII letters and digits")?;
        let name = match extension.filter(|_| mime_type == MediaType::Other) {
            Some(extension) => format!("{MEDIA_PORT}.{extension}"),
            None => MEDIA_PORT.into(),
        };
        let files = move || {
            vec![ClaimedFile {
                port: MEDIA_PORT.parse().expect("the constant is valid"),
                port_type: PortType::of_file(mime_type),
                mime_type,
                file: OutputFile { path: path(&name), sha256: blob, length, executable: false },
                blob: blob.into(),
            }]
        };
        let any_runtime = || context.runtime(store, None);
        let system = DecoderSystem::with(store, config, mime_type.packages_to_read(), any_runtime)?;
        let mut run = decode::plan(&system, files(), JobOutputs::default(), Ok)?;
        run.profile = context.tighten(DECODE)?;
        // There is nothing to decode in a file of another type, so its job needs no sandbox.
        let accept_at_once: Preparation = Box::new(move |store, execution, _, _| {
            let (findings, outputs) = Default::default();
            Ok(decode::add_to_outputs(store, execution, files(), findings, outputs)?.into())
        });
        let preparation = (mime_type == MediaType::Other).then_some(("decode", accept_at_once));
        let (inputs, contract) = (json!({"blob": blob}), json!({"mimeType": mime_type}));
        let provenance = Provenance::new(Claim::Decode, digest(&inputs), digest(&contract));
        Ok(system.add_to_job(JobPlan { preparation, ..JobPlan::new(run, provenance, vec![blob]) }))
    }
}

/// A caller usually takes the type from a file's name, so the file's content overrules the claim.
/// The content never changes an image into a sound or a video, because the caller has a port in
/// mind. The decoder refuses such a file.
fn type_to_decode(
    claimed: Option<MediaType>,
    found: Option<MediaType>,
) -> Result<MediaType, Error> {
    let fits = |found: &MediaType| claimed.is_none_or(|claimed| claimed.kind() == found.kind());
    found.filter(fits).or(claimed).ok_or_else(|| {
        let known = MediaType::all().filter(|it| it.kind() != FileKind::File);
        let known = Vec::from_iter(known.map(MediaType::extension)).join(", ");
        let advice =
            "give mimeType for a type without a signature, or extension for any other file";
        Error::invalid("media.blob", format!("its content is none of {known}; {advice}"))
    })
}
