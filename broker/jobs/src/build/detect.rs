//! Chooses a source's build system and runtime from the source's verified files.

use std::collections::BTreeSet;

use stillmade_protocol::{
    Digest, RelativePath,
    build::{Need, Requirement},
    tree::{Entry, Inventory},
    worker::{Build, Error, System},
};
use stillmade_receipt::BuildFile;
use stillmade_source::{
    Files,
    preflight::{BuildLanguage, asks_for_qt5, matches_name},
};
use stillmade_store::Store;

use super::{
    pattern,
    systems::{About, BuildSystem, PlainCopy, SYSTEMS},
};
use crate::runtime;

const QT5_RUNTIME: &str = "qt5";
/// The build files of well-known systems. If the worker lacks the system, a refusal names its file.
const OTHER_BUILD_FILES: [&str; 5] =
    ["BUILD.bazel", "go.mod", "pom.xml", "build.xml", "build.gradle"];
/// Folders whose build files are for something other than the project itself on Linux.
const SIDE_FOLDERS: &str = r"(?ix) (^|/) (
    \..* | (unit_?)?test(s|ing|suite)? | examples? | samples? | demos? | bench(marks?)? | fuzz\w*
    | docs? | documentation | man(ual)? | po | debian | packaging
    | contrib | vendor(ed)? | deps | extern(al)?s? | (third|3rd)[-_]?party | subprojects | node_modules
    | win(32|64|dows)? | msvc\w* | mingw\w* | (ms)?dos | os2 | mac(os)?x? | osx | xcode | ios | android
    | amiga | vms | beos | haiku | solaris | \w*bsd
) (/|$)";
const COMPILED_FILE: &str = r"\.(c|cc|cpp|cxx|C|mm?|cu|[fF](77|9[05])?|rs|go|java|kt|scala|swift|vala|cs|hs|ml|d|zig|nim|pas|adb)\z";
const SCRIPT_FILE: &str = r"\.(pyw?|sh|bash|pl|rb|lua|tcl|[cm]?js|scm|awk|php|R)\z";
const MAX_SUGGESTIONS: usize = 5;

/// Describes each build system that this worker has.
pub fn build_systems() -> impl Iterator<Item = &'static About> {
    SYSTEMS.iter().map(|it| it.about())
}

/// Chooses the build system by the files in `subdir`. Without a `subdir`, the folder is the top of
/// the source, or else the only other folder that could hold the project's build. A project of scripts
/// with no build file is copied.
pub fn build_system(
    inventory: &Inventory,
    subdir: Option<&RelativePath>,
    wanted: Option<System>,
) -> Result<(&'static dyn BuildSystem, BuildFile), Error> {
    let is_wanted = |it: &&dyn BuildSystem| wanted.is_none_or(|id| id == it.about().id);
    let known = Vec::from_iter(SYSTEMS.iter().copied().filter(is_wanted));
    let first_in = |folder| ranked(inventory, folder, &known).into_iter().next();
    let top = subdir.map_or("", RelativePath::as_str);
    if let Some(found) = first_in(top) {
        return Ok(found);
    }
    let within = |name: &str| subdir.map_or(name.into(), |subdir| format!("{subdir}/{name}"));
    let other = OTHER_BUILD_FILES.into_iter().find(|name| inventory.find(&within(name)).is_some());
    let folders = folders_with_build_files(inventory, &known);
    let candidates = candidates(inventory, &folders);
    let has_no_build = wanted.is_none() && other.is_none() && candidates.is_empty();
    if wanted == Some(System::Copy) || has_no_build && has_only_scripts(inventory, top) {
        return Ok((&PlainCopy, first_script(inventory, top)?));
    }
    // Below the build file of a system that the worker lacks, a folder is only a part of the project.
    let only = match (subdir, other, &candidates[..]) {
        (None, None, [only]) => first_in(only),
        _ => None,
    };
    only.ok_or_else(|| {
        let usual_files = known.iter().filter_map(|it| it.about().language.build_files.first());
        let names = Vec::from_iter(usual_files.map(|name| format!("{:?}", within(name))));
        let mut reason = format!("the commit has no {}", names.join(" or "));
        if let Some(other) = other {
            let systems = Vec::from_iter(build_systems().map(|it| it.name)).join(", ");
            reason += &format!("; it has {other}, but this worker builds only with {systems}");
        }
        let suggested = if candidates.is_empty() { &folders } else { &candidates };
        match &suggested[..suggested.len().min(MAX_SUGGESTIONS)] {
            [] => {}
            ["", ..] => reason += "; there is one at the top, so give no subdir",
            folders => reason += &format!("; give one of {folders:?} as the subdir"),
        }
        Error::invalid(if subdir.is_some() { "build.subdir" } else { "build.source" }, reason)
    })
}

