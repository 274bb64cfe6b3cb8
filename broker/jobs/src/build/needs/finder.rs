//! Looks up the Debian packages that hold a file.

use std::{cell::Cell, cmp::Reverse};

use stillmade_debian::{FileIndex, Package, PackageIndex, System, short_path};
use stillmade_policy::config::Packages;
use stillmade_protocol::{
    DebName, Digest,
    build::{Need, Requirement},
    worker::Error,
};
use stillmade_store::Store;

use super::{
    places::{Place, files_for},
    tables::{NEVER_OPTIONAL, RETIRED_TOOLKITS, USUAL_PACKAGES},
};
use crate::layers::{Mirror, stored_tree};

const MAX_CHOICES: usize = 3;
/// This bounds what is downloaded in order to confirm that a package has one file.
const MAX_CONFIRMATIONS: usize = 6;
/// This bounds what one plan or diagnosis downloads in order to confirm its answers.
const MAX_CONFIRMATION_BYTES: u64 = 256 << 20;
const MAX_GUESS_BYTES: u64 = 8 << 20;

/// How sure an answer must be. It matters only if the index of files is that of an earlier suite.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Certainty {
    /// Nothing may be downloaded.
    Forecast,
    /// A package that has kept its name is believed to have kept its files.
    Likely,
    /// A build has failed for the need, so each answer is confirmed in the package itself.
    Proven,
}

/// A runtime with the packages that have been chosen for it so far.
pub struct Finder<'a> {
    store: &'a Store,
    mirror: Mirror<'a>,
    index: PackageIndex,
    files: FileIndex,
    system: System,
    confirmation_bytes_left: Cell<u64>,
}

impl<'a> Finder<'a> {
    pub fn open(
        store: &'a Store,
        config: &'a Packages,
        runtime: Digest,
        chosen: &[DebName],
    ) -> Result<Self, Error> {
        let mirror = Mirror::open(store, config, runtime)?;
        let index = mirror.archive.packages().map_err(Mirror::refusal)?;
        let files = mirror.archive.files().map_err(Mirror::refusal)?;
        let system =
            mirror.add(&index, mirror.system(&index)?, chosen.iter().map(DebName::as_str))?;
        Ok(Self {
            store,
            mirror,
            index,
            files,
            system,
            confirmation_bytes_left: MAX_CONFIRMATION_BYTES.into(),
        })
    }

    /// Adds a package with its dependencies. Returns `None` if it was there already.
    pub fn add(&mut self, name: &str) -> Result<Option<DebName>, Error> {
        if self.system.has(name) {
            return Ok(None);
        }
        self.system = self.mirror.add(&self.index, self.system.clone(), [name])?;
        Ok(name.parse().ok())
    }

    /// Adds what satisfies a need that the build may be able to do without. A package that the admin
    /// does not allow, or that would make the layer too large, is passed over.
    pub fn add_optional(
        &mut self,
        (need, name): (Need, &str),
        certainty: Certainty,
        unwanted: &[String],
    ) -> Result<Vec<DebName>, Error> {
        let mut added = Vec::new();
        for choices in files_for(need, name, false) {
            let holders = self.holders(&choices, certainty)?;
            let is_barred = |it: &String| {
                unwanted.contains(it) || NEVER_OPTIONAL.iter().any(|part| it.contains(part))
            };
            if let Some(best) =
                holders.first().filter(|it| !is_barred(it) && !self.has_any(&holders))
            {
                match self.add(best) {
                    Err(Error::LayerRefused { .. }) => {}
                    other => added.extend(other?),
                }
            }
        }
        Ok(added)
    }

