//! Assembles what a build finds at `/app`: the install trees of earlier builds, and data.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::{GatherError, MountTree, transactions::results::attested};
use stillmade_package::ensure;
use stillmade_policy::layout::{PATH, TreeMount};
use stillmade_protocol::{
    DebName, Digest, Label,
    worker::{Build, BuildReport, Data, Dependency, Error},
};
use stillmade_receipt::{self as receipt, Predicate, Source};
use stillmade_store::Store;

use super::{steps::check_count, systems::SYSTEMS};
use crate::{files::path, sources, tools::LooseFile};

pub const MAX_PARTS: usize = 64;
pub const SOURCES: &str = "sources";

#[derive(Default)]
pub struct Prefix {
    pub tree: Option<MountTree>,
    pub data: Vec<Source>,
    pub environment: BTreeMap<String, String>,
    pub probe_reasons: Vec<String>,
    pub needs: Vec<Digest>,
    /// The Debian packages that the dependencies need in order to run.
    pub packages: Vec<DebName>,
    pub dependencies: Vec<receipt::Dependency>,
    /// The dependencies' install trees, in the order of the request.
    install_trees: Vec<Digest>,
    has_downloads: bool,
}

/// An earlier build whose install tree is still stored.
pub struct InstalledBuild {
    pub receipt: Predicate,
    pub source: Source,
    pub report: BuildReport,
    pub tree: Digest,
}

impl InstalledBuild {
    pub fn load(
        store: &Store,
        field: &str,
        digest: Digest,
        project: Option<&Label>,
    ) -> Result<Self, Error> {
        let mut receipt = store.read(|records| attested(records, field, digest))?;
        if receipt.bindings.project.as_ref() != project {
            return Err(Error::not_found("receipt", digest));
        }
        let is_glue = receipt.bindings.build.is_some();
        let (Some(report @ BuildReport { tree: Some(tree), .. }), Some(source), false) =
            (receipt.findings.report.take(), receipt.bindings.source.take(), is_glue)
        else {
            let reason = "it is not the receipt of a build with an install tree";
            return Err(Error::invalid(field, reason));
        };
        let is_kept = store.content.contains(tree) && store.content.contains(source.tree);
        ensure(is_kept, field, "its result is no longer kept; build it again")?;
        Ok(Self { receipt, source, report, tree })
    }
}

impl Prefix {
    pub fn of(store: &Store, project: Option<&Label>, request: &Build) -> Result<Self, Error> {
        let dependencies = request.dependencies.as_deref().unwrap_or_default();
        let data = request.data.as_deref().unwrap_or_default();
        check_count("build.dependencies", dependencies.len(), MAX_PARTS)?;
        check_count("build.data", data.len(), MAX_PARTS)?;
        let has_downloads = request.downloads.as_ref().is_some_and(|it| !it.is_empty());
        let mut prefix = Self { has_downloads, ..Self::default() };
        for (index, dependency) in dependencies.iter().enumerate() {
            let field = format!("build.dependencies[{index}]");
            prefix.add(store, project, &field, dependency)?;
        }
        check_for_clashes(store, &prefix.install_trees)?;
        let mut parts: Vec<_> =
            prefix.install_trees.iter().map(|tree| (None, MountTree::Stored(*tree))).collect();
        for (index, id) in data.iter().enumerate() {
            let source = store.read(|records| sources::load(records, *id, project))?;
            let field = format!("build.data[{index}]");
            let Some(Data { folder, variable, path, .. }) = &source.data else {
                return Err(Error::invalid(field, "it was not sealed as data"));
            };
            let is_free = prefix.data.iter().flat_map(|it| &it.data).all(|it| it.folder != *folder);
            let reason = format!("other data is in {folder:?}, and their notices could clash");
            ensure(is_free, field, reason)?;
            let place = format!("{}/{folder}", TreeMount::App.path());
            let place = path.as_ref().map_or(place.clone(), |path| format!("{place}/{path}"));
            prefix.environment.extend(variable.clone().map(|variable| (variable, place)));
            parts.push((Some(folder.clone()), MountTree::Stored(source.tree)));
            prefix.needs.push(*id);
            prefix.data.push(source);
        }
        prefix.tree = (!parts.is_empty()).then_some(MountTree::Joined(parts));
        for tree in prefix.tree.clone().into_iter().chain([prefix.inputs(Vec::new())]) {
            match tree.gather(store) {
                Ok(_) => {}
                Err(GatherError::Store(error)) => return Err(error.into()),
                Err(GatherError::Invalid(reason)) => {
                    let reason = format!("its dependencies and data do not fit together: {reason}");
                    return Err(Error::invalid("build", reason));
                }
            }
        }
        Ok(prefix)
    }