/// Whether the source can be copied, or has a folder that a request could name to be built.
pub fn is_buildable(inventory: &Inventory) -> bool {
    !folders_with_build_files(inventory, SYSTEMS).is_empty() || has_only_scripts(inventory, "")
}

/// Whether a folder has scripts, and no code that needs a compiler, apart from its side folders.
fn has_only_scripts(inventory: &Inventory, folder: &str) -> bool {
    let (script, compiled) = (pattern(SCRIPT_FILE), pattern(COMPILED_FILE));
    let own = own_files(inventory, folder);
    own.iter().any(|it| it.executable || script.is_match(it.path.as_str()))
        && !own.iter().any(|it| compiled.is_match(it.path.as_str()))
}

/// Lists the files in and below a folder, without those in its side folders.
fn own_files<'a>(inventory: &'a Inventory, folder: &str) -> Vec<&'a Entry> {
    let side = pattern(SIDE_FOLDERS);
    let is_own = |it: &&Entry| {
        let below = it.path.split().0.strip_prefix(folder);
        let below = below.filter(|it| folder.is_empty() || it.is_empty() || it.starts_with('/'));
        below.is_some_and(|it| !side.is_match(it))
    };
    inventory.entries().iter().filter(is_own).collect()
}

/// A copy has no build file, so a file of its folder stands for one, and a script if there is any.
fn first_script(inventory: &Inventory, folder: &str) -> Result<BuildFile, Error> {
    let script = pattern(SCRIPT_FILE);
    let files = inventory.entries().iter().filter(|it| it.path.split().0 == folder);
    let entry = files.min_by_key(|it| !(it.executable || script.is_match(it.path.as_str())));
    let reason = "the folder to copy has no file of its own; give one of its folders as the subdir";
    let entry = entry.ok_or_else(|| Error::invalid("build.subdir", reason))?;
    Ok(BuildFile { path: entry.path.clone(), sha256: entry.sha256 })
}

/// Returns the folder that a build file builds, or `None` for the top of the source.
pub fn folder_of(build_file: &BuildFile) -> Option<RelativePath> {
    build_file.path.split().0.parse().ok()
}

/// Lists every system that has a build file in `folder`, in the order in which they are preferred.
pub fn alternatives(inventory: &Inventory, folder: Option<&RelativePath>) -> Vec<System> {
    let folder = folder.map_or("", RelativePath::as_str);
    ranked(inventory, folder, SYSTEMS).iter().map(|(system, _)| system.about().id).collect()
}

/// In a project that is mostly C or C++, Python's build files are only for its bindings.
fn ranked(
    inventory: &Inventory,
    folder: &str,
    systems: &[&'static dyn BuildSystem],
) -> Vec<(&'static dyn BuildSystem, BuildFile)> {
    let bytes_with = |endings: &[&str]| -> u64 {
        let has_ending = |it: &&Entry| endings.iter().any(|end| it.path.as_str().ends_with(end));
        inventory.entries().iter().filter(has_ending).map(|it| it.length).sum()
    };
    let mut found = Vec::from_iter(
        systems.iter().filter_map(|it| Some((*it, build_file(inventory, folder, *it)?))),
    );
    found.sort_by_key(|(system, _)| {
        system.about().id == System::Python
            && bytes_with(&[".c", ".cc", ".cpp"]) > bytes_with(&[".py", ".pyx"])
    });
    found
}

/// If several files fit one pattern, the shortest name is taken, as `app.pro` before `app-tests.pro`.
fn build_file(inventory: &Inventory, folder: &str, system: &dyn BuildSystem) -> Option<BuildFile> {
    let files = Vec::from_iter(inventory.entries().iter().filter(|it| it.path.split().0 == folder));
    let entry = system.about().language.build_files.iter().find_map(|pattern| {
        let fitting = files.iter().filter(|it| matches_name(pattern, it.path.split().1));
        fitting.min_by_key(|it| it.path.as_str().len())
    })?;
    Some(BuildFile { path: entry.path.clone(), sha256: entry.sha256 })
}

/// The folders nearest to the top come first.
fn folders_with_build_files<'a>(
    inventory: &'a Inventory,
    systems: &[&dyn BuildSystem],
) -> Vec<&'a str> {
    let is_known = |name: &str| systems.iter().any(|it| it.about().language.is_build_file(name));
    let paths = inventory.entries().iter().map(|entry| entry.path.split());
    let mut folders = Vec::from_iter(paths.filter(|(_, name)| is_known(name)).map(|it| it.0));
    folders.sort_by_key(|folder| (folder.split_terminator('/').count(), *folder));
    folders.dedup();
    folders
}

