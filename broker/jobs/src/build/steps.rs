//! Plans the commands of a build. Whatever a caller adds to a command stays one argument.

use std::collections::BTreeMap;

use stillmade_engine::Step;
use stillmade_package::ensure;
use stillmade_policy::{
    Profile,
    layout::{SOURCE_OVERLAY, TreeMount, WORK},
};
use stillmade_protocol::{
    RelativePath,
    tree::Inventory,
    worker::{Build, Error, INSTALL_FILE, Workaround},
};
use stillmade_receipt::BuildFile;

use super::{
    stand_ins,
    systems::{BuildOptions, BuildSystem, Folder, step},
};
use crate::tools;

pub const BUILD_FOLDER: &str = "build";
const MAX_DEFINITIONS: usize = 256;
const MAX_TARGETS: usize = 256;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 16 << 10;

/// `launcher` goes in front of each command that runs the project's code. `commit` is the source's.
pub fn plan(
    system: &dyn BuildSystem,
    request: &Build,
    profile: &Profile,
    launcher: &[String],
    build_file: &BuildFile,
    inventory: &Inventory,
    commit: &str,
) -> Result<Vec<Step>, Error> {
    let definitions = request.definitions.clone().unwrap_or_default();
    let targets = request.targets.clone().unwrap_or_default();
    check_arguments(&definitions, &targets)?;
    let subdir = request.subdir.as_ref();
    let top = subdir.map_or(SOURCE_OVERLAY.into(), |it| format!("{SOURCE_OVERLAY}/{it}"));
    let (folder, staged) = (format!("{WORK}/{BUILD_FOLDER}"), format!("{WORK}/install"));
    let install = request.install == Some(true);
    let parallel_jobs = if request.uses(Workaround::OneJob) { 1 } else { profile.parallelism() };
    let in_source = system.about().builds_in_source;
    let mut steps = system.steps(&BuildOptions {
        source_folder: &top,
        build_file: build_file.path.split().1,
        files: Folder { inventory, path: subdir },
        build_folder: &folder,
        prefix: TreeMount::App.path(),
        install_root: install.then_some(&staged),
        parallel_jobs: &parallel_jobs.to_string(),
        generator: request.generator,
        definitions: &definitions,
        targets: &targets,
        test: request.test == Some(true),
        workarounds: request.workarounds.as_deref().unwrap_or_default(),
    })?;
    for step in &mut steps {
        let stand_ins = stand_ins::launcher(system.about(), request, commit, step.stage, &staged);
        step.command = [launcher, &stand_ins, &step.command].concat();
    }
    if in_source {
        steps.push(step("capture", &["mkdir", "-p", &folder], &[]));
        steps.extend(copy_artifacts(&top, &folder, &request.artifacts));
    }
    steps.extend(copy_artifacts(SOURCE_OVERLAY, &folder, &request.source_artifacts));
    if install {
        let archive = format!("{folder}/{INSTALL_FILE}");
        let pack = ["pack-install", &staged, &archive, &folder, SOURCE_OVERLAY];
        steps.push(tools::driver_step("capture", &pack));
    }
    Ok(steps)
}

/// Artifacts are captured only from the build folder, so any that are elsewhere are copied there.
fn copy_artifacts(from: &str, to: &str, artifacts: &Option<Vec<RelativePath>>) -> Option<Step> {
    let names = Vec::from_iter(artifacts.iter().flatten().map(ToString::to_string));
    let copy = ["env", "-C", from, "cp", "--parents", "--no-dereference", "-t", to, "--"];
    (!names.is_empty()).then(|| step("capture", &copy, &names))
}

pub fn check_count(field: &str, count: usize, most: usize) -> Result<(), Error> {
    Ok(ensure(count <= most, field, format!("there are more than {most}"))?)
}

fn check_arguments(
    definitions: &BTreeMap<String, String>,
    targets: &[String],
) -> Result<(), Error> {
    check_names("build.definitions", definitions.keys(), MAX_DEFINITIONS)?;
    if let Some((name, _)) = definitions.iter().find(|(_, value)| value.len() > MAX_VALUE_BYTES) {
        let reason = format!("it has more than {MAX_VALUE_BYTES} bytes");
        return Err(Error::invalid(format!("build.definitions.{name}"), reason));
    }
    check_names("build.targets", targets.iter(), MAX_TARGETS)
}

pub fn check_names<'a>(
    field: &str,
    mut names: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Result<(), Error> {
    check_count(field, names.len(), most)?;
    names.try_for_each(|name| check_build_name(name).map_err(|it| Error::invalid(field, it)))
}

/// Refuses a name that a build tool could read as an option, or as a name with a value.
pub fn check_build_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.+-:/".contains(c);
    let fits = (1..=MAX_NAME_BYTES).contains(&name.len());
    if fits && !name.starts_with('-') && name.chars().all(is_allowed) {
        return Ok(());
    }
    let rule = format!("1 to {MAX_NAME_BYTES} ASCII letters, digits and _.+-:/, with no '-' first");
    Err(format!("{name:?} is not a name; use {rule}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_become_an_option() {
        let check = |name: &str| check_names("", [name.to_owned()].iter(), 1);
        for bad in ["", "--help", "A=B", "a b", "a\n"] {
            assert!(check(bad).is_err(), "{bad:?}");
        }
        for good in ["BUILD_SHARED_LIBS:BOOL", "gtest_main", "sub/all", "c++-lib"] {
            assert!(check(good).is_ok(), "{good:?}");
        }
    }
}
