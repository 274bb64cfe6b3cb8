//! What a build finds at `/app`: the install trees of earlier builds, and its data.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_lifecycle::{Tree, ledger::attested};
use stillmade_policy::layout::{PATH, TreeMount};
use stillmade_protocol::{
    Digest, Label, Name,
    worker::{Build, BuildReport, Data, Dependency, Error},
};
use stillmade_receipt::{Predicate, Source};
use stillmade_store::{Records, Store};

use crate::{path, sources, tools::LooseFile};

const MAX_PARTS: usize = 64;

#[derive(Default)]
pub struct Prefix {
    pub tree: Option<Tree>,
    pub data: Vec<Source>,
    pub environment: BTreeMap<String, String>,
    pub probe_reasons: Vec<String>,
    pub needs: Vec<Digest>,
    /// Each dependency's source and install tree, in the caller's order.
    dependencies: Vec<(Name, Digest, Digest)>,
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
        let (mut prefix, mut parts) = (Self::default(), Vec::new());
        for (index, Dependency { name, build }) in dependencies.iter().enumerate() {
            let field = format!("build.dependencies[{index}]");
            if prefix
                .dependencies
                .iter()
                .any(|(other, ..)| other.as_str().eq_ignore_ascii_case(name.as_str()))
            {
                return Err(Error::invalid(field, format!("{name} is given twice")));
            }
            let Installed { source, report, tree, .. } =
                store.read(|records| Installed::load(records, &field, *build, project))?;
            prefix
                .probe_reasons
                .extend(report.probe.then(|| format!("its dependency {name} is a probe")));
            prefix.environment.extend(report.environment);
            prefix.needs.extend([tree, source.tree]);
            prefix.dependencies.push((name.clone(), source.tree, tree));
            parts.push((None, Tree::Stored(tree)));
        }
        for (index, id) in data.iter().enumerate() {
            let source = store.read(|records| sources::load(records, *id, project))?;
            let Some(Data { folder, variable, path, .. }) = &source.data else {
                return Err(Error::invalid(
                    format!("build.data[{index}]"),
                    "it was not sealed as data",
                ));
            };
            let place = format!("{}/{folder}", TreeMount::App.path());
            let place = path.as_ref().map_or(place.clone(), |path| format!("{place}/{path}"));
            prefix.environment.extend(variable.clone().map(|variable| (variable, place)));
            parts.push((Some(folder.clone()), Tree::Stored(source.tree)));
            prefix.needs.push(*id);
            prefix.data.push(source);
        }
        prefix.tree = (!parts.is_empty()).then_some(Tree::Joined(parts));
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

    /// By content, so that a dependency which was built again changes no cache key.
    pub fn identity(&self) -> Value {
        json!([self.dependencies, self.probe_reasons, self.environment])
    }

    /// `/inputs`, with the sources that FetchContent is served from.
    pub fn inputs(&self, tools: Vec<LooseFile>) -> Tree {
        let sources = self.dependencies.iter().map(|(name, source, _)| {
            (Some(path(format!("sources/{name}"))), Tree::Stored(*source))
        });
        Tree::Joined(sources.chain([(None, Tree::Loose(tools))]).collect())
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
        ];
        let data = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        search.into_iter().chain(data).filter(|_| self.tree.is_some()).collect()
    }
}
