//! Starts one command. The child is forked and filtered before the command is known, so that little
//! work is left when the job is released. This file holds the gate's only `unsafe` block.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::{net::UnixStream, process::CommandExt},
    process::{self, Command},
};

use nix::{
    errno::Errno,
    sched::{CpuSet, sched_setaffinity},
    sys::{prctl, signal::SigSet},
    unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setpgid},
};
use stillmade_gate::Report;
use stillmade_policy::layout;

use crate::{channel::Pipes, confine::Confinement, error::Result};

/// What each of a job's commands starts with.
pub struct CommandSetup {
    pub environment: Vec<(String, String)>,
    pub pipes: Pipes,
    pub confinement: Confinement,
}

pub struct Child {
    pub pid: Pid,
    /// The gate sends the arguments on this socket. A successful `execve` closes the child's end,
    /// and after a failure the child writes a [`Report`] to it.
    socket: UnixStream,
}

impl Child {
    #[allow(unsafe_code)]
    pub fn fork(setup: &CommandSetup) -> Result<Self> {
        let (socket, mut child_socket) = UnixStream::pair()?;
        // SAFETY: the gate has one thread, so no lock is held across the fork, and the child may
        // allocate and use the standard library.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, socket });
        }
        drop(socket);
        let report = match become_command(setup, &child_socket) {
            Ok(error) => Report::NotStarted { errno: error.raw_os_error().unwrap_or_default() },
            Err(error) => Report::Broken { reason: format!("cannot confine the job: {error}") },
        };
        // If the report is lost, the gate still sees a command that exited with a failure.
        let _ = child_socket.write_all(&serde_json::to_vec(&report).unwrap_or_default());
        process::exit(1)
    }

    /// Restricts the command and its descendants to `cores`.
    pub fn pin_to_cores(&self, cores: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        cores.iter().try_for_each(|core| set.set(*core))?;
        match sched_setaffinity(self.pid, &set) {
            // If the child has already exited, `start` will read the reason.
            Ok(()) | Err(Errno::ESRCH) => Ok(()),
            Err(error) => Err(format!("cannot keep the job to its cores: {error}").into()),
        }
    }

    /// Sends the child its arguments. Returns a report only if the command failed to start.
    pub fn start(mut self, arguments: &[String]) -> Result<Option<Report>> {
        let sent = self.socket.write_all(arguments.join("\0").as_bytes());
        let mut answer = Vec::new();
        let heard = self.socket.shutdown(Shutdown::Write).and(self.socket.read_to_end(&mut answer));
        // A child that exited early has written the reason, which is more useful than a socket
        // error.
        if !answer.is_empty() {
            return Ok(Some(serde_json::from_slice(&answer)?));
        }
        Ok(sent.and(heard).map(|_| None)?)
    }
}

/// Confines the calling process and executes the command. On failure, returns the error of `execve`
/// as `Ok`, or the error of an earlier step as `Err`.
fn become_command(setup: &CommandSetup, mut socket: &UnixStream) -> Result<io::Error> {
    let CommandSetup { environment, pipes, confinement } = setup;
    // Standard input is the socket to the supervisor, so replacing it also keeps the job away from
    // that socket.
    match &pipes.stdin {
        Some(pipe) => dup2_stdin(pipe)?,
        None => dup2_stdin(File::open("/dev/null")?)?,
    }
    dup2_stdout(&pipes.stdout)?;
    dup2_stderr(&pipes.stderr)?;
    std::env::set_current_dir(layout::WORK)?;
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    SigSet::empty().thread_set_mask()?;
    // The child writes to its own files in `/proc` below, and owns those files only while it is
    // dumpable.
    prctl::set_dumpable(true)?;
    let mut oom_score = File::create("/proc/self/oom_score_adj")?;
    keep_memory_out_of_core_dumps()?;
    confinement.filter_calls()?;

    let mut arguments = String::with_capacity(4096);
    socket.read_to_string(&mut arguments)?;
    // Under memory pressure the kernel should take the job, not its gate. Landlock then closes
    // `/proc` to writing, so the job cannot undo this.
    oom_score.write_all(b"1000")?;
    confinement.restrict_files()?;
    let mut arguments = arguments.split('\0');
    let mut command = Command::new(arguments.next().unwrap_or_default());
    Ok(command.args(arguments).env_clear().envs(environment.iter().cloned()).exec())
}

/// Linux 6.16 can send a core dump to a socket outside the sandbox, and then ignores the limit on
/// the dump's size. `coredump_filter` applies to every kind of dump, and Landlock keeps the job
/// from changing that file.
fn keep_memory_out_of_core_dumps() -> io::Result<()> {
    match fs::write("/proc/self/coredump_filter", "0") {
        // This kernel was built without core dumps.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written,
    }
}
