//! The configured mirror, as it serves one runtime.

use std::{collections::BTreeMap, env::consts::ARCH, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;
use stillmade_debian::{self as debian, Archive, Installed, PackageIndex, System};
use stillmade_domain::Cause;
use stillmade_policy::config::Packages;
use stillmade_protocol::{
    DebName, Digest,
    worker::{Deb, Error},
};
use stillmade_receipt::{Layer, digest};
use stillmade_store::{ROOT, Store};

use super::Description;
use crate::https;

/// A caching mirror may download a whole file before it answers.
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(3);
const MAX_REMEMBERED: usize = 64;

/// Resolving a few hundred packages takes longer than a short job, so recent answers are kept, by the
/// digest of the question.
static RESOLVED: Mutex<BTreeMap<Digest, Option<Arc<Layer>>>> = Mutex::new(BTreeMap::new());
/// Parsing a runtime's manifest would also add much to a short job.
static SYSTEMS: Mutex<BTreeMap<Digest, Arc<DebianSystem>>> = Mutex::new(BTreeMap::new());

pub struct Mirror<'a> {
    pub archive: Archive,
    config: &'a Packages,
    system: Arc<DebianSystem>,
}

/// The part of a runtime's manifest that says what its Debian system has.
#[derive(Deserialize)]
struct DebianSystem {
    suite: String,
    packages: Vec<ListedPackage>,
}

#[derive(Clone, Deserialize)]
struct ListedPackage {
    name: String,
    version: String,
    source: String,
}

impl DebianSystem {
    fn of(store: &Store, runtime: Digest) -> Result<Arc<Self>, Error> {
        if let Some(system) = SYSTEMS.lock().get(&runtime) {
            return Ok(system.clone());
        }
        let manifest = store.read(|records| records.runtimes().manifest(runtime))?;
        let system = manifest.and_then(|it| serde_json::from_value(it.into()).ok());
        let system: Arc<Self> = system.map(Arc::new).ok_or_else(|| {
            Cause::NoMirror
                .refuse_layer("the runtime's manifest names no Debian suite and packages")
        })?;
        remember(&SYSTEMS, runtime, system.clone());
        Ok(system)
    }
}

impl<'a> Mirror<'a> {
    pub fn open(store: &Store, config: &'a Packages, runtime: Digest) -> Result<Self, Error> {
        let mirror = config.mirror().ok_or_else(|| {
            let remedy =
                "as root, run stillmadectl setup, or set mirror under [packages] in worker.toml";
            Cause::NoMirror.refuse_layer(format!("this worker has no mirror of Debian; {remedy}"))
        })?;
        let system = DebianSystem::of(store, runtime)?;
        let settings = https::settings().https_only(false);
        let archive = Archive {
            agent: settings.timeout_recv_response(Some(RESPONSE_TIMEOUT)).build().new_agent(),
            mirror: mirror.into(),
            security_mirror: config.security_mirror().map(String::from),
            keyring: config.keyring.clone().into(),
            suite: system.suite.clone(),
            architecture: if ARCH == "aarch64" { "arm64" } else { "amd64" }.into(),
            folder: format!("{ROOT}/cache/indexes").into(),
        };
        Ok(Self { archive, config, system })
    }

    /// Returns the runtime's own packages, with none added.
    pub fn system(&self, index: &PackageIndex) -> Result<System, Error> {
        let entry = |ListedPackage { name, version, source }| (name, Installed { version, source });
        System::new(index, self.system.packages.iter().cloned().map(entry).collect())
            .map_err(Self::refusal)
    }

    /// Adds packages to a system, within what the admin allows.
    pub fn add<'n>(
        &self,
        index: &PackageIndex,
        system: System,
        names: impl IntoIterator<Item = &'n str>,
    ) -> Result<System, Error> {
        let system =
            system.with(index, names, &|it| self.config.allows(it)).map_err(Self::refusal)?;
        let (mib, most) = (system.unpacked_bytes().div_ceil(1 << 20), self.config.max_layer_mib);
        if mib > most.into() {
            return Err(Cause::LayerTooLarge.refuse_layer(format!(
                "the packages take {mib} MiB, and a layer may take {most}; see max_layer_mib in worker.toml"
            )));
        }
        Ok(system)
    }

    pub fn allows(&self, package: &str) -> bool {
        self.config.allows(package)
    }

    pub fn refusal(error: debian::Error) -> Error {
        use debian::Error::*;
        let cause = match error {
            Io(error) => return error.into(),
            Unreachable { .. } => Cause::MirrorUnreachable,
            Absent { .. } | Mismatch { .. } => Cause::MirrorMismatch,
            BadSignature { .. } => Cause::BadSignature,
            Unknown { .. } => Cause::PackageUnknown,
            NotAllowed { .. } => Cause::PackageNotAllowed,
        };
        cause.refuse_layer(error)
    }
}

pub(super) fn resolve(
    store: &Store,
    config: &Packages,
    runtime: Digest,
    names: &[DebName],
) -> Result<Option<Arc<Layer>>, Error> {
    // The order of the names could otherwise decide between two choices.
    let mut names = Vec::from_iter(names.iter().map(DebName::as_str));
    names.sort_unstable();
    // A worker without a mirror can still run a job whose runtime has every package that it names.
    let own = DebianSystem::of(store, runtime)?;
    if names.iter().all(|name| own.packages.iter().any(|it| it.name == *name)) {
        return Ok(None);
    }
    let mirror = Mirror::open(store, config, runtime)?;
    let confirmed_at = mirror.archive.packages_confirmed_at();
    let question = confirmed_at.map(|time| digest(&(time, runtime, &names)));
    if let Some(layer) = question.and_then(|it| RESOLVED.lock().get(&it).cloned()) {
        return Ok(layer);
    }
    let index = mirror.archive.packages().map_err(Mirror::refusal)?;
    let system = mirror.add(&index, mirror.system(&index)?, names)?;
    let describe = |debian::Package { name, version, sha256, bytes, .. }| {
        let name = name
            .parse()
            .map_err(|it| Cause::PackageUnknown.refuse_layer(format!("{name:?}: {it}")))?;
        Ok(Deb { name, version, sha256, bytes })
    };
    let packages = system.added.into_values().map(describe).collect::<Result<Vec<_>, Error>>()?;
    let description = Description { runtime, packages };
    let layer = Layer { id: digest(&description), packages: description.packages };
    let layer = (!layer.packages.is_empty()).then(|| Arc::new(layer));
    question.inspect(|it| remember(&RESOLVED, *it, layer.clone()));
    Ok(layer)
}

fn remember<T>(answers: &Mutex<BTreeMap<Digest, T>>, question: Digest, answer: T) {
    let mut answers = answers.lock();
    if answers.len() == MAX_REMEMBERED {
        answers.pop_first();
    }
    answers.insert(question, answer);
}
