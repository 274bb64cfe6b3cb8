//! Installs, repairs and removes runtimes, one at a time, for the host and for the admin.

use std::{cell::RefCell, fs::File, io, sync::Arc};

use serde_json::{Value, json};
use stillmade_domain::{Cause, InstallPhase, JobError};
use stillmade_engine::{Submission, transactions::runtimes};
use stillmade_jobs::releases::{Release, ReleaseSource};
use stillmade_protocol::{
    Digest, Name, journal,
    runtime::hash_image,
    varlink::{Interface, Mode, Server},
    worker::{Error, Identities, Installation, InstalledRuntime, Outcome, PlanReply, RuntimePlan},
};
use stillmade_store::{Priority, Store};
use tokio::sync::watch;
use tracing::{Instrument, error, warn};

use crate::broker::Broker;

type Progress = watch::Sender<Installation>;

/// Root may give the release as a file. Without one, the release comes from the configured source.
pub enum Work {
    Install(Option<Name>, Option<File>),
    Repair(String, Option<File>),
}

/// The host may touch only the names that the configuration lists.
pub async fn expect_approved(broker: &Broker, wanted: &str) -> Result<(), Error> {
    let name = find(broker, wanted).await.map_or(wanted.into(), |found| found.name.to_string());
    if broker.config.runtimes.approved.contains(&name) {
        return Ok(());
    }
    Err(Cause::NotApproved.refuse_runtime(
        "that runtime is not under [runtimes] approved in worker.toml; ask the admin",
    ))
}

pub async fn find(broker: &Broker, wanted: &str) -> Result<InstalledRuntime, Error> {
    let wanted = wanted.to_owned();
    broker.store.query(move |records| runtimes::find(records, &wanted)).await
}

pub async fn plan(
    broker: &Broker,
    name: Option<Name>,
    file: Option<File>,
) -> Result<PlanReply, Error> {
    let release = open(broker, name, file).await?;
    let found = find(broker, &release.header.manifest.digest.to_string()).await;
    let installed = found.is_ok_and(|it| it.bytes.is_some());
    let plan = broker.engine.with(move |store| {
        let (mut plan, _) = release.plan(installed)?;
        let refusal = store.read(|it| runtimes::expect_installable(it, &plan.name, plan.digest));
        let refusal = refusal.and_then(|()| store.read(|it| release.check_not_older(it))).err();
        plan.obstacle = refusal.map(|it| it.to_string()).or(plan.obstacle);
        Ok(PlanReply { plan })
    });
    plan.await
}

/// The work is a task of its own, so a client that leaves cannot stop it halfway.
pub async fn carry_out<I: Interface<Error: From<Error>>>(
    broker: &Arc<Broker>,
    server: &mut Server<I>,
    mode: Mode,
    work: Work,
) -> io::Result<()> {
    let ((progress, mut news), broker) = (watch::channel(Installation::default()), broker.clone());
    let task = async move {
        let (digest, written) = perform(&broker, work, &progress).await?;
        let runtime = Some(find(&broker, &digest.to_string()).await?);
        Ok::<_, Error>(Installation { runtime, written: Some(written), ..Installation::default() })
    };
    let task = tokio::spawn(task.in_current_span());
    while mode == Mode::More && news.changed().await.is_ok() {
        let update = news.borrow_and_update().clone();
        server.reply_and_continue(update).await?;
    }
    server.answer(task.await?.map_err(Into::into)).await
}

/// Installs a runtime with no more authority than a host has.
pub async fn install_approved(broker: &Broker, name: Name) -> Result<(), Error> {
    expect_approved(broker, name.as_str()).await?;
    perform(broker, Work::Install(Some(name), None), &Progress::default()).await.map(drop)
}

/// Returns the runtime's digest, and whether its image had to be written.
async fn perform(
    broker: &Broker,
    work: Work,
    progress: &Progress,
) -> Result<(Digest, bool), Error> {
    let _lock = broker.runtimes.lock().await;
    let done = match work {
        Work::Install(name, file) => install(broker, name, file, progress).await,
        Work::Repair(wanted, file) => repair(broker, &wanted, file, progress).await,
    };
    sweep(broker).await;
    done
}

