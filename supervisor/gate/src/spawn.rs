//! Starts one command. This is the gate's only `unsafe`.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use nix::{libc, sys::signal::SigSet};
use stillmade_policy::layout;

use crate::{Result, channel, confine::Confinement};

/// Returns the command's PID, or the errno with which it could not be executed.
#[allow(unsafe_code)]
pub fn confined(
    arguments: &[String],
    environment: &[(String, String)],
    pipes: &channel::Pipes,
    confinement: Confinement,
) -> Result<std::result::Result<i32, i32>> {
    // No `execve` fails this way, so it tells our failure from the job's.
    const NOT_CONFINED: i32 = libc::ECANCELED;

    let (program, arguments) = arguments.split_first().ok_or("a command is empty")?;
    let stdin = pipes.stdin.as_ref().map(|pipe| pipe.try_clone()).transpose()?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(environment.iter().cloned())
        .current_dir(layout::WORK)
        .process_group(0)
        .stdin(stdin.map_or_else(Stdio::null, Stdio::from))
        .stdout(pipes.stdout.try_clone()?)
        .stderr(pipes.stderr.try_clone()?);
    let before_exec = move || {
        SigSet::empty().thread_set_mask()?;
        confinement.enter().map_err(|error| {
            eprintln!("stillmade: cannot confine the job: {error}");
            io::Error::from_raw_os_error(NOT_CONFINED)
        })
    };
    // SAFETY: the gate has one thread, so no lock is held across the fork, and the child may
    // allocate and use the standard library.
    unsafe { command.pre_exec(before_exec) };

    match command.spawn().map_err(|error| error.raw_os_error()) {
        Ok(child) => Ok(Ok(child.id().try_into()?)),
        Err(Some(NOT_CONFINED) | None) => Err("Landlock or seccomp could not be applied".into()),
        Err(Some(errno)) => Ok(Err(errno)),
    }
}
