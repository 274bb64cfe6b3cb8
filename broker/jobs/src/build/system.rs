//! What a source's own verified files say about how to build it.

use stillmade_policy::{CMAKE, MESON, Profile};
use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::Inventory,
    worker::{Build, Error, System},
};
use stillmade_receipt::BuildFile;
use stillmade_source::{Files, preflight::asks_for_qt5};
use stillmade_store::Store;

use crate::runtimes;

const QT5_RUNTIME: &str = "qt5";
/// In order of preference.
const BUILD_FILES: [(System, &str); 2] =
    [(System::Cmake, "CMakeLists.txt"), (System::Meson, "meson.build")];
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

pub fn profile(system: System) -> Profile {
    match system {
        System::Cmake => CMAKE,
        System::Meson => MESON,
    }
}

pub fn find(
    inventory: &Inventory,
    subdir: Option<&RelativePath>,
    wanted: Option<System>,
) -> Result<(System, BuildFile), Error> {
    let within =
        |name: &str| subdir.map_or(String::from(name), |subdir| format!("{subdir}/{name}"));
    let known: Vec<_> = BUILD_FILES
        .into_iter()
        .filter(|(it, _)| wanted.is_none_or(|wanted| wanted == *it))
        .collect();
    if let Some((system, entry)) =
        known.iter().find_map(|(it, name)| Some((*it, inventory.find(&within(name))?)))
    {
        return Ok((system, BuildFile { path: entry.path.clone(), sha256: entry.sha256 }));
    }
    let names: Vec<_> = known.iter().map(|(_, name)| format!("{:?}", within(name))).collect();
    let mut reason = format!("the commit has no {}", names.join(" or "));
    if let Some(other) =
        OTHER_BUILD_FILES.into_iter().find(|name| inventory.find(&within(name)).is_some())
    {
        reason += &format!("; it has {other}, but this worker builds only with CMake and Meson");
    }
    let paths = inventory.entries().iter().map(|entry| entry.path.split());
    let is_known = |name: &str| known.iter().any(|(_, it)| *it == name);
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

/// Also returns the runtime that the build files ask for, if it is not installed. The line may be
/// conditional, so the build is still tried.
pub fn choose_runtime(
    store: &Store,
    files: &Files,
    request: &Build,
    build_file: &BuildFile,
) -> Result<(Digest, Option<Requirement>), Error> {
    let resolve = |wanted| store.read(|records| runtimes::resolve(records, wanted));
    let evidence = match request.runtime {
        Some(_) => None,
        None => asks_for_qt5(files, request.subdir.as_ref(), build_file.path.split().1)?,
    };
    let Some((path, line)) = evidence else {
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
