//! Which runtimes jobs may use. The images themselves are root's.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    Digest, Label, Name,
    admin::Dependents,
    journal,
    runtime::{Refusal, image_path},
    worker::{Error, InstalledRuntime, Object},
};
use stillmade_store::{Phase, Records, Runtime};
use tracing::info;

use super::Ledger;

impl Ledger {
    /// With the removed ones that are still blocked.
    pub fn runtimes(&self) -> io::Result<Vec<InstalledRuntime>> {
        self.store.read(|records| {
            let removed = records.runtimes()?.into_iter().filter(|it| it.phase == Phase::Removed);
            let blocked = removed.filter(|it| it.blocked.is_some()).map(|it| describe(it, false));
            Ok(installed(records)?.into_iter().chain(blocked).collect())
        })
    }

    /// Why this version may not be installed under this name.
    pub fn check_install(&self, name: &Name, digest: Digest) -> Result<(), Error> {
        match self.store.read(|records| records.runtime(digest))? {
            Some(known) if known.blocked.is_some() => Err(blocked(&known)),
            Some(known) if known.phase == Phase::Enabled && known.name != *name => {
                let reason = format!("its image is installed already, as {}", known.name);
                Err(Refusal::new("other-name", reason).into())
            }
            _ => Ok(()),
        }
    }

    /// Comes before the image is sealed, so that the next start finds what a crash has left.
    pub fn begin_install(&self, name: &Name, digest: Digest) -> io::Result<()> {
        self.write(|records| match records.runtime(digest)? {
            Some(known) if known.phase == Phase::Enabled => Ok(()),
            _ => records.put_runtime(&newest(records, name, digest, Phase::Installing)?, None),
        })
    }

    /// From here on, the name selects this version. A release has a manifest, and the key that signed it.
    pub fn enable_runtime(
        &self,
        name: &Name,
        digest: Digest,
        release: Option<(Object, Digest)>,
    ) -> io::Result<()> {
        let (manifest, signer) = release.unzip();
        self.write(|records| {
            records.put_runtime(&newest(records, name, digest, Phase::Enabled)?, manifest.as_ref())
        })?;
        self.runtime_news.send_replace(());
        info!(
            message_id = journal::RUNTIME_ENABLED,
            stillmade_runtime = %digest,
            stillmade_runtime_name = %name,
            stillmade_key_id = signer.map(display),
            "Enabled runtime {digest} as {name}",
        );
        Ok(())
    }

    /// Ends every unfinished install. Returns the runtimes whose images must go.
    pub fn abandon_installs(&self) -> io::Result<Vec<Digest>> {
        self.write(|records| {
            let mut unwanted = records.runtimes()?;
            unwanted.retain(|it| it.phase != Phase::Enabled);
            for runtime in unwanted.iter().filter(|it| it.phase == Phase::Installing) {
                records.put_runtime(&Runtime { phase: Phase::Removed, ..runtime.clone() }, None)?;
            }
            Ok(unwanted.iter().map(|it| it.digest).filter(|it| image_path(*it).exists()).collect())
        })
    }

    /// No job can be submitted to it afterwards, so its image can go.
    pub fn retire_runtime(&self, digest: Digest, despite_history: bool) -> Result<(), Error> {
        self.write(|records| {
            let (jobs, (current, all)) =
                (records.jobs_on(digest)?.len(), records.revisions_on(digest)?);
            let reason = if jobs > 0 {
                format!("it has unfinished jobs ({jobs})")
            } else if current > 0 {
                format!("placements have state that is bound to it ({current}); see stillmadectl runtime upgrade")
            } else if all > 0 && !despite_history {
                format!("earlier revisions are bound to it ({all}); see --despite-history")
            } else {
                let runtime = Runtime { phase: Phase::Removed, ..known(records, digest)? };
                return Ok(records.put_runtime(&runtime, None)?);
            };
            Err(Error::from(Refusal::new("runtime-needed", reason)))
        })?;
        info!(message_id = journal::RUNTIME_RETIRED, stillmade_runtime = %digest, "Retired runtime {digest}");
        Ok(())
    }