    /// Lists every package that would serve a need, whether or not it is there.
    pub fn suppliers(&self, need: Need, name: &str) -> Result<Vec<String>, Error> {
        let holders = files_for(need, name, false)
            .into_iter()
            .map(|it| self.holders(&it, Certainty::Forecast));
        Ok(holders.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Names the packages that would supply what a build lacks, or else says why none would.
    pub fn explain(&self, missing: &mut Requirement) -> Result<(), Error> {
        let (suite, small) = (self.suite(), missing.name.to_lowercase());
        if let Some((_, toolkit)) =
            RETIRED_TOOLKITS.iter().find(|(names, _)| names.contains(&&*small))
        {
            missing.detail = Some(format!("{suite} has no {toolkit}"));
            return Ok(());
        }
        let mut detail = None;
        for choices in files_for(missing.kind, &missing.name, true) {
            let (present, absent): (Vec<_>, Vec<_>) = self
                .holders(&choices, Certainty::Proven)?
                .into_iter()
                .partition(|it| self.system.has(it));
            if let Some(package) = present.first().map(|it| self.package(it)).transpose()?.flatten()
            {
                let Package { name, version, .. } = package;
                detail =
                    Some(format!("the build has {name} {version}, and does not find or accept it"));
            } else if absent.is_empty() {
                detail =
                    Some(format!("nothing in {suite} has {}", sought_files(missing, &choices)));
            } else {
                missing.debian_packages = absent.into_iter().take(MAX_CHOICES).collect();
                return Ok(());
            }
        }
        let details = Vec::from_iter(missing.detail.take().into_iter().chain(detail));
        missing.detail = (!details.is_empty()).then(|| details.join("; "));
        Ok(())
    }

    /// Returns the length of the added packages that the store lacks.
    pub fn download_bytes(&self) -> Result<u64, Error> {
        let lacking =
            |it: &Package| Ok(stored_tree(self.store, it.sha256)?.map_or(it.bytes, |_| 0));
        self.system.added.values().map(lacking).sum()
    }

    /// Returns the minor version of the suite's Python 3.
    pub fn python_minor(&self) -> Result<Option<u32>, Error> {
        Ok(self.package("python3")?.and_then(|it| it.version.split('.').nth(1)?.parse().ok()))
    }

    fn suite(&self) -> String {
        match self.index.suite.as_str() {
            "trixie" => "Debian 13".into(),
            "forky" => "Debian 14".into(),
            other => format!("Debian's {other}"),
        }
    }

    fn has_any(&self, packages: &[String]) -> bool {
        packages.iter().any(|it| self.system.has(it))
    }

    fn package(&self, name: &str) -> Result<Option<Package>, Error> {
        self.index.get(name).map_err(Mirror::refusal)
    }

    /// Lists the packages for the first place that any package fills, the usual choice first.
    fn holders(&self, choices: &[Place], certainty: Certainty) -> Result<Vec<String>, Error> {
        for place in choices {
            let usual = USUAL_PACKAGES.iter().find(|(path, _)| Some(*path) == place.path());
            if let Some(package) = usual.map(|(_, name)| self.package(name)).transpose()?.flatten()
            {
                return Ok(vec![package.name]);
            }
            let holders = self.listed_holders(place, certainty)?;
            if !holders.is_empty() {
                return Ok(holders);
            }
        }
        match self.files.is_advice && certainty >= Certainty::Likely {
            true => self.new_holders(choices),
            false => Ok(Vec::new()),
        }
    }

    fn listed_holders(&self, place: &Place, certainty: Certainty) -> Result<Vec<String>, Error> {
        let mut ranked = Vec::new();
        for (path, name) in self.files.named(place.file_name()).map_err(Mirror::refusal)? {
            if place.fits(&path) {
                let users = self.index.users(&name).map_err(Mirror::refusal)?;
                ranked.push((
                    !self.system.has(&name),
                    path.matches('/').count(),
                    Reverse(users),
                    name,
                ));
            }
        }
        ranked.sort();
        let mut holders = Vec::new();
        for (.., name) in ranked.into_iter().take(MAX_CONFIRMATIONS) {
            let holder = match self.files.is_advice {
                true => self.successor(&name, place, certainty)?,
                false => self.package(&name)?.map(|it| it.name),
            };
            holders.extend(holder.filter(|it| !holders.contains(it)));
            if self.has_any(&holders) {
                break;
            }
        }
        Ok(holders)
    }

    /// Finds the package that now has a file which the package `earlier` had in an earlier suite.
    fn successor(
        &self,
        earlier: &str,
        place: &Place,
        certainty: Certainty,
    ) -> Result<Option<String>, Error> {
        let successors = self.index.successors(earlier).map_err(Mirror::refusal)?;
        for package in successors.into_iter().take(MAX_CONFIRMATIONS) {
            let is_believed = match certainty {
                Certainty::Forecast => true,
                Certainty::Likely => package.name == earlier,
                // The system's own package need not be opened, and one that is not allowed must not be.
                Certainty::Proven => {
                    package.name == earlier
                        && (self.system.has(earlier) || !self.mirror.allows(earlier))
                }
            };
            if is_believed || self.holds(&package, std::slice::from_ref(place))? {
                return Ok(Some(package.name));
            }
        }
        Ok(None)
    }

    /// An earlier suite's index lacks the newest libraries. A name only says which of the packages
    /// that the index does not know are worth opening.
    fn new_holders(&self, choices: &[Place]) -> Result<Vec<String>, Error> {
        let Some(file) = choices.first().map(Place::file_name).filter(|it| it.ends_with(".pc"))
        else {
            return Ok(Vec::new());
        };
        let small = file.trim_end_matches(".pc").to_lowercase();
        let letters = String::from_iter(
            small.trim_start_matches("lib").chars().filter(char::is_ascii_alphanumeric),
        );
        let mut named = self.index.development_packages_with(&letters).map_err(Mirror::refusal)?;
        // A module's name often ends in a version that the package's name lacks.
        let letters = letters.trim_end_matches(|it: char| it.is_ascii_digit());
        if named.is_empty() {
            named = self.index.development_packages_with(letters).map_err(Mirror::refusal)?;
        }
        let mut candidates = Vec::new();
        for package in named {
            let is_for_other_language =
                ["golang-", "librust-", "libghc-"].iter().any(|it| package.name.starts_with(it));
            let is_known = self.files.has_files_of(&package.name).map_err(Mirror::refusal)?;
            if letters.len() > 2
                && package.bytes <= MAX_GUESS_BYTES
                && !is_known
                && !is_for_other_language
            {
                candidates.push(package);
            }
        }
        for package in candidates.into_iter().take(MAX_CHOICES) {
            if self.holds(&package, choices)? {
                return Ok(vec![package.name]);
            }
        }
        Ok(Vec::new())
    }

    /// Opens the verified package, to see whether it has a file at one of these places.
    fn holds(&self, package: &Package, places: &[Place]) -> Result<bool, Error> {
        let left = self.confirmation_bytes_left.get().checked_sub(package.bytes);
        let Some(left) = left.filter(|_| self.mirror.allows(&package.name)) else {
            return Ok(false);
        };
        self.confirmation_bytes_left.set(left);
        let inventory = match self.mirror.tree_of(self.store, package) {
            Err(Error::LayerRefused { .. }) => return Ok(false),
            tree => self.store.content.tree(tree?)?.inventory,
        };
        let mut paths = inventory.entries().iter().filter_map(|it| short_path(it.path.as_str()));
        Ok(paths.any(|path| places.iter().any(|place| place.fits(&path))))
    }
}

/// Names the files as the build system's own message would.
fn sought_files(Requirement { kind, name, .. }: &Requirement, choices: &[Place]) -> String {
    match (kind, choices) {
        (Need::Package, [_, _, ..]) => format!("{name}.pc, {name}Config.cmake or Find{name}.cmake"),
        (Need::Header, _) => name.clone(),
        (_, [first, ..]) => first.file_name().into(),
        (_, []) => "it".into(),
    }
}
