//! Runs one of the runtime's programs, and reads what it prints.

use std::{
    io::{self, Read},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};

const MAX_LOG_BYTES: u64 = 4096;
/// With these options, FFmpeg writes no date, version or random ID.
pub const REPEATABLE_OUTPUT: &str = "-threads 1 -fflags +bitexact -flags +bitexact";

/// A running program, which is killed when the value is dropped.
pub struct Program<Log> {
    name: String,
    child: Child,
    log: Option<JoinHandle<Log>>,
}

impl<Log: Default + Send + 'static> Program<Log> {
    /// Starts the program, and returns its standard output too. Another thread calls `read_log`.
    pub fn start(
        command: &mut Command,
        read_log: fn(ChildStderr) -> Log,
    ) -> Result<(Self, ChildStdout)> {
        let name = command.get_program().to_string_lossy().into_owned();
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("cannot start {name}"))?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).expect("both are pipes");
        let log = Some(thread::spawn(move || read_log(stderr)));
        Ok((Self { name, child, log }, stdout))
    }

    pub fn wait(&mut self) -> io::Result<(ExitStatus, Log)> {
        let status = self.child.wait()?;
        let log = self.log.take().map(|it| it.join().expect("reading a log does not panic"));
        Ok((status, log.unwrap_or_default()))
    }
}

impl<Log> Drop for Program<Log> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The standard output of a running program. If the program fails, reading ends in an error that
/// quotes the program's log.
pub struct Output {
    program: Program<Vec<u8>>,
    stdout: ChildStdout,
}

impl Output {
    pub fn of(command: &mut Command) -> Result<Self> {
        let (program, stdout) = Program::start(command, |mut stderr| {
            let mut log = Vec::new();
            stderr.by_ref().take(MAX_LOG_BYTES).read_to_end(&mut log).ok();
            // The rest is read too, so that the program never waits for room in the pipe.
            io::copy(&mut stderr, &mut io::sink()).ok();
            log
        })?;
        Ok(Self { program, stdout })
    }

    pub fn take_input(&mut self) -> Option<ChildStdin> {
        self.program.child.stdin.take()
    }

    /// Waits for the program to succeed, and returns the start of its log.
    pub fn finish(&mut self) -> io::Result<String> {
        io::copy(&mut self.stdout, &mut io::sink())?;
        let (status, log) = self.program.wait()?;
        let log = String::from_utf8_lossy(&log).trim().to_owned();
        match status.success() {
            true => Ok(log),
            false => {
                Err(io::Error::other(format!("{} ended with {status}: {log}", self.program.name)))
            }
        }
    }
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.stdout.read(buffer)? {
            0 if !buffer.is_empty() => self.finish().map(|_| 0),
            length => Ok(length),
        }
    }
}

/// Starts an FFmpeg command. One thread keeps FFmpeg within the sandbox's limit on tasks, and makes
/// its output the same on every host.
pub fn ffmpeg() -> Command {
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-y", "-loglevel", "error"]);
    command.args(["-filter_threads", "1", "-filter_complex_threads", "1"]);
    command
}

pub trait FfmpegCommand {
    /// Adds an input file. Left to guess the format, FFmpeg could take the file for a playlist and
    /// open the files that the playlist names. Naming the demuxer prevents that.
    fn input(&mut self, demuxer: &str, path: &str) -> &mut Self;
    /// Adds options that are separated by spaces.
    fn options(&mut self, options: &str) -> &mut Self;
    /// Runs FFmpeg to its end, with `path` as its output file.
    fn write(&mut self, muxer: &str, path: &str) -> Result<()>;
    /// Starts FFmpeg, with a pipe as its output file.
    fn pipe(&mut self, muxer: &str) -> Result<Output>;
}

impl FfmpegCommand for Command {
    fn input(&mut self, demuxer: &str, path: &str) -> &mut Self {
        self.options("-threads 1 -protocol_whitelist file").args(["-f", demuxer, "-i", path])
    }

    fn options(&mut self, options: &str) -> &mut Self {
        self.args(options.split_whitespace())
    }

    fn write(&mut self, muxer: &str, path: &str) -> Result<()> {
        self.options(REPEATABLE_OUTPUT).args(["-f", muxer, path]);
        Output::of(self)?.finish()?;
        Ok(())
    }

    fn pipe(&mut self, muxer: &str) -> Result<Output> {
        Output::of(self.args(["-threads", "1", "-f", muxer, "pipe:1"]))
    }
}