    /// It may have been removed.
    pub fn block_runtime(
        &self,
        wanted: &str,
        reason: Option<Label>,
    ) -> Result<InstalledRuntime, Error> {
        let (runtime, current) = self.write(|records| -> Result<_, Error> {
            let (digest, blocked) =
                (digest_of(records, wanted)?, reason.as_ref().map(Label::to_string));
            let runtime = Runtime { blocked, ..known(records, digest)? };
            records.put_runtime(&runtime, None)?;
            Ok((runtime, installed(records)?.iter().any(|it| it.digest == digest && it.current)))
        })?;
        self.runtime_news.send_replace(());
        let digest = runtime.digest;
        let (message_id, change) = match reason {
            Some(_) => (journal::RUNTIME_BLOCKED, "Blocked"),
            None => (journal::RUNTIME_UNBLOCKED, "Unblocked"),
        };
        let stillmade_reason = reason.map(tracing::field::display);
        info!(message_id, stillmade_runtime = %digest, stillmade_reason, "{change} runtime {digest}");
        Ok(describe(runtime, current))
    }

    pub fn dependents(&self, wanted: &str, skip: u64) -> Result<Dependents, Error> {
        self.store.read(|records| {
            let (digest, found) = (digest_of(records, wanted)?, find_runtime(records, wanted).ok());
            let name = found.filter(|it| it.current).map(|it| it.name);
            Ok(Dependents {
                placements: records.dependents(digest, skip)?,
                packages: records.packages_naming(digest, name.as_ref())?,
                jobs: records.jobs_on(digest)?.len(),
            })
        })
    }

    pub fn predecessors(&self, name: &Name) -> Result<Vec<Digest>, Error> {
        self.store.read(|records| {
            let current = find_runtime(records, name.as_str())?.digest;
            let versions = records.runtimes()?.into_iter().filter(|it| it.name == *name);
            Ok(versions.map(|it| it.digest).filter(|it| *it != current).collect())
        })
    }
}

/// By name or digest. It may be blocked, or lack its image.
pub fn find_runtime(records: &Records, wanted: &str) -> Result<InstalledRuntime, Error> {
    let digest = wanted.parse().ok();
    let is_it = |it: &InstalledRuntime| it.name.as_str() == wanted || Some(it.digest) == digest;
    installed(records)?.into_iter().find(is_it).ok_or_else(|| Error::not_found("runtime", wanted))
}

/// Whether anything may run on it.
pub fn expect_usable(records: &Records, runtime: Digest) -> Result<(), Error> {
    records.runtime(runtime)?.iter().try_for_each(judge)
}

pub(super) fn judge(runtime: &Runtime) -> Result<(), Error> {
    match runtime {
        Runtime { blocked: Some(_), .. } => Err(blocked(runtime)),
        Runtime { phase: Phase::Removed, digest, .. } => Err(Error::not_found("runtime", digest)),
        _ => Ok(()),
    }
}

fn installed(records: &Records) -> io::Result<Vec<InstalledRuntime>> {
    let mut list: Vec<InstalledRuntime> = Vec::new();
    for runtime in records.runtimes()?.into_iter().filter(|it| it.phase == Phase::Enabled) {
        let current = list.last().is_none_or(|newer| newer.name != runtime.name);
        list.push(describe(runtime, current));
    }
    Ok(list)
}

fn describe(
    Runtime { digest, name, since, blocked, .. }: Runtime,
    current: bool,
) -> InstalledRuntime {
    let bytes = image_path(digest).metadata().ok().map(|it| it.len());
    InstalledRuntime { name, digest, current, blocked, bytes, installed_at: since }
}

fn newest(records: &Records, name: &Name, digest: Digest, phase: Phase) -> io::Result<Runtime> {
    let rank = records.runtimes()?.iter().map(|it| it.rank + 1).max().unwrap_or(0);
    let blocked = records.runtime(digest)?.and_then(|it| it.blocked);
    Ok(Runtime { digest, name: name.clone(), phase, since: Timestamp::now(), rank, blocked })
}

/// A digest needs no image.
fn digest_of(records: &Records, wanted: &str) -> Result<Digest, Error> {
    wanted.parse().or_else(|_| Ok(find_runtime(records, wanted)?.digest))
}

fn known(records: &Records, digest: Digest) -> Result<Runtime, Error> {
    records.runtime(digest)?.ok_or_else(|| Error::not_found("runtime", digest))
}

fn blocked(Runtime { name, digest, blocked, .. }: &Runtime) -> Error {
    let reason = blocked.as_deref().unwrap_or_default();
    Refusal::new("runtime-blocked", format!("the admin has blocked {name} {digest}: {reason}"))
        .into()
}
