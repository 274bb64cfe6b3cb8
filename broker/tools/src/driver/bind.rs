//! Starts a command with the arguments, files and streams that its manifest binds to ports.

use std::{
    fs::{self, File},
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use stillmade_formats::binding::{BINDING_FILE, Binding};

/// Shells and `env` end with this status too when they cannot start a program.
const NOT_STARTED: u8 = 127;
/// As in a shell, a signal's number is added to this.
const SIGNALED: i32 = 128;

/// The command takes the driver's place, unless its exit status has to be translated.
pub fn run(program: &str, fixed: &[&str]) -> Result<ExitCode> {
    let Binding { arguments, folders, copies, stdin, stdout, success_statuses } =
        serde_json::from_slice(&fs::read(Path::new("/inputs").join(BINDING_FILE))?)?;
    folders.iter().try_for_each(fs::create_dir_all)?;
    for (from, to) in &copies {
        copy(from.as_ref(), to.as_ref())
            .with_context(|| format!("cannot copy an input to {to:?}"))?;
    }
    let mut command = Command::new(program);
    command.args(fixed).args(arguments);
    if let Some(path) = stdin {
        command.stdin(File::open(path)?);
    }
    if let Some(path) = stdout {
        command.stdout(File::create(path)?);
    }
    let ended = if success_statuses.is_empty() { Err(command.exec()) } else { command.status() };
    let status = match ended {
        Ok(ended) => {
            ended.code().or(ended.signal().map(|it| SIGNALED + it)).unwrap_or_default() as u8
        }
        Err(error) => {
            eprintln!("stillmade: cannot start {program:?}: {error}");
            return Ok(NOT_STARTED.into());
        }
    };
    Ok(if success_statuses.contains(&status) { ExitCode::SUCCESS } else { status.into() })
}

/// The copy is a new file, so that it is writable although the input is not.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        let copy_entry = |it: fs::DirEntry| copy(&it.path(), &to.join(it.file_name()));
        return fs::read_dir(from)?.try_for_each(|entry| copy_entry(entry?));
    }
    to.parent().into_iter().try_for_each(fs::create_dir_all)?;
    io::copy(&mut File::open(from)?, &mut File::create(to)?).map(drop)
}
