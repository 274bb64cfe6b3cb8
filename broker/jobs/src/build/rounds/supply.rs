//! Adds Debian packages to the request for a round.

use stillmade_protocol::{
    DebName,
    build::{Need, Requirement},
    worker::{Build, Error, Workaround},
};

use super::{
    history::{EndedRound, History},
    pinned,
    planner::Planner,
};
use crate::{
    build::{
        features,
        needs::{Certainty, Finder, scan::scan},
        pattern,
        pins::Repository,
    },
    kinds::build::normalized,
    layers::MAX_NAMED_PACKAGES,
};

const ABSENT_PROGRAM: &str = r"(?m)\d: ([\w.+-]+): (?:command )?not found$";

/// The request for a round, which still lacks the pinned repositories that it needs.
pub struct Proposal {
    pub build: Build,
    pub repositories: Vec<Repository>,
}

impl From<Build> for Proposal {
    fn from(build: Build) -> Self {
        Self { build, repositories: Vec::new() }
    }
}

pub struct Supply<'a> {
    pub build: Build,
    /// The packages that the build must not be offered.
    pub unwanted: Vec<String>,
    /// Why no package can be looked up. The build is still tried, since its runtime may be enough.
    pub obstacle: Option<String>,
    /// Why the build cannot have a package that it failed without.
    pub refusals: Vec<String>,
    planner: &'a Planner<'a>,
    finder: Option<Finder<'a>>,
    certainty: Certainty,
    added: Vec<DebName>,
    repositories: Vec<Repository>,
    notes: Vec<String>,
}

impl<'a> Supply<'a> {
    pub fn new(
        planner: &'a Planner<'a>,
        build: Build,
        certainty: Certainty,
    ) -> Result<Self, Error> {
        let Planner { store, config, runtime, .. } = *planner;
        let (finder, obstacle) =
            match Finder::open(store, &config.packages, runtime, &build.all_packages()) {
                Err(Error::LayerRefused { reason, .. }) => (None, Some(reason)),
                opened => (Some(opened?), None),
            };
        let mut unwanted = build.without.clone().unwrap_or_default();
        for (finder, name) in
            finder.iter().flat_map(|it| build.without.iter().flatten().map(move |name| (it, name)))
        {
            unwanted.extend(finder.suppliers(Need::Package, name)?);
        }
        Ok(Self {
            build,
            unwanted,
            obstacle,
            refusals: Vec::new(),
            planner,
            finder,
            certainty,
            added: Vec::new(),
            repositories: Vec::new(),
            notes: Vec::new(),
        })
    }

    pub fn add_what_the_source_asks_for(&mut self) -> Result<(), Error> {
        let system = self.planner.system_of(&self.build)?;
        let found = scan(self.planner.files, system.about(), &self.build)?;
        if found.asks_git && !self.build.uses(Workaround::Git) {
            self.build.workarounds.get_or_insert_default().push(Workaround::Git);
        }
        for Requirement { kind, name, .. } in system.tools(self.planner.folder(), &self.build) {
            let added = self.look_up(kind, &name)?;
            self.build.packages.get_or_insert_default().extend(added);
        }
        let python = self.finder.as_ref().map(Finder::python_minor).transpose()?.flatten();
        let locked = system.locked(self.planner.pin_context(python))?;
        self.repositories = locked.repositories;
        self.notes.extend(locked.refusals);
        pinned::add_files(&mut self.build, locked.files, &mut self.notes);
        for (need, name) in locked.needs.iter().take(MAX_NAMED_PACKAGES / 4) {
            let added = self.look_up(*need, name)?;
            self.build.packages.get_or_insert_default().extend(added);
        }
        found.needs.iter().try_for_each(|(need, name)| self.add_optional(*need, name))
    }

    /// Adds what a round failed for, and what its log says that it searched for in vain.
    pub fn add_what_was_missing(
        &mut self,
        round: &EndedRound,
        history: &History,
    ) -> Result<(), Error> {
        let Some(finder) = &mut self.finder else { return Ok(()) };
        self.unwanted.extend(history.withdrawn(&self.build));
        for missing in round.failure().and_then(|it| it.missing.as_ref()).into_iter().flatten() {
            let Some(best) =
                missing.debian_packages.first().filter(|it| !self.unwanted.contains(it))
            else {
                continue;
            };
            match finder.add(best) {
                Err(Error::LayerRefused { reason, .. }) => {
                    self.refusals.push(format!("Cannot add {best}: {reason}."))
                }
                added => {
                    let added = added?;
                    self.build.packages.get_or_insert_default().extend(added.clone());
                    self.added.extend(added);
                }
            }
        }
        // A script that goes on without a program often fails later, for a reason that names nothing.
        let (errors, absent) = (&round.conclusion.stderr.text, pattern(ABSENT_PROGRAM));
        for found in absent.captures_iter(errors).take_while(|_| round.failure().is_some()) {
            self.add_optional(Need::Tool, &found[1])?;
        }
        let logs = [&round.conclusion.stdout, &round.conclusion.stderr];
        for feature in
            logs.into_iter().flat_map(|it| features::read(&it.text)).filter(|it| !it.found)
        {
            match feature.kind.as_str() {
                "package" => self.add_optional(Need::Package, &feature.name)?,
                "header" => self.add_optional(Need::Header, &feature.name)?,
                "function" => self.add_optional(Need::Library, &feature.name)?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn download_bytes(&self) -> Result<u64, Error> {
        self.finder.as_ref().map_or(Ok(0), Finder::download_bytes)
    }

    pub fn finish(self, notes: &mut Vec<String>) -> Proposal {
        notes.extend(self.obstacle.map(|it| format!("No Debian package can be added: {it}.")));
        notes.extend(self.notes);
        if !self.added.is_empty() {
            let names = Vec::from_iter(self.added.iter().map(DebName::as_str));
            notes.push(format!("Adding {}.", names.join(", ")));
        }
        Proposal { build: normalized(&self.build), repositories: self.repositories }
    }

    fn add_optional(&mut self, need: Need, name: &str) -> Result<(), Error> {
        // Half of the names stay free for packages that the build turns out to require.
        let has_room =
            self.build.optional_packages.as_ref().map_or(0, Vec::len) < MAX_NAMED_PACKAGES / 2;
        if has_room && !self.unwanted.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            let added = self.look_up(need, name)?;
            self.build.optional_packages.get_or_insert_default().extend(added);
        }
        Ok(())
    }

    fn look_up(&mut self, need: Need, name: &str) -> Result<Vec<DebName>, Error> {
        let Some(finder) = &mut self.finder else { return Ok(Vec::new()) };
        let added = finder.add_optional((need, name), self.certainty, &self.unwanted)?;
        self.added.extend(added.iter().cloned());
        Ok(added)
    }
}
