//! Installs, repairs and removes runtimes, one at a time, for the host and for the admin.

use std::{fs::File, sync::Arc};

use rustix::io::Errno;
use serde_json::{Value, json};
use stillmade_domain::{Cause, InstallPhase, JobError};
use stillmade_engine::{Engine, Submission, transactions::runtimes};
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest, Name, journal,
    runtime::hash_image,
    worker::{Error, Identities, Installation, InstalledRuntime, Outcome, PlanReply},
};
use stillmade_release::{Header, Manifest};
use stillmade_store::{Cache, Priority, Store};
use tokio::sync::{Mutex, watch};
use tracing::{error, warn};

use crate::{
    kinds::exec::plan_probe,
    releases::{Downloads, Release},
};

pub type InstallProgress = watch::Sender<Installation>;

/// Root may give the release as a file. Without one, the release comes from the configured source.
pub enum InstallTask {
    Install(Option<Name>, Option<File>),
    Repair(String, Option<File>),
}

pub struct Installer {
    engine: Arc<Engine>,
    config: Arc<Config>,
    /// This is held to install, repair or remove a runtime.
    lock: Arc<Mutex<()>>,
}

impl Installer {
    pub fn new(engine: Arc<Engine>, config: Arc<Config>) -> Self {
        Self { engine, config, lock: Arc::default() }
    }

    pub fn downloads(&self) -> Arc<dyn Cache> {
        Arc::new(Downloads { install_lock: self.lock.clone() })
    }

    /// Returns once every install, repair and removal that has begun is over.
    pub async fn await_idle(&self) {
        drop(self.lock.lock().await);
    }

    pub async fn find(&self, wanted: impl ToString) -> Result<InstalledRuntime, Error> {
        let wanted = wanted.to_string();
        self.engine.store.query(move |records| runtimes::find(records, &wanted)).await
    }

    /// The host may touch only the names that the configuration lists.
    pub async fn expect_approved(&self, wanted: &str) -> Result<(), Error> {
        let name = self.find(wanted).await.map_or(wanted.into(), |found| found.name.to_string());
        if self.config.runtimes.approved.contains(&name) {
            return Ok(());
        }
        let reason = "that runtime is not under [runtimes] approved in worker.toml; ask the admin";
        Err(Cause::NotApproved.refuse_runtime(reason))
    }

    /// Whether a runtime is absent, and the worker may download it by itself.
    pub async fn is_installable(&self, name: &str) -> bool {
        self.config.runtimes.can_install(name) && self.find(name).await.is_err()
    }

    pub async fn plan(&self, name: Option<Name>, file: Option<File>) -> Result<PlanReply, Error> {
        let release = self.open(name, file).await?;
        Ok(PlanReply { plan: self.engine.store.with(move |store| release.plan(store)).await? })
    }

    /// The caller must not drop this future, because an install cannot stop halfway.
    pub async fn run(
        &self,
        task: InstallTask,
        progress: &InstallProgress,
    ) -> Result<Installation, Error> {
        let _lock = self.lock.lock().await;
        let outcome = match task {
            InstallTask::Install(name, file) => self.install(name, file, progress).await,
            InstallTask::Repair(wanted, file) => self.repair(&wanted, file, progress).await,
        };
        self.delete_unused_images().await;
        let (digest, written) = outcome?;
        let runtime = Some(self.find(digest).await?);
        Ok(Installation { runtime, written: Some(written), ..Installation::default() })
    }

    /// Installs a runtime with no more authority than a host has.
    pub async fn install_approved(&self, name: Name) -> Result<(), Error> {
        self.expect_approved(name.as_str()).await?;
        let task = InstallTask::Install(Some(name), None);
        self.run(task, &InstallProgress::default()).await.map(drop)
    }

    pub async fn remove(&self, wanted: &str, despite_history: bool) -> Result<(), Error> {
        let _lock = self.lock.lock().await;
        self.retire(self.find(wanted).await?.digest, despite_history).await
    }

