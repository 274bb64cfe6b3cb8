//! Brings files into a test project: those of a case, and those that the worker makes up.

use serde_json::{Value, json};
use stillmade_engine::{JobPlan, Submission};
use stillmade_jobs::decoder::sample;
use stillmade_package::{Format, Port, PortType};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    AssetId, Digest, Name,
    media::MediaType,
    worker::{Conclusion, Error, Identities, Media, Object, Submit},
};
use stillmade_receipt::digest;
use stillmade_store::Store;

use super::project::TestProject;
use crate::port_values::{PortValue, PortValues};

const SAMPLES_PER_SEQUENCE: usize = 3;

impl TestProject {
    /// Returns an operation's inputs as a request has them, after importing each file as an asset.
    pub async fn inputs(&mut self, operation: &Name, values: &PortValues) -> Result<Object, Error> {
        let (manifest, mut inputs) = (self.manifest.clone(), Object::new());
        let (_, operation) = manifest.operation(Some(operation))?;
        for (port, value) in values {
            let value = match value {
                PortValue::Plain(value) => value.clone(),
                PortValue::Files(files) => {
                    let mut items = Vec::new();
                    for file in files {
                        items.push(json!({"asset": self.import(port, file).await?}));
                    }
                    match operation.inputs.get(port.as_str())?.kind {
                        PortType::Sequence => json!({"items": items}),
                        _ => items.pop().unwrap_or(Value::Null),
                    }
                }
            };
            inputs.insert(port.to_string(), value);
        }
        Ok(inputs)
    }

    async fn import(&mut self, port: &Name, file: &Media) -> Result<AssetId, Error> {
        if let Some(asset) = self.imported.get(&digest(file)) {
            return Ok(*asset);
        }
        let (project, media) = (Some(self.id.clone()), Some(file.clone().into()));
        let request = Submit { project, media, ..Submit::default() };
        let end = self.client.submit(request, None).await?.finish().await?.conclusion;
        let reason = end.failure.map(|it| it.message).unwrap_or_default();
        let invalid = || Error::invalid(format!("inputFiles.{port}"), reason);
        let asset = end.assets.first().ok_or_else(invalid)?.asset;
        self.imported.insert(digest(file), asset);
        Ok(asset)
    }

    /// Makes up new files for a port, of the type `like` if that is possible. Returns `None` if the
    /// worker can make nothing that the port takes.
    pub async fn sample(
        &mut self,
        port: &Port,
        like: Option<MediaType>,
    ) -> Result<Option<PortValue>, Error> {
        let fits = |it: &MediaType| {
            it.packages_to_make().is_some()
                && Format::Decoded(*it).conversion_for(&Default::default(), &port.formats).is_ok()
        };
        // Nothing says what a port of any files expects, so only a given file or a format can be a model.
        let of_kind = MediaType::all().filter(|it| PortType::of_file(*it) == port.kind);
        let mut types =
            like.into_iter().chain(port.formats.iter().map(Format::media_type)).chain(of_kind);
        let Some(mime_type) = types.find(fits) else { return Ok(None) };
        let count = if port.kind == PortType::Sequence { SAMPLES_PER_SEQUENCE } else { 1 };
        let seeds = Vec::from_iter((0..count).map(|_| fastrand::u64(..1 << 53)));
        let plan = move |store: &Store, config: &Config, runtime| {
            sample::plan(store, config, runtime, mime_type, &seeds)
        };
        let made = self.run_decoder(plan).await?;
        if let Some(failure) = made.failure {
            return Err(Error::Fault {
                reason: format!("cannot make a sample: {}", failure.message),
            });
        }
        let files =
            made.files.iter().map(|it| Media { blob: it.sha256, mime_type, extension: None });
        Ok(Some(PortValue::Files(files.collect())))
    }

    /// Adds made-up files for the ports that need some and have none. Returns a port for which the
    /// worker can make none.
    pub async fn fill_with_samples(
        &mut self,
        operation: &Name,
        values: &mut PortValues,
    ) -> Result<Option<Name>, Error> {
        let manifest = self.manifest.clone();
        for (name, port) in manifest.operation(Some(operation))?.1.inputs.iter() {
            if port.kind.is_media() && !port.optional && !values.contains_key(name) {
                let Some(sample) = self.sample(port, None).await? else {
                    return Ok(Some(name.clone()));
                };
                values.insert(name.clone(), sample);
            }
        }
        Ok(None)
    }

    /// Runs a job of the worker's decoder. `plan` is given a runtime that the job may use.
    pub async fn run_decoder(
        &mut self,
        plan: impl FnOnce(&Store, &Config, Digest) -> Result<JobPlan, Error> + Send + 'static,
    ) -> Result<Conclusion, Error> {
        let (config, runtime) = (self.client.config.clone(), self.runtime);
        let plan = self.client.store.with(move |store| plan(store, &config, runtime)).await?;
        let submission = Submission::new(None, json!({"reviewOf": self.package}).to_string())?;
        let submission = Submission { project: Some(self.id.clone()), ..submission };
        let job = self.client.enqueue(submission, Identities::default(), plan).await?;
        let ended = job.finish().await?;
        self.receipts.push(ended.receipt);
        Ok(ended.conclusion)
    }
}
