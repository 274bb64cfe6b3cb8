//! Answers in place of a script such as `freetype-config`, which its library has given up for pkg-config.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use stillmade_formats::build::stand_in::packages_of_config_script;

use super::real_program;
use crate::pack::triplet;

/// Lists each script that an installed library may once have had, and that is absent.
pub fn names() -> Vec<String> {
    let scripts = installed_packages().into_iter().flat_map(|it| {
        let bare = it.strip_prefix("lib").unwrap_or(&it);
        [&it, it.trim_end_matches('2'), bare, &format!("lib{bare}")]
            .map(|it| format!("{it}-config"))
    });
    BTreeSet::from_iter(scripts).into_iter().filter(|it| real_program(it).is_err()).collect()
}

pub fn run(name: &str, arguments: Vec<OsString>) -> Result<ExitCode> {
    let installed = installed_packages();
    let package = packages_of_config_script(name).find(|it| installed.contains(it));
    let package = package.with_context(|| format!("sh: {name}: command not found"))?;
    let mut answers = Vec::new();
    for question in arguments.iter().filter_map(|it| question(it.to_str()?)) {
        let output =
            Command::new(real_program("pkg-config")?).args([&question, &package]).output()?;
        let answer = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        // A build probes for an option by its exit status, and then does without.
        if !output.status.success() || answer.is_empty() && question.starts_with("--variable") {
            return Ok(ExitCode::FAILURE);
        }
        answers.push(answer);
    }
    println!("{}", answers.join(" "));
    Ok(ExitCode::SUCCESS)
}

/// Translates a script's option. Returns `None` for one that sets something, and asks nothing.
fn question(option: &str) -> Option<String> {
    Some(match option.strip_prefix("--").filter(|it| !it.contains('='))? {
        "version" | "ftversion" => "--modversion".into(),
        "cflags" | "cppflags" | "cxxflags" | "includes" => "--cflags".into(),
        "libs" | "ldflags" => "--libs".into(),
        variable => format!("--variable={}", variable.replace('-', "_")),
    })
}

fn installed_packages() -> BTreeSet<String> {
    let files = fs::read_dir(format!("/usr/lib/{}/pkgconfig", triplet())).into_iter().flatten();
    files
        .filter_map(|it| Some(it.ok()?.file_name().to_str()?.strip_suffix(".pc")?.into()))
        .collect()
}
