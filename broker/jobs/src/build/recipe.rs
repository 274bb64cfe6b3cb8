//! The fixed commands of each build system. What a caller adds stays one argument.

use std::collections::BTreeMap;

use stillmade_engine::Step;
use stillmade_policy::{
    Profile,
    layout::{SOURCE_OVERLAY, TreeMount, WORK},
};
use stillmade_protocol::worker::{Build, Error, Generator, INSTALL_FILE, System};

use super::prefix::Prefix;
use crate::tools;

pub const BUILD_FOLDER: &str = "build";
const MAX_DEFINITIONS: usize = 256;
const MAX_TARGETS: usize = 256;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 16 << 10;

pub fn steps(
    system: System,
    request: &Build,
    profile: &Profile,
    prefix: &Prefix,
) -> Result<Vec<Step>, Error> {
    let (definitions, targets) = (
        request.definitions.clone().unwrap_or_default(),
        request.targets.clone().unwrap_or_default(),
    );
    check_arguments(&definitions, &targets)?;
    let generator = match (system, request.generator) {
        (System::Meson, Some(Generator::Make)) => {
            return Err(Error::invalid("build.generator", "Meson cannot use Make"));
        }
        (_, Some(Generator::Make)) => "Unix Makefiles",
        _ => "Ninja",
    };
    let top = request
        .subdir
        .as_ref()
        .map_or(SOURCE_OVERLAY.into(), |it| format!("{SOURCE_OVERLAY}/{it}"));
    let (folder, staged) = (format!("{WORK}/{BUILD_FOLDER}"), format!("{WORK}/install"));
    let (jobs, destination) = (profile.parallelism().to_string(), format!("DESTDIR={staged}"));
    let (hooks, app) = (tools::CMAKE_HOOKS.in_inputs(), TreeMount::App.path());
    let (test, install) = (request.test == Some(true), request.install == Some(true));

    let (mut steps, launcher) = (Vec::new(), prefix.launcher());
    let mut add = |is_wanted: bool, stage, fixed: &[&str], chosen: Vec<String>| {
        let command =
            launcher.iter().cloned().chain(fixed.iter().map(|it| it.to_string())).chain(chosen);
        steps.extend(is_wanted.then(|| Step { stage, command: command.collect() }));
    };
    // Both systems take the last of two definitions, so a caller's own holds.
    let define = |defaults: &[(&str, &str)]| {
        let own = definitions.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        defaults
            .iter()
            .copied()
            .chain(own)
            .map(|(name, value)| format!("-D{name}={value}"))
            .collect()
    };
    // Tests run one at a time, since many suites share files between them.
    match system {
        System::Cmake => {
            let defaults = [
                ("CMAKE_BUILD_TYPE", "Release"),
                ("CMAKE_INSTALL_PREFIX", app),
                ("CMAKE_PROJECT_TOP_LEVEL_INCLUDES", &hooks),
            ];
            let targets =
                targets.into_iter().flat_map(|target| ["--target".into(), target]).collect();
            add(
                true,
                "configure",
                &["cmake", "-S", &top, "-B", &folder, "-G", generator],
                define(&defaults),
            );
            add(true, "compile", &["cmake", "--build", &folder, "--parallel", &jobs], targets);
            add(
                test,
                "test",
                &["ctest", "--test-dir", &folder, "--output-on-failure", "--no-tests=error"],
                Vec::new(),
            );
            add(
                install,
                "capture",
                &["env", &destination, "cmake", "--install", &folder],
                Vec::new(),
            );
        }
        System::Meson => {
            let defaults = [
                ("buildtype", "release"),
                ("prefix", app),
                ("libdir", "lib"),
                ("wrap_mode", "nodownload"),
            ];
            add(true, "configure", &["meson", "setup", &folder, &top], define(&defaults));
            add(true, "compile", &["meson", "compile", "-C", &folder, "-j", &jobs], targets);
            add(
                test,
                "compile",
                &["ninja", "-C", &folder, "-j", &jobs, "meson-test-prereq"],
                Vec::new(),
            );
            add(
                test,
                "test",
                &["meson", "test", "-C", &folder, "--no-rebuild", "--print-errorlogs", "-j", "1"],
                Vec::new(),
            );
            add(
                install,
                "capture",
                &["env", &destination, "meson", "install", "-C", &folder, "--no-rebuild"],
                Vec::new(),
            );
        }
    }
    let in_source: Vec<_> =
        request.source_artifacts.iter().flatten().map(ToString::to_string).collect();
    let copy =
        ["env", "-C", SOURCE_OVERLAY, "cp", "--parents", "--no-dereference", "-t", &folder, "--"];
    add(!in_source.is_empty(), "capture", &copy, in_source);
    steps.extend(install.then(|| {
        tools::driver_step(
            "capture",
            &["pack-install", &staged, &format!("{folder}/{INSTALL_FILE}")],
        )
    }));
    Ok(steps)
}

fn check_arguments(
    definitions: &BTreeMap<String, String>,
    targets: &[String],
) -> Result<(), Error> {
    check_names("build.definitions", definitions.keys(), MAX_DEFINITIONS)?;
    if let Some((name, _)) = definitions.iter().find(|(_, value)| value.len() > MAX_VALUE_BYTES) {
        return Err(Error::invalid(
            format!("build.definitions.{name}"),
            format!("it has more than {MAX_VALUE_BYTES} bytes"),
        ));
    }
    check_names("build.targets", targets.iter(), MAX_TARGETS)
}

pub fn check_names<'a>(
    field: &str,
    mut names: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Result<(), Error> {
    if names.len() > most {
        return Err(Error::invalid(field, format!("there are more than {most}")));
    }
    names
        .try_for_each(|name| check_build_name(name))
        .map_err(|reason| Error::invalid(field, reason))
}

/// A name must not turn into an option, or into another name and a value.
pub fn check_build_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.+-:/".contains(c);
    if (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && name.chars().all(is_allowed)
    {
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
