//! Downloads the files that a build pins by hash, before the build's sandbox starts.
//!
//! The broker only copies and hashes the bytes. A sandbox unpacks them.

mod pin;
mod transfer;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, OnceLock},
};

use serde_json::json;
use stillmade_domain::{Cause, JobError, quota::check_traffic};
use stillmade_engine::{JobPlan, MountTree, NextStep, ReportProgress, RunPlan};
use stillmade_package::ensure;
use stillmade_policy::{config::Sources, layout::TreeMount};
use stillmade_protocol::{
    Digest, ExecutionId, Label,
    tree::{Builder, Kind},
    worker::{Error, Frames, PinnedFile, Traffic},
};
use stillmade_receipt::digest;
use stillmade_store::{Document, NewTree, Pinned, Priority, Store};

use self::{pin::Pin, transfer::Client};
use crate::{
    allowance,
    build::{prefix::SOURCES, steps::check_count},
    files::path,
};

/// In this stage, a job's progress counts files.
const STAGE: &str = "download";
pub const MAX_DOWNLOADS: usize = 2048;
const MAX_TOTAL_BYTES: u64 = 2 << 30;

/// The SHA-256 of each download whose pin is another hash, by its address. It is set once all of a
/// build's downloads are stored.
pub type Digests = Arc<OnceLock<BTreeMap<String, Digest>>>;

/// The downloads of one build, each with a valid hash and on a listed host.
pub struct Downloads {
    wanted: Vec<(PinnedFile, Pin)>,
    config: Sources,
    project: Option<Label>,
    pub digests: Digests,
}

/// Says why this worker would not make a download.
pub fn check(config: &Sources, download: &PinnedFile) -> Result<(), String> {
    download.hash.parse::<Pin>()?;
    config.check_host(&transfer::host_of(&download.url)?)
}

impl Downloads {
    pub fn new(
        config: &Sources,
        project: Option<&Label>,
        downloads: &[PinnedFile],
    ) -> Result<Self, Error> {
        check_count("build.downloads", downloads.len(), MAX_DOWNLOADS)?;
        let (mut wanted, mut paths) = (Vec::new(), BTreeSet::new());
        for (index, download @ PinnedFile { url, hash, path }) in downloads.iter().enumerate() {
            let field = format!("build.downloads[{index}]");
            let pin = hash.parse().map_err(|it| Error::invalid(format!("{field}.hash"), it))?;
            let host =
                transfer::host_of(url).map_err(|it| Error::invalid(format!("{field}.url"), it))?;
            config.check_host(&host).map_err(|reason| Error::SourceRefused {
                cause: Cause::HostNotListed.to_string(),
                path: None,
                reason: format!("cannot download {url}: {reason}"),
            })?;
            ensure(paths.insert(path), field, format!("another download goes to {path:?}"))?;
            wanted.push((download.clone(), pin));
        }
        let (config, project) = (config.clone(), project.cloned());
        Ok(Self { wanted, config, project, digests: Digests::default() })
    }

    /// Has the job download the files first, and has its receipt name them.
    pub fn add_to_job(self, plan: &mut JobPlan) {
        if !self.wanted.is_empty() {
            plan.provenance.downloads = Some(self.wanted.iter().map(|it| it.0.clone()).collect());
            plan.preparation = Some((
                STAGE,
                Box::new(move |store, job, run, report| self.prepare(store, job, run, report)),
            ));
        }
    }

