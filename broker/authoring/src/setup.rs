//! Matches what a plan asks for to what this worker has. A plan can only name things.

use std::{collections::BTreeSet, fs};

use serde::Serialize;
use stillmade_engine::ledger::Ledger;
use stillmade_jobs::runtimes;
use stillmade_package::PortType;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Digest, Name,
    worker::{Build, Error, Lack, Provisions},
};
use stillmade_store::Store;

use crate::plan::{Kind, Plan};

const RECIPE_FOLDERS: [&str; 2] = ["/etc/stillmade/recipes", "/usr/share/stillmade/runtimes"];
const DISPLAY_PACKAGE: &str = "tigervnc-standalone-server";
const MAX_PACKAGES_SHOWN: usize = 100;

/// A runtime that a plan may name.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub name: Name,
    pub installed: bool,
    /// Not known of one that is not installed.
    pub has_display: Option<bool>,
    /// Those that tell what can be built and scripted.
    packages: Vec<String>,
}

pub enum Obstacle {
    /// The admin has approved this runtime, so the worker may install it by itself.
    Installable(Name),
    Awaited(Lack),
}

pub fn offers(
    ledger: &Ledger,
    config: &Config,
    provisions: &Provisions,
) -> Result<Vec<Offer>, Error> {
    let mut names = BTreeSet::from_iter(ledger.runtimes()?.into_iter().map(|it| it.name));
    let recipes = RECIPE_FOLDERS.iter().flat_map(fs::read_dir).flatten().flatten();
    let recipes =
        recipes.filter_map(|it| Some(it.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
    names.extend(recipes.chain(config.runtimes.approved.clone()).filter_map(|it| it.parse().ok()));
    if let Some(chosen) = &provisions.runtime {
        names = [chosen.clone()].into();
    }
    let describe = |name: Name| {
        let digest = runtimes::usable(&ledger.store, name.as_str()).ok();
        let all = digest.map(|it| packages_of(&ledger.store, it)).transpose()?.flatten();
        let is_telling = |it: &&String| {
            it.ends_with("-dev") || it.starts_with("gir1.") || it.starts_with("python3-")
        };
        let packages =
            all.iter().flatten().filter(is_telling).take(MAX_PACKAGES_SHOWN).cloned().collect();
        Ok(Offer {
            name,
            installed: digest.is_some(),
            has_display: all.map(|it| it.contains(DISPLAY_PACKAGE)),
            packages,
        })
    };
    names.into_iter().map(describe).collect()
}

pub fn runtime_name<'a>(plan: &'a Plan, provisions: &'a Provisions) -> &'a Name {
    provisions.runtime.as_ref().unwrap_or(&plan.runtime)
}

/// The runtime to build and run in, if it is there and has what the plan needs.
pub fn runtime(
    store: &Store,
    config: &Config,
    plan: &Plan,
    provisions: &Provisions,
) -> Result<Result<Digest, Obstacle>, Error> {
    let find = |name: &Name| match runtimes::usable(store, name.as_str()) {
        Ok(digest) => Ok(Ok(digest)),
        Err(Error::NotFound { .. })
            if config.runtimes.approved.iter().any(|it| it == name.as_str()) =>
        {
            Ok(Err(Obstacle::Installable(name.clone())))
        }
        Err(Error::NotFound { .. }) => Ok(Err(Obstacle::Awaited(absent_runtime(name)))),
        Err(Error::RuntimeRefused { reason, .. }) => {
            Ok(Err(Obstacle::Awaited(Lack::new("missing-runtime", reason))))
        }
        Err(error) => Err(error),
    };
    if plan.inputs.iter().chain(&plan.outputs).any(|it| it.kind == PortType::Video)
        && let Err(obstacle) =
            find(&stillmade_jobs::VIDEO_RUNTIME.parse().expect("it is a constant"))?
    {
        return Ok(Err(obstacle));
    }
    let name = runtime_name(plan, provisions);
    let digest = match find(name)? {
        Ok(digest) => digest,
        obstacle => return Ok(obstacle),
    };
    // A runtime from before releases lists nothing, so its build has to tell.
    let Some(present) = packages_of(store, digest)? else { return Ok(Ok(digest)) };
    let wanted = plan
        .packages
        .iter()
        .map(String::as_str)
        .chain((plan.kind == Kind::Interactive).then_some(DISPLAY_PACKAGE));
    Ok(match &Vec::from_iter(wanted.filter(|it| !present.contains(*it)))[..] {
        [] => Ok(digest),
        absent => {
            let detail = format!(
                "the runtime {name} lacks the Debian packages {absent:?}; root can extend its recipe and run stillmadectl runtime build {name}"
            );
            Err(Obstacle::Awaited(Lack::new("missing-package", detail)))
        }
    })
}

pub fn absent_runtime(name: &Name) -> Lack {
    Lack::new(
        "missing-runtime",
        format!(
            "the runtime {name} is not installed; root can run stillmadectl runtime build {name}"
        ),
    )
}

/// The error lists what a person must supply. `source` has the plan's edits.
pub fn build(
    plan: &Plan,
    provisions: &Provisions,
    source: Digest,
    runtime: Digest,
) -> Result<Build, Vec<Lack>> {
    let (request, mut lacks) = (plan.build.clone(), Vec::new());
    let (mut dependencies, mut data) = (Vec::new(), Vec::new());
    for name in &request.dependencies {
        match provisions
            .dependencies
            .iter()
            .flatten()
            .find(|it| it.name.as_str().eq_ignore_ascii_case(name.as_str()))
        {
            Some(dependency) => dependencies.push(dependency.clone()),
            None => lacks.push(Lack::new(
                "missing-dependency",
                format!(
                    "the plan needs the dependency {name}; supply a build or a source by that name"
                ),
            )),
        }
    }
    for name in &request.data {
        match provisions.data.as_ref().and_then(|it| it.get(name)) {
            Some(id) => data.push(*id),
            None => lacks.push(Lack::new(
                "missing-data",
                format!("the plan needs the data {name}; seal it, and supply it by that name"),
            )),
        }
    }
    let build = Build {
        subdir: request.subdir,
        system: request.system,
        generator: request.generator,
        definitions: Some(request.definitions.into_iter().map(|it| (it.name, it.value)).collect()),
        without: Some(request.without),
        install: Some(true),
        dependencies: Some(dependencies),
        data: Some(data),
        large: provisions.large,
        runtime: Some(runtime.to_string()),
        ..Build::of(source)
    };
    if lacks.is_empty() { Ok(build) } else { Err(lacks) }
}

fn packages_of(store: &Store, runtime: Digest) -> Result<Option<BTreeSet<String>>, Error> {
    let manifest = store.read(|records| records.manifest(runtime))?;
    let packages = manifest.as_ref().and_then(|it| it.get("packages")?.as_array());
    Ok(packages
        .map(|list| list.iter().filter_map(|it| Some(it["name"].as_str()?.to_owned())).collect()))
}