    fn add(
        &mut self,
        store: &Store,
        project: Option<&Label>,
        field: &str,
        Dependency { name, build, source }: &Dependency,
    ) -> Result<(), Error> {
        let is_same =
            |it: &receipt::Dependency| it.name.as_str().eq_ignore_ascii_case(name.as_str());
        ensure(!self.dependencies.iter().any(is_same), field, format!("{name} is given twice"))?;
        let (source, is_partial) = match (build, source) {
            (Some(build), None) => {
                let InstalledBuild { source, report, tree, .. } =
                    InstalledBuild::load(store, field, *build, project)?;
                self.environment.extend(report.environment);
                self.packages.extend(report.packages.into_iter().flatten());
                self.install_trees.push(tree);
                self.needs.push(tree);
                (source, report.probe)
            }
            (None, Some(id)) => {
                let source = store.read(|records| sources::load(records, *id, project))?;
                let is_partial = source.missing.iter().any(|it| it.kind.makes_source_partial());
                (source, is_partial)
            }
            _ => return Err(Error::invalid(field, "give either a build or a source")),
        };
        self.probe_reasons.extend(is_partial.then(|| format!("its dependency {name} is partial")));
        self.needs.push(source.tree);
        self.dependencies.push(receipt::Dependency { name: name.clone(), source, build: *build });
        Ok(())
    }

    /// Describes the prefix by its content, so that rebuilding a dependency changes no cache key.
    pub fn identity(&self) -> Value {
        let sources = Vec::from_iter(self.dependencies.iter().map(|it| (&it.name, it.source.tree)));
        json!([sources, self.install_trees, self.probe_reasons, self.environment])
    }

    /// Returns the tree for `/inputs`. The tree has each dependency's source, which a build system
    /// uses in place of a download.
    pub fn inputs(&self, tools: Vec<LooseFile>) -> MountTree {
        let sources = self.dependencies.iter().map(|it| {
            (Some(path(format!("{SOURCES}/{}", it.name))), MountTree::Stored(it.source.tree))
        });
        MountTree::Joined(sources.chain([(None, MountTree::Loose(tools))]).collect())
    }

    /// Returns the words that go before each command, so that compilers, build systems and tests
    /// search `/app`.
    pub fn launcher(&self) -> Vec<String> {
        let app = TreeMount::App.path();
        let search = [
            "env".into(),
            format!("PATH={app}/bin:{PATH}"),
            format!("PKG_CONFIG_PATH={app}/lib/pkgconfig:{app}/share/pkgconfig"),
            format!("C_INCLUDE_PATH={app}/include"),
            format!("CPLUS_INCLUDE_PATH={app}/include"),
            format!("LIBRARY_PATH={app}/lib"),
            format!("LD_LIBRARY_PATH={app}/lib"),
        ];
        let sources = format!("{}/{SOURCES}", TreeMount::Inputs.path());
        // A project may build a subproject with another system, so every system gets its variables.
        let of_systems = SYSTEMS.iter().flat_map(|system| system.search_paths(app, &sources));
        let data = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let is_needed = self.tree.is_some() || !self.dependencies.is_empty() || self.has_downloads;
        search.into_iter().chain(of_systems).chain(data).filter(|_| is_needed).collect()
    }
}

/// Refuses dependencies that install different code at one path, because two versions of a library
/// would be mixed. For any other file, the later dependency wins.
fn check_for_clashes(store: &Store, trees: &[Digest]) -> Result<(), Error> {
    let mut seen = BTreeMap::new();
    for tree in trees {
        for entry in store.content.tree(*tree)?.inventory.entries() {
            let is_code = matches!(entry.path.folders().next(), Some("bin" | "include" | "lib"));
            if is_code && *seen.entry(entry.path.clone()).or_insert(entry.sha256) != entry.sha256 {
                let reason = format!("two of them install a different {:?}", entry.path);
                return Err(Error::invalid("build.dependencies", reason));
            }
        }
    }
    Ok(())
}
