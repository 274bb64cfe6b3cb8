//! What a build finds at `/app`: the install trees of earlier builds, and its data.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::{MountTree, ledger::attested};
use stillmade_policy::layout::{PATH, TreeMount};
use stillmade_protocol::{
    Digest, Label,
    worker::{Build, BuildReport, Data, Dependency, Error},
};
use stillmade_receipt::{self as receipt, Predicate, Source};
use stillmade_store::{Records, Store};

use crate::{path, sources, tools::LooseFile};

const MAX_PARTS: usize = 64;
const SOURCES: &str = "sources";

#[derive(Default)]
pub struct Prefix {
    pub tree: Option<MountTree>,
    pub data: Vec<Source>,
    pub environment: BTreeMap<String, String>,
    pub probe_reasons: Vec<String>,
    pub needs: Vec<Digest>,
    pub dependencies: Vec<receipt::Dependency>,
    /// In the caller's order.
    install_trees: Vec<Digest>,
}

/// An earlier build whose install tree is still stored.
pub struct Installed {
    pub receipt: Predicate,
    pub source: Source,
    pub report: BuildReport,
    pub tree: Digest,
}

impl Installed {
    pub fn load(
        records: &Records,
        field: &str,
        digest: Digest,
        project: Option<&Label>,
    ) -> Result<Self, Error> {
        let mut receipt = attested(records, field, digest)?;
        if receipt.bindings.project.as_ref() != project {
            return Err(Error::not_found("receipt", digest));
        }
        let is_glue = receipt.bindings.build.is_some();
        let (Some(report @ BuildReport { tree: Some(tree), .. }), Some(source), false) =
            (receipt.findings.report.take(), receipt.bindings.source.take(), is_glue)
        else {
            return Err(Error::invalid(
                field,
                "it is not the receipt of a build with an install tree",
            ));
        };
        if !records.is_stored(tree)? || !records.is_stored(source.tree)? {
            return Err(Error::invalid(field, "its result is no longer kept; build it again"));
        }
        Ok(Self { receipt, source, report, tree })
    }
}

impl Prefix {
    pub fn of(store: &Store, project: Option<&Label>, request: &Build) -> Result<Self, Error> {
        let (dependencies, data) = (
            request.dependencies.as_deref().unwrap_or_default(),
            request.data.as_deref().unwrap_or_default(),
        );
        if let Some((field, _)) = [("dependencies", dependencies.len()), ("data", data.len())]
            .into_iter()
            .find(|(_, it)| *it > MAX_PARTS)
        {
            return Err(Error::invalid(
                format!("build.{field}"),
                format!("there are more than {MAX_PARTS}"),
            ));
        }
        let mut prefix = Self::default();
        for (index, dependency) in dependencies.iter().enumerate() {
            let field = format!("build.dependencies[{index}]");
            store.read(|records| prefix.add(records, project, &field, dependency))?;
        }
        check_for_clashes(store, &prefix.install_trees)?;
        let mut parts: Vec<_> =
            prefix.install_trees.iter().map(|tree| (None, MountTree::Stored(*tree))).collect();
        for (index, id) in data.iter().enumerate() {
            let source = store.read(|records| sources::load(records, *id, project))?;
            let Some(Data { folder, variable, path, .. }) = &source.data else {
                return Err(Error::invalid(
                    format!("build.data[{index}]"),
                    "it was not sealed as data",
                ));
            };
            if prefix.data.iter().flat_map(|it| &it.data).any(|it| it.folder == *folder) {
                let reason = format!("other data is in {folder:?}, and their notices could clash");
                return Err(Error::invalid(format!("build.data[{index}]"), reason));
            }
            let place = format!("{}/{folder}", TreeMount::App.path());
            let place = path.as_ref().map_or(place.clone(), |path| format!("{place}/{path}"));
            prefix.environment.extend(variable.clone().map(|variable| (variable, place)));
            parts.push((Some(folder.clone()), MountTree::Stored(source.tree)));
            prefix.needs.push(*id);
            prefix.data.push(source);
        }
        prefix.tree = (!parts.is_empty()).then_some(MountTree::Joined(parts));
        for tree in prefix.tree.clone().into_iter().chain([prefix.inputs(Vec::new())]) {
            tree.gather(store)?.map_err(|it| {
                Error::invalid(
                    "build",
                    format!("its dependencies and data do not fit together: {it}"),
                )
            })?;
        }
        Ok(prefix)
    }

    fn add(
        &mut self,
        records: &Records,
        project: Option<&Label>,
        field: &str,
        Dependency { name, build, source }: &Dependency,
    ) -> Result<(), Error> {
        if self.dependencies.iter().any(|it| it.name.as_str().eq_ignore_ascii_case(name.as_str())) {
            return Err(Error::invalid(field, format!("{name} is given twice")));
        }
        let (source, is_partial) = match (build, source) {
            (Some(build), None) => {
                let Installed { source, report, tree, .. } =
                    Installed::load(records, field, *build, project)?;
                self.environment.extend(report.environment);
                self.install_trees.push(tree);
                self.needs.push(tree);
                (source, report.probe)
            }
            (None, Some(id)) => {
                let source = sources::load(records, *id, project)?;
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

    /// By content, so that a dependency which was built again changes no cache key.
    pub fn identity(&self) -> Value {
        let sources = Vec::from_iter(self.dependencies.iter().map(|it| (&it.name, it.source.tree)));
        json!([sources, self.install_trees, self.probe_reasons, self.environment])
    }

    /// `/inputs`, with the sources that FetchContent and Meson's wraps are served from.
    pub fn inputs(&self, tools: Vec<LooseFile>) -> MountTree {
        let sources = self.dependencies.iter().map(|it| {
            (Some(path(format!("{SOURCES}/{}", it.name))), MountTree::Stored(it.source.tree))
        });
        MountTree::Joined(sources.chain([(None, MountTree::Loose(tools))]).collect())
    }

    /// What goes before each command, so that compilers, build systems and tests look in `/app`.
    pub fn launcher(&self) -> Vec<String> {
        let app = TreeMount::App.path();
        let search = [
            "env".into(),
            format!("PATH={app}/bin:{PATH}"),
            format!("CMAKE_PREFIX_PATH={app}"),
            format!("PKG_CONFIG_PATH={app}/lib/pkgconfig:{app}/share/pkgconfig"),
            format!("C_INCLUDE_PATH={app}/include"),
            format!("CPLUS_INCLUDE_PATH={app}/include"),
            format!("LIBRARY_PATH={app}/lib"),
            format!("LD_LIBRARY_PATH={app}/lib"),
            format!("MESON_PACKAGE_CACHE_DIR={}/{SOURCES}", TreeMount::Inputs.path()),
        ];
        let data = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let is_needed = self.tree.is_some() || !self.dependencies.is_empty();
        search.into_iter().chain(data).filter(|_| is_needed).collect()
    }
}

/// Two versions of one library would be mixed. Of any other file, the later one holds.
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