pub async fn remove(broker: &Broker, wanted: &str, despite_history: bool) -> Result<(), Error> {
    let _lock = broker.runtimes.lock().await;
    retire(broker, find(broker, wanted).await?.digest, despite_history).await
}

/// The host may not bring an earlier version back into use.
pub async fn remove_for_host(broker: &Broker, wanted: &str) -> Result<(), Error> {
    // An install that has the lock can change what `wanted` means, so every check comes after this.
    let _lock = broker.runtimes.lock().await;
    expect_approved(broker, wanted).await?;
    let found = find(broker, wanted).await?;
    // An earlier version counts even without its image, since the host could have that repaired.
    let versions = broker.store.query(|records| records.runtimes().list()).await?;
    let mut enabled = versions.iter().filter(|it| it.phase == InstallPhase::Enabled);
    if found.current && enabled.any(|it| it.name == found.name && it.digest != found.digest) {
        let reason = "its name would select an earlier version; remove those first";
        return Err(Cause::RuntimeNeeded.refuse_runtime(reason));
    }
    retire(broker, found.digest, false).await
}

/// The caller must hold `broker.runtimes`.
async fn retire(broker: &Broker, digest: Digest, despite_history: bool) -> Result<(), Error> {
    broker.engine.with(move |store| runtimes::retire(store, digest, despite_history)).await?;
    broker.engine.supervisor.delete_image(digest).await
}

/// Deletes the images that a failure or a crash has left. The caller must hold `broker.runtimes`.
pub async fn sweep(broker: &Broker) {
    let sweep = async {
        for digest in broker.engine.with(runtimes::abandon_installs).await? {
            broker.engine.supervisor.delete_image(digest).await?;
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = sweep.await {
        error!(message_id = journal::WORKER_FAULT, "Cannot delete an unused image yet: {error}");
    }
}

async fn install(
    broker: &Broker,
    name: Option<Name>,
    file: Option<File>,
    progress: &Progress,
) -> Result<(Digest, bool), Error> {
    let release = open(broker, name, file).await?;
    let checked = |store: &Store| store.read(|it| release.check_not_older(it)).map(|()| release);
    let release = broker.store.with(checked).await?;
    let (name, digest) = (release.header.manifest.name.clone(), release.header.manifest.digest);
    let Value::Object(manifest) = json!(release.header.manifest) else {
        unreachable!("it is a struct")
    };
    let key_id = release.header.key_id;
    let is_sound =
        find(broker, &digest.to_string()).await.is_ok() && verify(broker, digest, progress).await?;
    put_in_place(broker, release, is_sound, progress).await?;
    broker
        .engine
        .with(move |store| runtimes::enable(store, &name, digest, &manifest, key_id))
        .await?;
    broker.engine.runtime_news.send_replace(());
    Ok((digest, !is_sound))
}

async fn repair(
    broker: &Broker,
    wanted: &str,
    file: Option<File>,
    progress: &Progress,
) -> Result<(Digest, bool), Error> {
    let InstalledRuntime { name, digest, .. } = find(broker, wanted).await?;
    if verify(broker, digest, progress).await? {
        return Ok((digest, false));
    }
    let unusable = |error| match error {
        Error::RuntimeRefused { cause, reason } => Error::RuntimeRefused {
            cause,
            reason: format!("its image is damaged or missing, and {reason}"),
        },
        other => other,
    };
    let release = open(broker, file.is_none().then_some(name), file).await.map_err(unusable)?;
    if release.header.manifest.digest != digest {
        let other = release.header.manifest.digest;
        let reason = format!(
            "the release is version {other}; install it, and run stillmadectl runtime upgrade"
        );
        return Err(unusable(Cause::OtherVersion.refuse_runtime(reason)));
    }
    put_in_place(broker, release, false, progress).await.map(|()| (digest, true))
}

async fn open(broker: &Broker, name: Option<Name>, file: Option<File>) -> Result<Release, Error> {
    let origin = match (name, file, broker.config.runtimes.source()) {
        (None, Some(file), _) => ReleaseSource::File(file),
        (Some(name), None, Some(folder)) => ReleaseSource::Source { folder: folder.into(), name },
        (Some(_), None, None) => {
            let reason = "no source of runtimes is configured; give a release's file, or build one";
            return Err(Cause::NoSource.refuse_runtime(reason));
        }
        _ => return Err(Error::invalid("name", "give either a name or a descriptor")),
    };
    broker.store.with(|_| Release::open(origin)).await
}

/// A damaged image is deleted at once, so that nothing more runs in it.
async fn verify(broker: &Broker, digest: Digest, progress: &Progress) -> Result<bool, Error> {
    enter(progress, "verify", None);
    match broker.store.with(move |_| hash_image(digest)).await {
        Ok(found) if found == digest => return Ok(true),
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EIO)) => {
            return Err(error.into());
        }
        _ => {}
    }
    error!(message_id = journal::RUNTIME_DAMAGED, stillmade_runtime = %digest, "Runtime {digest} is damaged or missing");
    broker
        .engine
        .stop_jobs_on(
            digest,
            JobError::fault(format!(
                "runtime {digest} is damaged; see stillmadectl runtime repair"
            )),
        )
        .await?;
    broker.engine.supervisor.delete_image(digest).await.map(|()| false)
}

