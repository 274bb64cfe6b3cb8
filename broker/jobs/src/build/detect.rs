//! Chooses a source's build system and runtime from the source's verified files.

use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::Inventory,
    worker::{Build, Error, System},
};
use stillmade_receipt::BuildFile;
use stillmade_source::{Files, preflight::asks_for_qt5};
use stillmade_store::Store;

use super::systems::{BuildSystem, SYSTEMS};
use crate::runtime;

const QT5_RUNTIME: &str = "qt5";
/// The build files of systems that the worker lacks. A refusal names the one that the source has.
const OTHER_BUILD_FILES: [&str; 7] = [
    "configure.ac",
    "configure",
    "Makefile",
    "Cargo.toml",
    "SConstruct",
    "BUILD.bazel",
    "pyproject.toml",
];
const MAX_SUGGESTIONS: usize = 5;

/// Chooses the build system by the files in the top folder, or in `subdir`.
pub fn build_system(
    inventory: &Inventory,
    subdir: Option<&RelativePath>,
    wanted: Option<System>,
) -> Result<(&'static dyn BuildSystem, BuildFile), Error> {
    let within =
        |name: &str| subdir.map_or(String::from(name), |subdir| format!("{subdir}/{name}"));
    let known =
        Vec::from_iter(SYSTEMS.iter().filter(|it| wanted.is_none_or(|id| id == it.about().id)));
    let top = subdir.map_or("", RelativePath::as_str);
    for system in &known {
        let is_build_file = |(folder, name)| folder == top && system.is_build_file(name);
        if let Some(entry) = inventory.entries().iter().find(|it| is_build_file(it.path.split())) {
            return Ok((**system, BuildFile { path: entry.path.clone(), sha256: entry.sha256 }));
        }
    }
    let names =
        Vec::from_iter(known.iter().map(|it| format!("{:?}", within(it.about().build_file))));
    let mut reason = format!("the commit has no {}", names.join(" or "));
    if let Some(other) =
        OTHER_BUILD_FILES.into_iter().find(|name| inventory.find(&within(name)).is_some())
    {
        let systems = Vec::from_iter(SYSTEMS.iter().map(|it| it.about().name)).join(" and ");
        reason += &format!("; it has {other}, but this worker builds only with {systems}");
    }
    let paths = inventory.entries().iter().map(|entry| entry.path.split());
    let is_known = |name: &str| known.iter().any(|it| it.is_build_file(name));
    let mut folders: Vec<_> =
        paths.filter(|(_, name)| is_known(name)).map(|(folder, _)| folder).collect();
    folders.sort_by_key(|folder| (folder.split_terminator('/').count(), *folder));
    folders.dedup();
    folders.truncate(MAX_SUGGESTIONS);
    match folders.first() {
        Some(&"") => reason += "; there is one at the top, so give no subdir",
        Some(_) => reason += &format!("; give one of {folders:?} as the subdir"),
        None => {}
    }
    Err(Error::invalid(if subdir.is_some() { "build.subdir" } else { "build.source" }, reason))
}

/// Returns the runtime to build in. If the build files ask for a runtime that is not installed,
/// also returns that requirement. The build is still tried, because the request may be in a branch
/// that is never taken.
pub fn choose_runtime(
    store: &Store,
    files: &Files,
    request: &Build,
    build_file: &BuildFile,
) -> Result<(Digest, Option<Requirement>), Error> {
    let resolve = |wanted| store.read(|records| runtime::resolve(records, wanted));
    let qt5_request = match request.runtime {
        Some(_) => None,
        None => asks_for_qt5(files, request.subdir.as_ref(), build_file.path.split().1)?,
    };
    let Some((path, line)) = qt5_request else {
        return Ok((resolve(request.runtime.as_deref())?, None));
    };
    match resolve(Some(QT5_RUNTIME)) {
        Err(Error::NotFound { .. }) => {
            let absent = Requirement::new(Need::Runtime, QT5_RUNTIME)
                .with(format!("line {line} of {path:?} asks for Qt 5"));
            Ok((resolve(None)?, Some(absent)))
        }
        found => Ok((found?, None)),
    }
}
