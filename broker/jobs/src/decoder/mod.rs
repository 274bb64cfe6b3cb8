//! The runs of the worker's decoder, which alone reads the content of untrusted files.
//!
//! `decode` turns files into typed outputs, `convert` and `sample` write new files, and `compare` says
//! how two files differ. This module finds the system that a run needs.

pub mod compare;
pub(crate) mod convert;
pub(crate) mod decode;
pub mod sample;

use std::{collections::BTreeSet, io, sync::Arc};

use serde::de::DeserializeOwned;
use stillmade_domain::{Cause, JobError};
use stillmade_engine::{
    Captured, FileSource, JobPlan, MountTree, ResultCheck, RunPlan, RunResult, Step,
};
use stillmade_package::{MAX_SEQUENCE_ITEMS, RESULT_FILE};
use stillmade_policy::{
    CONVERT, DECODE,
    config::{Config, Packages},
    layout::TreeMount,
};
use stillmade_protocol::{
    DebName, Digest,
    media::{DecoderOrder, FFMPEG},
    supervisor::Wanted,
    worker::{Error, Failure, OutputFile},
};
use stillmade_receipt::Layer;
use stillmade_store::{BlobHandle, Store};

use crate::{files::path, layers, runtime, tools};

pub use self::decode::value_of;

/// This runtime has FFmpeg, so a worker that has the runtime needs no layer for FFmpeg.
pub const VIDEO_RUNTIME: &str = "media";
/// The folder below `/work` in which the decoder writes new files.
const WRITTEN_FOLDER: &str = "out";

/// A file for the decoder to read, with its digest and length.
pub(crate) type DecoderInput = (Digest, u64, BlobHandle);

/// A runtime, with a layer if the decoder needs programs that the runtime lacks.
#[derive(Clone)]
pub(crate) struct DecoderSystem {
    runtime: Digest,
    layer: Option<(Packages, Arc<Layer>)>,
}

impl DecoderSystem {
    pub fn of_runtime(runtime: Digest) -> Self {
        Self { runtime, layer: None }
    }

    /// Finds a system with these Debian packages. If none is needed, `any_runtime` will do.
    pub fn with<'a>(
        store: &Store,
        config: &Config,
        packages: impl IntoIterator<Item = &'a &'a str>,
        any_runtime: impl FnOnce() -> Result<Digest, Error>,
    ) -> Result<Self, Error> {
        let packages = BTreeSet::from_iter(packages.into_iter().copied());
        if packages.is_empty() {
            return any_runtime().map(Self::of_runtime);
        }
        if packages.iter().all(|it| *it == FFMPEG) && !uses_layer_for_ffmpeg(store, config) {
            return runtime::usable(store, VIDEO_RUNTIME).map(Self::of_runtime);
        }
        let name = |it: &&str| it.parse::<DebName>().expect("the names are constants");
        let runtime = runtime::usable(store, runtime::DEFAULT)?;
        let names = Vec::from_iter(packages.iter().map(name));
        let layer = layers::resolve(store, &config.packages, runtime, &names).map_err(|error| {
            let Error::LayerRefused { cause, reason } = error else { return error };
            let reason = format!("the decoder needs the Debian packages {packages:?}: {reason}");
            Error::LayerRefused { cause, reason }
        })?;
        Ok(Self { runtime, layer: layer.map(|it| (config.packages.clone(), it)) })
    }

    /// Has the layer made before the job's own code runs. A missing decoder then wastes no work, and a
    /// session is never frozen while a download lasts.
    pub fn prepare_for(&self, job: &mut JobPlan) {
        let Some((config, layer)) = &self.layer else { return };
        job.needs.push(layer.id);
        job.run.prerequisites.push(layers::prerequisite(config, self.runtime, layer.clone()));
    }

    /// Makes a job of one of this system's runs.
    pub fn add_to_job(&self, mut job: JobPlan) -> JobPlan {
        job.provenance.layer = self.layer.as_ref().map(|(_, layer)| layer.clone());
        job.needs.extend(job.provenance.layer.as_ref().map(|it| it.id));
        job
    }

    /// The decoder finds file N at `/inputs/N`.
    pub fn run(
        &self,
        order: &DecoderOrder,
        files: Vec<DecoderInput>,
        check: ResultCheck,
    ) -> io::Result<RunPlan> {
        let inputs = files.into_iter().enumerate().map(|(index, (sha256, length, blob))| {
            let file = OutputFile { path: path(index), sha256, length, executable: false };
            (file, FileSource::Blob(blob))
        });
        let inputs = inputs.chain([tools::instructions_file(order)?]).collect();
        let writes = matches!(order, DecoderOrder::Convert(_) | DecoderOrder::Make(_));
        let (profile, stage) = if writes { (CONVERT, "convert") } else { (DECODE, "decode") };
        let written = Wanted {
            folder: Some(true),
            optional: Some(true),
            max_files: Some(MAX_SEQUENCE_ITEMS as u64),
            ..Wanted::file(path(WRITTEN_FOLDER))
        };
        let program = format!("{}/{}", TreeMount::App.path(), tools::DECODER.name);
        let mut run = RunPlan {
            trees: vec![
                (TreeMount::App, MountTree::Loose(vec![tools::DECODER.file()?])),
                (TreeMount::Inputs, MountTree::Loose(inputs)),
            ],
            outputs: Vec::from_iter(writes.then_some(written)),
            report: Some(Wanted::file(path(RESULT_FILE))),
            ..RunPlan::new(profile, self.runtime, vec![Step::new(stage, vec![program])], check)
        };
        if let Some((config, layer)) = self.layer.clone() {
            layers::add_to_run(&mut run, &config, Some(layer));
        }
        Ok(run)
    }
}

/// A layer stands in for the video runtime only where the worker neither has nor may install that. A
/// blocked runtime therefore stops all decoding of video, as the admin means it to.
pub fn uses_layer_for_ffmpeg(store: &Store, config: &Config) -> bool {
    config.packages.mirror().is_some()
        && !config.runtimes.can_install(VIDEO_RUNTIME)
        && matches!(runtime::usable(store, VIDEO_RUNTIME), Err(Error::NotFound { .. }))
}

/// Reads the decoder's answer to an order of `count` items.
fn answers<T: DeserializeOwned>(result: RunResult, count: usize) -> Result<Vec<T>, Failure> {
    let answers =
        tools::read_verdict(result).and_then(|answers: Vec<T>| match answers.len() == count {
            true => Ok(answers),
            false => Err(tools::NO_VERDICT.into()),
        });
    answers.map_err(|it| {
        Cause::OutputInvalid.failure(format!("the decoder failed on the files: {it}"))
    })
}

/// Puts the files that the decoder has written for `count` items in the order of those items.
fn in_order(mut written: Captured, count: usize) -> Result<Captured, JobError> {
    written.sort_by_key(|(file, _)| file.path.split().1.parse::<usize>().ok());
    let is_whole = written.len() == count;
    if is_whole { Ok(written) } else { Err(JobError::fault("the decoder left out a file")) }
}