/// A failure is also written to the journal, since the client may have left.
async fn put_in_place(
    broker: &Broker,
    release: Release,
    is_sealed: bool,
    progress: &Progress,
) -> Result<(), Error> {
    let (name, digest) = (release.header.manifest.name.clone(), release.header.manifest.digest);
    seal_and_probe(broker, release, is_sealed, progress).await.inspect_err(|error| {
        warn!(
            message_id = journal::RUNTIME_REFUSED,
            stillmade_runtime = %digest,
            stillmade_runtime_name = %name,
            stillmade_reason = %error,
            "Did not install runtime {digest} as {name}",
        );
    })
}

async fn seal_and_probe(
    broker: &Broker,
    release: Release,
    is_sealed: bool,
    progress: &Progress,
) -> Result<(), Error> {
    let (engine, digest, release) =
        (&broker.engine, release.header.manifest.digest, Arc::new(release));
    let (held, downloading) = (release.clone(), progress.clone());
    let file = engine.with(move |store| {
        store.read(|it| runtimes::expect_installable(it, &held.header.manifest.name, digest))?;
        let RuntimePlan { download_bytes, disk_bytes, .. } = held.plan(is_sealed)?.0;
        let bytes = if is_sealed { 0 } else { download_bytes.saturating_add(disk_bytes) };
        held.header.manifest.check_platform()?;
        let room = RefCell::new(store.content.space.reserve(bytes, Priority::New)?);
        runtimes::begin_install(store, &held.header.manifest.name, digest)?;
        let report = |left: u64| {
            let written = room.borrow().bytes().saturating_sub(left + disk_bytes);
            room.borrow_mut().spend(written);
            enter(&downloading, "download", Some(left.next_multiple_of(1 << 20)));
        };
        let file = (!is_sealed).then(|| held.fetch(report)).transpose()?;
        // What is left of the reservation is for root's copy.
        Ok::<_, Error>(file.map(|file| (file, room.into_inner())))
    });
    if let Some((file, _room)) = file.await? {
        enter(progress, "seal", None);
        engine.supervisor.seal_image(&file, digest).await?;
    }

    enter(progress, "probe", None);
    let plan =
        broker.store.with(move |store| stillmade_jobs::plan_probe(store, &release.header.manifest));
    let submission = Submission::internal(&json!({"probe": digest}));
    let execution = engine.submit(submission, Identities::default(), plan.await?).await?;
    let end = engine.follow(execution).end().await?.result.expect("it has ended").conclusion;
    let Some(failure) = end.failure else { return Ok(()) };
    let reason = format!("the probe, job {execution}, ended {}: {}", end.outcome, failure.message);
    Err(match end.outcome {
        Outcome::Failed => {
            Cause::ProbeFailed.refuse_runtime(format!("{reason}; see stillmadectl logs"))
        }
        _ => Error::Fault { reason: format!("{reason}; see stillmadectl doctor") },
    })
}

fn enter(progress: &Progress, stage: &str, remaining_bytes: Option<u64>) {
    progress.send_if_modified(|it| {
        let is_news = (it.stage.as_deref(), it.remaining_bytes) != (Some(stage), remaining_bytes);
        (it.stage, it.remaining_bytes) = (Some(stage.into()), remaining_bytes);
        is_news
    });
}
