//! Chooses a source's build system and runtime from the source's verified files.

use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::Inventory,
    worker::{Build, Error, System},
};
use stillmade_receipt::BuildFile;
use stillmade_source::{
    Files,
    preflight::{BuildLanguage, asks_for_qt5, matches_name},
};
use stillmade_store::Store;

use super::systems::{About, BuildSystem, SYSTEMS};
use crate::runtime;

const QT5_RUNTIME: &str = "qt5";
/// The build files of well-known systems. If the worker lacks the system, a refusal names its file.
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

/// Describes each build system that this worker has.
pub fn build_systems() -> impl Iterator<Item = &'static About> {
    SYSTEMS.iter().map(|it| it.about())
}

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
    let in_top = Vec::from_iter(inventory.entries().iter().filter(|it| it.path.split().0 == top));
    let mut names = Vec::new();
    for system in &known {
        for name in system.about().language.build_files {
            if let Some(entry) = in_top.iter().find(|it| matches_name(name, it.path.split().1)) {
                let file = BuildFile { path: entry.path.clone(), sha256: entry.sha256 };
                return Ok((**system, file));
            }
            names.push(format!("{:?}", within(name)));
        }
    }
    let mut reason = format!("the commit has no {}", names.join(" or "));
    let mut others = OTHER_BUILD_FILES.into_iter().filter(|it| language_of(it).is_none());
    if let Some(other) = others.find(|name| inventory.find(&within(name)).is_some()) {
        let systems = Vec::from_iter(build_systems().map(|it| it.name)).join(" and ");
        reason += &format!("; it has {other}, but this worker builds only with {systems}");
    }
    let paths = inventory.entries().iter().map(|entry| entry.path.split());
    let is_known = |name: &str| known.iter().any(|it| it.about().language.is_build_file(name));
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
    let qt5_request = match (&request.runtime, language_of(build_file.path.split().1)) {
        (None, Some(language)) => asks_for_qt5(files, request.subdir.as_ref(), language)?,
        _ => None,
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

fn language_of(build_file: &str) -> Option<&'static BuildLanguage> {
    build_systems().map(|it| &it.language).find(|it| it.is_build_file(build_file))
}

#[cfg(test)]
mod tests {
    use stillmade_protocol::tree::{Builder, Kind};
    use stillmade_source::preflight::report;

    use super::*;

    fn memory_file() -> std::fs::File {
        rustix::fs::memfd_create("source", rustix::fs::MemfdFlags::CLOEXEC).unwrap().into()
    }

    /// The files must be in path order.
    fn source(texts: &[(&str, &str)]) -> Files {
        let (mut builder, contents) = (Builder::default(), memory_file());
        for (path, text) in texts {
            let (path, length) = (path.parse().unwrap(), text.len() as u64);
            builder.add(path, Kind::File, false, length, text.as_bytes(), &contents).unwrap();
        }
        Files::new(builder.finish(), contents)
    }

    /// Returns the files that preflight read, and each native clue with its line.
    fn preflight(files: &Files, languages: &[&BuildLanguage]) -> [Vec<String>; 2] {
        let found = report(files, languages, None, Digest::of(""), None, Vec::new()).unwrap();
        let clues = found.native_requirements.iter().map(|it| format!("{} {}", it.name, it.line));
        [found.inspected.iter().map(|it| it.path.to_string()).collect(), clues.collect()]
    }

    #[test]
    fn preflight_knows_a_build_system_only_from_the_table() {
        let cmake = "#[[\nQt5\n]]\nFetchContent_Declare(a)\nfind_package(PythonLibs) # GTK";
        let files = source(&[
            ("CMakeLists.txt", cmake),
            ("Makefile", ""),
            ("meson.build", "dependency('gtk4')"),
            ("package.json", ""),
        ]);
        let all = Vec::from_iter(build_systems().map(|it| &it.language));
        let [read, clues] = preflight(&files, &all);
        assert_eq!(read, ["package.json", "CMakeLists.txt", "meson.build", "Makefile"]);
        assert_eq!(clues, ["embedded-python 5", "download 4", "gtk 1"]);
        assert_eq!(preflight(&files, &[]), [vec!["package.json", "Makefile"], vec![]]);
    }

    #[test]
    fn a_new_system_adds_its_files_and_its_words_to_preflight() {
        let new = BuildLanguage {
            build_files: &["*.new"],
            clues: &[("download", r"^fetch\b")],
            ..BuildLanguage::PLAIN
        };
        let files = source(&[("Makefile", "fetch"), ("a.new", "# fetch\nfetch")]);
        assert_eq!(preflight(&files, &[&new]), [vec!["a.new", "Makefile"], vec!["download 2"]]);
    }

    #[test]
    fn an_included_file_can_ask_for_qt_and_a_find_module_cannot() {
        let files = source(&[
            ("CMakeLists.txt", "include(a.cmake)"),
            ("FindQt.cmake", "Qt5"),
            ("a.cmake", "\nfind_package(Qt${VERSION})"),
        ]);
        let asks = |name| asks_for_qt5(&files, None, language_of(name).unwrap()).unwrap();
        assert_eq!(asks("CMakeLists.txt"), Some(("a.cmake".parse().unwrap(), 2)));
        assert_eq!(asks("meson.build"), None);
    }
}
