//! Starts one command, from a child that was forked and filtered before the command was known.
//! This is the gate's only `unsafe`.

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

use crate::{Result, channel::Pipes, confine::Confinement};

/// What each of a job's commands starts with.
pub struct Setting {
    pub environment: Vec<(String, String)>,
    pub pipes: Pipes,
    pub confinement: Confinement,
}

pub struct Child {
    pub pid: Pid,
    /// The arguments go out on it. It closes at a successful `execve`, or else brings a report.
    line: UnixStream,
}

impl Child {
    #[allow(unsafe_code)]
    pub fn fork(setting: &Setting) -> Result<Self> {
        let (line, mut far) = UnixStream::pair()?;
        // SAFETY: the gate has one thread, so no lock is held across the fork, and the child may
        // allocate and use the standard library.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, line });
        }
        drop(line);
        let report = match become_command(setting, &far) {
            Ok(error) => Report::NotStarted { errno: error.raw_os_error().unwrap_or_default() },
            Err(error) => Report::Broken { reason: format!("cannot confine the job: {error}") },
        };
        // If this is lost, the gate sees a command that failed.
        let _ = far.write_all(&serde_json::to_vec(&report).unwrap_or_default());
        process::exit(1)
    }

    /// Sets the cores that the command, and all that it starts, runs on.
    pub fn keep_to(&self, cores: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        cores.iter().try_for_each(|core| set.set(*core))?;
        match sched_setaffinity(self.pid, &set) {
            // A child that gave up early says why when it is started.
            Ok(()) | Err(Errno::ESRCH) => Ok(()),
            Err(error) => Err(format!("cannot keep the job to its cores: {error}").into()),
        }
    }

    /// Returns why the command did not start, if it did not.
    pub fn start(mut self, arguments: &[String]) -> Result<Option<Report>> {
        let sent = self.line.write_all(arguments.join("\0").as_bytes());
        let mut answer = Vec::new();
        let heard = self.line.shutdown(Shutdown::Write).and(self.line.read_to_end(&mut answer));
        // A child that gave up early has left its reason, which says more than the broken line.
        if !answer.is_empty() {
            return Ok(Some(serde_json::from_slice(&answer)?));
        }
        Ok(sent.and(heard).map(|_| None)?)
    }
}

/// Returns only if `execve` fails, or a step before it.
fn become_command(setting: &Setting, mut line: &UnixStream) -> Result<io::Error> {
    let Setting { environment, pipes, confinement } = setting;
    // The first also takes the supervisor's channel away.
    match &pipes.stdin {
        Some(pipe) => dup2_stdin(pipe)?,
        None => dup2_stdin(File::open("/dev/null")?)?,
    }
    dup2_stdout(&pipes.stdout)?;
    dup2_stderr(&pipes.stderr)?;
    std::env::set_current_dir(layout::WORK)?;
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    SigSet::empty().thread_set_mask()?;
    // A process that is not dumpable does not own its files in `/proc`.
    prctl::set_dumpable(true)?;
    let mut oom_score = File::create("/proc/self/oom_score_adj")?;
    keep_memory_out_of_core_dumps()?;
    confinement.filter_calls()?;

    let mut arguments = String::with_capacity(4096);
    line.read_to_string(&mut arguments)?;
    // Under memory pressure the kernel should take the job, not its gate. Landlock then closes
    // `/proc` to writing, so the job cannot undo this.
    oom_score.write_all(b"1000")?;
    confinement.restrict_files()?;
    let mut arguments = arguments.split('\0');
    let mut command = Command::new(arguments.next().unwrap_or_default());
    Ok(command.args(arguments).env_clear().envs(environment.iter().cloned()).exec())
}

/// Linux 6.16 can send a core dump to a socket outside the sandbox, and then ignores the limit on
/// its size. The filter holds for every kind of dump, and Landlock keeps the job from changing it.
fn keep_memory_out_of_core_dumps() -> io::Result<()> {
    match fs::write("/proc/self/coredump_filter", "0") {
        // This kernel was built without core dumps.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written,
    }
}