    fn prepare(
        self,
        store: &Store,
        job: ExecutionId,
        mut run: RunPlan,
        report: ReportProgress,
    ) -> Result<NextStep, JobError> {
        let (mut pins, mut lacking) = (Vec::new(), Vec::new());
        for wanted in &self.wanted {
            match self.stored(store, wanted)? {
                Some((tree, _)) => pins.push(store.pin([tree])?),
                None => lacking.push(wanted),
            }
        }
        if !lacking.is_empty() {
            pins.extend(self.download_all(store, job, &lacking, report)?);
        }
        let (mut trees, mut digests) = (Vec::new(), BTreeMap::new());
        for wanted @ (download, pin) in &self.wanted {
            let gone = io::Error::from(io::ErrorKind::StorageFull);
            let (tree, sha256) = self.stored(store, wanted)?.ok_or(gone)?;
            trees.push(tree);
            digests.extend((!pin.is_sha256()).then(|| (download.url.clone(), sha256)));
        }
        self.digests.get_or_init(|| digests);

        let inputs = run.trees.iter_mut().find(|(mount, _)| *mount == TreeMount::Inputs);
        let (_, inputs) = inputs.expect("every build has inputs");
        let files = (Some(path(SOURCES)), MountTree::of_trees(&trees));
        *inputs = MountTree::Joined(vec![files, (None, inputs.clone())]);
        inputs.clone().gather(store).map_err(|it| it.blaming("build.downloads"))?;
        let check = run.check;
        run.check = Box::new(move |store, result| {
            let _pins = pins;
            check(store, result)
        });
        Ok(NextStep::Run(run.into()))
    }

    /// The project is charged for what was transferred, whether or not the downloads succeed.
    fn download_all(
        &self,
        store: &Store,
        job: ExecutionId,
        lacking: &[&(PinnedFile, Pin)],
        report: ReportProgress,
    ) -> Result<Vec<Pinned>, JobError> {
        let total = lacking.len() as u64;
        let mut client = Client::new(&self.config, self.reserve_traffic(store, job, total)?);
        let pins = lacking.iter().zip(0..).map(|(wanted, done)| {
            self.download(store, &mut client, wanted, &|| report(Frames { done, total }))
        });
        let pins = pins.collect();
        store.write(|records| records.traffic().set_used(job, client.used, true))?;
        pins
    }

    /// No size is known beforehand, so this reserves what the project has left, up to a job's limit.
    fn reserve_traffic(
        &self,
        store: &Store,
        job: ExecutionId,
        files: u64,
    ) -> Result<Traffic, JobError> {
        let (project, allowance) = (self.project.as_ref(), allowance(&self.config));
        store.write(|records| -> Result<_, JobError> {
            let taken @ [measured, reserved] = records.traffic().totals(project)?;
            check_traffic(taken, Traffic { requests: files, bytes: 1 }, allowance)?;
            let requests = allowance.requests - measured.requests - reserved.requests;
            let most = Traffic {
                requests: requests.min(files * (1 + transfer::MAX_REDIRECTS)),
                bytes: MAX_TOTAL_BYTES.min(allowance.bytes - measured.bytes - reserved.bytes),
            };
            records.traffic().reserve(job, project, most)?;
            Ok(most)
        })
    }

    fn download(
        &self,
        store: &Store,
        client: &mut Client,
        wanted @ (download, pin): &(PinnedFile, Pin),
        is_wanted: &dyn Fn() -> Result<(), JobError>,
    ) -> Result<Pinned, JobError> {
        let mut file = store.content.temp_file(store.content.space.reserve(0, Priority::New)?)?;
        let length = client.get(&download.url, &mut file, is_wanted)?;
        let actual = pin.of(file.reopen()?)?;
        if actual != *pin {
            let message = format!("{} has the hash {actual}, and not {pin}", download.url);
            return Err(Cause::DownloadMismatch.failure(message).into());
        }
        let (mut builder, mut contents) = (Builder::default(), store.content.tree_file()?);
        let sha256 = builder
            .add(download.path.clone(), Kind::File, false, length, file.reopen()?, &mut contents)
            .map_err(io::Error::other)?;
        let tree = store.content.seal(NewTree { inventory: builder.finish(), contents })?;
        let pinned = store.pin([tree])?;
        store.add_document(Document::Download, self.key(wanted), tree, &(tree, sha256))?;
        Ok(pinned)
    }

    /// Returns the tree that holds a download, and the download's SHA-256.
    fn stored(
        &self,
        store: &Store,
        wanted: &(PinnedFile, Pin),
    ) -> io::Result<Option<(Digest, Digest)>> {
        store.read(|records| records.documents().get(Document::Download, self.key(wanted)))
    }

    /// Two files can have the same weak hash, so projects never share a file that is pinned by one.
    fn key(&self, (download, pin): &(PinnedFile, Pin)) -> Digest {
        digest(&json!({"download": download, "project": pin.is_weak().then_some(&self.project)}))
    }
}