    /// The host may not bring an earlier version back into use.
    pub async fn remove_for_host(&self, wanted: &str) -> Result<(), Error> {
        // An install that has the lock can change what `wanted` means, so every check comes after this.
        let _lock = self.lock.lock().await;
        self.expect_approved(wanted).await?;
        let found = self.find(wanted).await?;
        // An earlier version counts even without its image, since the host could have that repaired.
        let versions = self.engine.store.query(|records| records.runtimes().list()).await?;
        let mut enabled = versions.iter().filter(|it| it.phase == InstallPhase::Enabled);
        if found.current && enabled.any(|it| it.name == found.name && it.digest != found.digest) {
            let reason = "its name would select an earlier version; remove those first";
            return Err(Cause::RuntimeNeeded.refuse_runtime(reason));
        }
        self.retire(found.digest, false).await
    }

    /// Deletes the images that an earlier broker left when it stopped during an install or a removal.
    pub async fn recover(&self) {
        let _lock = self.lock.lock().await;
        self.delete_unused_images().await;
    }

    async fn retire(&self, digest: Digest, despite_history: bool) -> Result<(), Error> {
        self.engine.with(move |store| runtimes::retire(store, digest, despite_history)).await?;
        self.engine.supervisor.delete_image(digest).await
    }

    async fn delete_unused_images(&self) {
        let deletion = async {
            for digest in self.engine.with(runtimes::abandon_installs).await? {
                self.engine.supervisor.delete_image(digest).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = deletion.await {
            error!(
                message_id = journal::WORKER_FAULT,
                "Cannot delete an unused image yet: {error}"
            );
        }
    }

    /// Returns the runtime's digest, and whether its image had to be written.
    async fn install(
        &self,
        name: Option<Name>,
        file: Option<File>,
        progress: &InstallProgress,
    ) -> Result<(Digest, bool), Error> {
        let release = self.open(name, file).await?;
        let (digest, offered) = (release.manifest().digest, release.clone());
        self.engine.store.query(move |records| offered.check_not_older(records)).await?;
        let is_sound = self.find(digest).await.is_ok() && self.verify(digest, progress).await?;
        self.put_in_place(&release, is_sound, progress).await?;
        let enable = move |store: &Store| {
            let Header { manifest, key_id, .. } = &release.header;
            let Value::Object(fields) = json!(manifest) else { unreachable!("it is a struct") };
            runtimes::enable(store, &manifest.name, digest, &fields, *key_id)
        };
        self.engine.with(enable).await?;
        self.engine.runtime_news.send_replace(());
        Ok((digest, !is_sound))
    }

    /// Returns the runtime's digest, and whether its image had to be written.
    async fn repair(
        &self,
        wanted: &str,
        file: Option<File>,
        progress: &InstallProgress,
    ) -> Result<(Digest, bool), Error> {
        let InstalledRuntime { name, digest, .. } = self.find(wanted).await?;
        if self.verify(digest, progress).await? {
            return Ok((digest, false));
        }
        let unusable = |mut error| {
            if let Error::RuntimeRefused { reason, .. } = &mut error {
                *reason = format!(
                    "its image is damaged or missing, and {reason}. If you have its release, run stillmadectl runtime repair {wanted} --from RELEASE_FILE"
                );
            }
            error
        };
        let release =
            self.open(file.is_none().then(|| name.clone()), file).await.map_err(unusable)?;
        let offered = release.manifest().digest;
        if offered != digest {
            let reason = format!(
                "the release is version {offered}; install it, and run stillmadectl runtime upgrade {name}"
            );
            return Err(unusable(Cause::OtherVersion.refuse_runtime(reason)));
        }
        self.put_in_place(&release, false, progress).await.map(|()| (digest, true))
    }

    async fn open(&self, name: Option<Name>, file: Option<File>) -> Result<Arc<Release>, Error> {
        let config = self.config.clone();
        self.engine.store.with(move |_| Release::open(&config, name, file)).await.map(Arc::new)
    }

    /// Returns whether the image is sound. A damaged image is deleted at once, so that nothing more
    /// runs in it.
    async fn verify(&self, digest: Digest, progress: &InstallProgress) -> Result<bool, Error> {
        enter(progress, "verify", None);
        let is_damage = |it: &_| matches!(Errno::from_io_error(it), Some(Errno::NOENT | Errno::IO));
        match self.engine.store.with(move |_| hash_image(digest)).await {
            Ok(found) if found == digest => return Ok(true),
            Err(error) if !is_damage(&error) => return Err(error.into()),
            _ => {}
        }
        error!(message_id = journal::RUNTIME_DAMAGED, stillmade_runtime = %digest, "Runtime {digest} is damaged or missing");
        let message =
            format!("runtime {digest} is damaged; run stillmadectl runtime repair {digest}");
        self.engine.stop_jobs_on(digest, JobError::fault(message)).await?;
        self.engine.supervisor.delete_image(digest).await.map(|()| false)
    }

    /// A failure is also written to the journal, since the client may have left.
    async fn put_in_place(
        &self,
        release: &Arc<Release>,
        is_sealed: bool,
        progress: &InstallProgress,
    ) -> Result<(), Error> {
        let steps = async {
            self.seal(release.clone(), is_sealed, progress.clone()).await?;
            enter(progress, "probe", None);
            self.probe(release.clone()).await
        };
        let Manifest { name, digest, .. } = release.manifest();
        steps.await.inspect_err(|error| {
            warn!(
                message_id = journal::RUNTIME_REFUSED,
                stillmade_runtime = %digest,
                stillmade_runtime_name = %name,
                stillmade_reason = %error,
                "Did not install runtime {digest} as {name}",
            );
        })
    }

    /// Records that the install has begun. Unless the image `is_sealed` already, also fetches the
    /// release and has the supervisor seal the image.
    async fn seal(
        &self,
        release: Arc<Release>,
        is_sealed: bool,
        progress: InstallProgress,
    ) -> Result<(), Error> {
        let (digest, downloading) = (release.manifest().digest, progress.clone());
        let fetch = move |store: &Store| -> Result<_, Error> {
            let manifest @ Manifest { name, disk_bytes, .. } = release.manifest();
            store.read(|records| runtimes::expect_installable(records, name, digest))?;
            manifest.check_platform()?;
            let bytes =
                if is_sealed { 0 } else { release.bytes_to_download().saturating_add(*disk_bytes) };
            let mut room = store.content.space.reserve(bytes, Priority::New)?;
            runtimes::begin_install(store, name, digest)?;
            let report = |left: u64| {
                room.spend(room.bytes().saturating_sub(left + disk_bytes));
                enter(&downloading, "download", Some(left.next_multiple_of(1 << 20)));
            };
            let file = (!is_sealed).then(|| release.fetch(report)).transpose()?;
            Ok((file, room))
        };
        // What is left of the reservation is for root's copy.
        let (Some(file), _room) = self.engine.with(fetch).await? else { return Ok(()) };
        enter(&progress, "seal", None);
        self.engine.supervisor.seal_image(&file, digest).await
    }

    async fn probe(&self, release: Arc<Release>) -> Result<(), Error> {
        let (engine, config) = (&self.engine, self.config.clone());
        let submission = Submission::internal(&json!({"probe": release.manifest().digest}));
        let plan = engine.store.with(move |store| plan_probe(store, &config, release.manifest()));
        let execution = engine.submit(submission, Identities::default(), plan.await?).await?;
        let end = engine.follow(execution).end().await?.result.expect("it has ended").conclusion;
        let Some(failure) = end.failure else { return Ok(()) };
        let reason =
            format!("the probe, job {execution}, ended {}: {}", end.outcome, failure.message);
        Err(match end.outcome {
            Outcome::Failed => Cause::ProbeFailed
                .refuse_runtime(format!("{reason}; see stillmadectl logs {execution}")),
            _ => Error::Fault { reason: reason + "; see stillmadectl doctor" },
        })
    }
}

fn enter(progress: &InstallProgress, stage: &str, remaining_bytes: Option<u64>) {
    progress.send_if_modified(|it| {
        let is_news = (it.stage.as_deref(), it.remaining_bytes) != (Some(stage), remaining_bytes);
        (it.stage, it.remaining_bytes) = (Some(stage.into()), remaining_bytes);
        is_news
    });
}