/// Drops the side folders, and each folder that another one's build would enter. If those with code hold
/// all the code that needs a compiler, the others are taken to build only artwork or data.
fn candidates<'a>(inventory: &Inventory, folders: &[&'a str]) -> Vec<&'a str> {
    let side = pattern(SIDE_FOLDERS);
    let all = BTreeSet::from_iter(folders.iter().copied());
    let is_below_another = |folder: &str| {
        let mut parents = folder.match_indices('/').map(|(at, _)| &folder[..at]).chain([""]);
        !folder.is_empty() && parents.any(|it| all.contains(it))
    };
    let tops = folders.iter().copied().filter(|it| !side.is_match(it) && !is_below_another(it));
    let tops = BTreeSet::from_iter(tops);
    let (compiled, script) = (pattern(COMPILED_FILE), pattern(SCRIPT_FILE));
    let mut with_code = BTreeSet::new();
    for Entry { path, .. } in own_files(inventory, "") {
        let (top, is_compiled) =
            (path.folders().find_map(|it| tops.get(it)), compiled.is_match(path.as_str()));
        match top {
            Some(top) if is_compiled || script.is_match(path.as_str()) => {
                with_code.insert(*top);
            }
            None if is_compiled => with_code.extend(&tops),
            _ => {}
        }
    }
    let kept = if with_code.is_empty() { tops } else { with_code };
    folders.iter().copied().filter(|it| kept.contains(it)).collect()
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

    fn chosen(paths: &[&str]) -> Result<String, String> {
        let files = source(&Vec::from_iter(paths.iter().map(|it| (*it, ""))));
        let (system, file) =
            build_system(&files.inventory, None, None).map_err(|it| format!("{it:?}"))?;
        Ok(format!("{} {}", system.about().name, file.path))
    }

    #[test]
    fn a_generator_comes_before_the_makefile_that_it_wrote() {
        let paths = ["Makefile", "a-tests.pro", "a.pro", "configure", "configure.ac"];
        assert_eq!(chosen(&paths).unwrap(), "Autotools configure.ac");
        assert_eq!(chosen(&paths[..4]).unwrap(), "qmake a.pro");
        let all = alternatives(&source(&paths.map(|it| (it, ""))).inventory, None);
        assert_eq!(all, [System::Autotools, System::Qmake, System::Make]);
    }

    #[test]
    fn pythons_files_come_before_a_makefile_unless_they_are_for_bindings() {
        let first = |c_code| {
            let files = source(&[("Makefile", ""), ("a.c", c_code), ("setup.py", "setup()")]);
            alternatives(&files.inventory, None)[0]
        };
        assert_eq!([first(""), first("int main(void) {}")], [System::Python, System::Make]);
    }

    #[test]
    fn the_only_candidate_folder_is_taken() {
        let paths = ["doc/Makefile", "src/Makefile", "src/lib/CMakeLists.txt", "win32/Makefile"];
        assert_eq!(chosen(&paths).unwrap(), "Make src/Makefile");
        assert!(chosen(&["a/Makefile", "b/Makefile"]).unwrap_err().contains("give one of"));
        assert!(chosen(&["tests/Makefile"]).unwrap_err().contains("give one of"));
        assert!(chosen(&["go.mod", "shim/Makefile"]).unwrap_err().contains("it has go.mod"));
    }

    #[test]
    fn a_folder_with_code_comes_before_one_with_artwork() {
        let paths = ["artwork/Makefile", "artwork/a.svg", "src/Makefile", "src/lib/a.cpp"];
        assert_eq!(chosen(&paths).unwrap(), "Make src/Makefile");
        let with_python = ["app/setup.py", "helper/Makefile", "helper/a.c"];
        let with_code_elsewhere = ["src/a.c", "tools/Makefile", "tools/b.c", "unix/Makefile"];
        for paths in [&with_python[..], &with_code_elsewhere] {
            assert!(chosen(paths).unwrap_err().contains("give one of"), "{paths:?}");
        }
    }

    #[test]
    fn scripts_are_copied_only_if_nothing_needs_a_build() {
        let paths = ["README", "docs/Makefile", "tests/a.c", "tool.py"];
        assert_eq!(chosen(&paths).unwrap(), "a plain copy tool.py");
        assert_eq!(chosen(&["README", "bin/tool.sh"]).unwrap(), "a plain copy README");
        assert_eq!(chosen(&["release.sh", "src/Makefile"]).unwrap(), "Make src/Makefile");
        for paths in [&["README"][..], &["a.c", "build.sh"], &["a.py", "go.mod"]] {
            assert!(chosen(paths).unwrap_err().contains("the commit has no"), "{paths:?}");
        }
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
        assert_eq!(preflight(&files, &[]), [vec!["package.json"], vec![]]);
    }

    #[test]
    fn a_new_system_adds_its_files_and_its_words_to_preflight() {
        let new = BuildLanguage {
            build_files: &["*.new"],
            clues: &[("download", r"^fetch\b")],
            ..BuildLanguage::PLAIN
        };
        let files = source(&[("a.new", "# fetch\nfetch"), ("go.mod", "fetch")]);
        assert_eq!(preflight(&files, &[&new]), [vec!["a.new", "go.mod"], vec!["download 2"]]);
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
