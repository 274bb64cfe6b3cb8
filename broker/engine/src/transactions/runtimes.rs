//! Records which runtimes jobs may use. The images themselves belong to root.

use std::io;

use jiff::Timestamp;
use stillmade_domain::{Cause, InstallPhase, RuntimeVersion};
use stillmade_protocol::{
    Digest, Label, Name,
    admin::Dependents,
    journal,
    runtime::image_path,
    worker::{Error, InstalledRuntime, Object},
};
use stillmade_store::{Records, Store};
use tracing::info;

/// Lists the installed runtimes, and then the removed ones that are still blocked.
pub fn list(records: &Records) -> io::Result<Vec<InstalledRuntime>> {
    let mut removed = records.runtimes().list()?;
    removed.retain(|it| it.phase == InstallPhase::Removed && it.blocked.is_some());
    Ok(installed(records)?
        .into_iter()
        .chain(removed.into_iter().map(|it| describe(it, false)))
        .collect())
}

/// Finds an installed runtime by its name or its digest. It may be blocked, or lack its image.
pub fn find(records: &Records, wanted: &str) -> Result<InstalledRuntime, Error> {
    let digest = wanted.parse().ok();
    let is_wanted = |it: &InstalledRuntime| it.name.as_str() == wanted || Some(it.digest) == digest;
    installed(records)?
        .into_iter()
        .find(is_wanted)
        .ok_or_else(|| Error::not_found("runtime", wanted))
}

pub fn expect_usable(records: &Records, runtime: Digest) -> Result<(), Error> {
    records.runtimes().get(runtime)?.iter().try_for_each(RuntimeVersion::check_usable)
}

pub fn expect_installable(records: &Records, name: &Name, digest: Digest) -> Result<(), Error> {
    records.runtimes().get(digest)?.iter().try_for_each(|known| known.check_installable_as(name))
}

/// This is committed before the image is sealed, so that the next start finds what a crash has left.
pub fn begin_install(store: &Store, name: &Name, digest: Digest) -> io::Result<()> {
    store.write(|records| match records.runtimes().get(digest)? {
        Some(known) if known.phase == InstallPhase::Enabled => Ok(()),
        _ => put_as_newest(records, name, digest, InstallPhase::Installing),
    })
}

/// Makes the name select this version. `key_id` names the key that signed the manifest.
pub fn enable(
    store: &Store,
    name: &Name,
    digest: Digest,
    manifest: &Object,
    key_id: Digest,
) -> io::Result<()> {
    store.write(|records| {
        put_as_newest(records, name, digest, InstallPhase::Enabled)?;
        records.runtimes().set_manifest(digest, manifest)
    })?;
    info!(
        message_id = journal::RUNTIME_ENABLED,
        stillmade_runtime = %digest,
        stillmade_runtime_name = %name,
        stillmade_key_id = %key_id,
        "Enabled runtime {digest} as {name}",
    );
    Ok(())
}

/// Gives up every unfinished install, and returns the runtimes whose images must be deleted.
pub fn abandon_installs(store: &Store) -> io::Result<Vec<Digest>> {
    let unwanted = store.write(|records| -> io::Result<_> {
        let mut unwanted = records.runtimes().list()?;
        unwanted.retain(|it| it.phase != InstallPhase::Enabled);
        for runtime in unwanted.iter().filter(|it| it.phase == InstallPhase::Installing) {
            records
                .runtimes()
                .put(&RuntimeVersion { phase: InstallPhase::Removed, ..runtime.clone() })?;
        }
        Ok(unwanted)
    })?;
    Ok(unwanted.iter().map(|it| it.digest).filter(|it| image_path(*it).exists()).collect())
}

/// No job can be submitted to a retired runtime, so its image can then be deleted.
pub fn retire(store: &Store, digest: Digest, despite_history: bool) -> Result<(), Error> {
    store.write(|records| {
        let jobs = records.jobs().unfinished_on(digest)?.len();
        let (current, all) = records.revisions().count_on(digest)?;
        let reason = if jobs > 0 {
            format!("it has unfinished jobs ({jobs})")
        } else if current > 0 {
            let name = expect_known(records, digest)?.name;
            format!("placements have state that is bound to it ({current}); install a newer version, and run stillmadectl runtime upgrade {name}")
        } else if all > 0 && !despite_history {
            format!("earlier revisions are bound to it ({all}); see --despite-history")
        } else {
            let runtime = RuntimeVersion { phase: InstallPhase::Removed, ..expect_known(records, digest)? };
            return Ok(records.runtimes().put(&runtime)?);
        };
        Err(Cause::RuntimeNeeded.refuse_runtime(reason))
    })?;
    info!(message_id = journal::RUNTIME_RETIRED, stillmade_runtime = %digest, "Retired runtime {digest}");
    Ok(())
}

