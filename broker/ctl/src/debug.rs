//! `stillmadectl debug`. The sandbox is connected through pipes, so that untrusted code never holds
//! root's terminal.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Read, Write},
    thread,
};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use serde_json::json;
use stillmade_protocol::{
    ExecutionId,
    admin::{AwaitDebug, Debug, Debugged},
    varlink::Mode,
};

use crate::{
    error::{CommandError, ExitStatus, Result, broker_lost},
    output::{self, escape_controls, note},
    worker,
};

/// This script gives the shell a pseudo-terminal inside the sandbox. The terminal's type and size
/// are passed as arguments, so the shell never parses them as code.
const TERMINAL: &str = r#"export TERM="$1" LINES="$2" COLUMNS="$3"
exec script --quiet --return --command 'stty rows $LINES cols $COLUMNS; exec bash' /dev/null"#;

pub async fn debug(execution: ExecutionId, mut command: Vec<String>) -> Result<ExitStatus> {
    let is_shell = command.is_empty();
    let is_interactive =
        is_shell && !output::is_json() && io::stdin().is_terminal() && io::stdout().is_terminal();
    if is_shell {
        command = if is_interactive { shell_on_terminal() } else { vec!["bash".into()] };
    }
    let mut admin = worker::connect_as_admin().await?;
    admin.send(&Debug { execution, command }, Mode::Reply, &[]).await.map_err(broker_lost)?;
    let (opened, pipes) = admin.receive::<Debug>().await?;
    let pipes: [_; 3] = pipes.try_into().map_err(|_| broker_lost("it sent no pipes"))?;
    let [stdout, stderr, mut stdin] = pipes.map(File::from);
    if is_shell {
        note!("==> nothing here is kept. The job ran:");
        opened.commands.iter().for_each(|line| note!("    {line}"));
    }

    let raw = is_interactive.then(RawTerminal::enter).transpose().map_err(CommandError::fault)?;
    thread::spawn(move || io::copy(&mut io::stdin(), &mut stdin));
    let relays = [
        thread::spawn(move || match output::is_json() {
            true => relay(stdout, io::stderr(), is_interactive),
            false => relay(stdout, io::stdout(), is_interactive),
        }),
        thread::spawn(move || relay(stderr, io::stderr(), is_interactive)),
    ];
    let Debugged { status, reason } = admin.call(&AwaitDebug {}).await?;
    // The sandbox has ended and closed its pipes, so these threads are about to finish.
    relays.into_iter().for_each(|relay| drop(relay.join()));
    drop(raw);

    output::document(&json!({"status": status, "reason": reason, "commands": opened.commands}));
    if status != 0 {
        note!("stillmadectl: {}", reason.unwrap_or(format!("it exited with status {status}")));
    }
    Ok(ExitStatus::success_if(status == 0))
}

fn shell_on_terminal() -> Vec<String> {
    let size = tcgetwinsize(io::stdout()).map_or([0, 0], |it| [it.ws_row, it.ws_col]);
    let mut command = ["sh", "-c", TERMINAL, "sh"].map(String::from).to_vec();
    command.push(env::var("TERM").unwrap_or("dumb".into()));
    command.extend(size.map(|it| it.to_string()));
    command
}

/// Copies the sandbox's output to `stream`. Control characters are escaped on a terminal, unless
/// the shell is interactive and needs them.
fn relay(
    mut pipe: File,
    mut stream: impl Write + IsTerminal,
    is_interactive: bool,
) -> io::Result<()> {
    let (mut chunk, is_escaped) = (vec![0; 1 << 16], stream.is_terminal() && !is_interactive);
    loop {
        match pipe.read(&mut chunk)? {
            0 => return Ok(()),
            length if is_escaped => {
                write!(stream, "{}", escape_controls(&String::from_utf8_lossy(&chunk[..length])))?
            }
            length => stream.write_all(&chunk[..length])?,
        }
        stream.flush()?;
    }
}

/// Keeps the terminal in raw mode until dropped, so that every key reaches the sandbox.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawTerminal {
    /// Restores the terminal and discards its pending input. The sandbox could have made the
    /// terminal send a reply, which root's shell would read as typed text.
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
    }
}
