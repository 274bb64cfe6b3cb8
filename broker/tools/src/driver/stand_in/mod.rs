//! Stands in for some of the programs that a build calls. Each stand-in is a link to the driver, in a
//! folder that comes first on the build's `PATH`, and most end by running the real program.

mod compiler;
mod config_script;
mod git;
mod installer;
mod moved_headers;
mod pkg_config;

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Command, ExitCode, ExitStatus},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getpid, kill_process};
use stillmade_formats::build::stand_in::{COMMIT, INSTALL_ROOT, LENIENT};

/// The folder of the links. It is the same in every step, because build systems remember the paths
/// of the programs that they found.
const FOLDER: &str = "/work/stand-ins";

/// Runs one command of a build, with the stand-ins that the environment asks for.
pub fn launch(flags: &[&str], program: &str, arguments: &[&str]) -> Result<ExitCode> {
    let path = env::var_os("PATH").context("PATH is not set")?;
    let mut names = Vec::from(pkg_config::names());
    if compiler::is_wanted() {
        names.extend(compiler::names());
    }
    names.retain(|name| real_program(name).is_ok());
    if env::var_os(LENIENT).is_some() {
        names.extend(config_script::names());
    }
    if let Ok(commit) = env::var(COMMIT) {
        git::mark_source(&commit)?;
        names.push("git".into());
    }
    if let Some(root) = env::var_os(INSTALL_ROOT) {
        installer::make_usual_folders(root.as_ref())?;
        names.extend(installer::names());
    }
    fs::create_dir_all(FOLDER)?;
    for link in names.iter().map(|name| Path::new(FOLDER).join(name)).filter(|it| !it.exists()) {
        symlink(env::current_exe()?, link)?;
    }
    let path = env::join_paths([FOLDER.into()].into_iter().chain(env::split_paths(&path)))?;
    let status = Command::new(program).args(arguments).env("PATH", path).status();
    let status = status.with_context(|| format!("cannot start {program:?}"))?;
    pkg_config::end_step(flags.contains(&"--report-misses") || !status.success());
    if status.code().is_some_and(|it| it != 0) && flags.contains(&"--pass-over-failure") {
        println!("-- stillmade: the install step failed, so the install tree may be partial");
        return Ok(ExitCode::SUCCESS);
    }
    Ok(end_like(status))
}

/// Acts as the program `name`. Returns `None` if the driver stands in for no such program.
pub fn act_as(name: &str, arguments: Vec<OsString>) -> Option<Result<ExitCode>> {
    let is_among = |names: &[String]| names.iter().any(|it| it == name);
    Some(match name {
        "git" => git::run(arguments),
        _ if is_among(&compiler::names()) => compiler::run(name, arguments),
        _ if is_among(&pkg_config::names()) => pkg_config::run(name, arguments),
        _ if is_among(&installer::names()) => installer::run(name, arguments),
        _ if name.ends_with("-config") => config_script::run(name, arguments),
        _ => return None,
    })
}

/// Debian also installs compilers and pkg-config under the name of the machine that they build for.
fn with_triplet(name: &str) -> String {
    format!("{}-{name}", crate::pack::triplet())
}

fn real_program(name: &str) -> Result<PathBuf> {
    let driver = env::current_exe()?;
    let is_real = |path: &PathBuf| {
        let is_program = |it: fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
        path.metadata().is_ok_and(is_program) && path.canonicalize().is_ok_and(|it| it != driver)
    };
    // A build may call a stand-in by its full path, from an environment without PATH.
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/bin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(is_real);
    found.with_context(|| format!("sh: {name}: command not found"))
}

/// Returns only if the real program could not be started.
fn become_real(name: &str, arguments: &[OsString]) -> Result<ExitCode> {
    let program = real_program(name)?;
    bail!("cannot start {program:?}: {}", Command::new(&program).args(arguments).exec())
}

/// A failure's report names the signal that ended the command, so the driver ends by the same one.
fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal().and_then(Signal::from_named_raw) {
        // If the signal does not end the driver, the exit status below still tells of it.
        let _ = kill_process(getpid(), signal);
    }
    ExitCode::from(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8)
}