/// Without a reason, this lifts the block. A runtime that has been removed can be blocked too.
pub fn block(
    store: &Store,
    wanted: &str,
    reason: Option<Label>,
) -> Result<InstalledRuntime, Error> {
    let digest = store.read(|records| digest_of(records, wanted))?;
    let runtime = store.write(|records| -> Result<_, Error> {
        let blocked = reason.as_ref().map(Label::to_string);
        let runtime = RuntimeVersion { blocked, ..expect_known(records, digest)? };
        Ok(records.runtimes().put(&runtime).map(|()| runtime)?)
    })?;
    let (message_id, change) = match reason {
        Some(_) => (journal::RUNTIME_BLOCKED, "Blocked"),
        None => (journal::RUNTIME_UNBLOCKED, "Unblocked"),
    };
    let stillmade_reason = reason.map(tracing::field::display);
    info!(message_id, stillmade_runtime = %digest, stillmade_reason, "{change} runtime {digest}");
    let is_current = store.read(installed)?.iter().any(|it| it.digest == digest && it.current);
    Ok(describe(runtime, is_current))
}

pub fn dependents(records: &Records, wanted: &str, skip: u64) -> Result<Dependents, Error> {
    let digest = digest_of(records, wanted)?;
    let name = find(records, wanted).ok().filter(|it| it.current).map(|it| it.name);
    Ok(Dependents {
        placements: records.revisions().placements_on(digest, skip)?,
        packages: records.runtimes().packages_naming(digest, name.as_ref())?,
        jobs: records.jobs().unfinished_on(digest)?.len(),
    })
}

/// The other versions that have had this name, whether or not they are still installed.
pub fn predecessors(records: &Records, name: &Name) -> Result<Vec<Digest>, Error> {
    let current = find(records, name.as_str())?.digest;
    let versions = records.runtimes().list()?.into_iter().filter(|it| it.name == *name);
    Ok(versions.map(|it| it.digest).filter(|it| *it != current).collect())
}

fn installed(records: &Records) -> io::Result<Vec<InstalledRuntime>> {
    let mut list: Vec<InstalledRuntime> = Vec::new();
    for runtime in
        records.runtimes().list()?.into_iter().filter(|it| it.phase == InstallPhase::Enabled)
    {
        let is_current = list.last().is_none_or(|newer| newer.name != runtime.name);
        list.push(describe(runtime, is_current));
    }
    Ok(list)
}

fn describe(
    RuntimeVersion { digest, name, since, blocked, .. }: RuntimeVersion,
    current: bool,
) -> InstalledRuntime {
    let bytes = image_path(digest).metadata().ok().map(|it| it.len());
    InstalledRuntime { name, digest, current, blocked, bytes, installed_at: since }
}

fn put_as_newest(
    records: &Records,
    name: &Name,
    digest: Digest,
    phase: InstallPhase,
) -> io::Result<()> {
    let rank = records.runtimes().list()?.iter().map(|it| it.rank + 1).max().unwrap_or(0);
    let blocked = records.runtimes().get(digest)?.and_then(|it| it.blocked);
    let (name, since) = (name.clone(), Timestamp::now());
    records.runtimes().put(&RuntimeVersion { digest, name, phase, since, rank, blocked })
}

/// A digest is taken as it is, even if no such runtime is installed.
fn digest_of(records: &Records, wanted: &str) -> Result<Digest, Error> {
    wanted.parse().or_else(|_| Ok(find(records, wanted)?.digest))
}

fn expect_known(records: &Records, digest: Digest) -> Result<RuntimeVersion, Error> {
    records.runtimes().get(digest)?.ok_or_else(|| Error::not_found("runtime", digest))
}
