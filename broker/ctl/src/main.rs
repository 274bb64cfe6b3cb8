//! `stillmadectl`, an ordinary varlink client of the broker.
//!
//! `docs/glossary.md` defines the project's terms.

mod admin;
mod admission;
mod arguments;
mod audit;
mod author;
mod baseline;
mod build;
mod control;
mod debug;
mod desktop;
mod destination;
mod doctor;
mod error;
mod exec;
mod folder;
mod input;
mod job;
mod key;
mod media;
mod metrics;
mod output;
mod package;
mod package_ref;
mod ports;
mod program;
mod project;
mod receipt;
mod run;
mod runtime;
mod session;
mod setup;
mod signal;
mod slots;
mod source;
mod status;
mod worker;

use std::{env, process::ExitCode};

use clap::{Parser, error::ErrorKind};

use crate::{
    arguments::{Arguments, Command, MediaCommand, ReceiptCommand},
    error::{CommandError, ExitStatus, Result},
    output::Output,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (output, result) = match Arguments::try_parse() {
        Ok(Arguments { json, command }) => {
            let output = Output { json };
            (output, run(command, output).await)
        }
        Err(error) => {
            let json = env::args_os().take_while(|it| it != "--").any(|it| it == "--json");
            let is_help = error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
            if !error.use_stderr() || (is_help && !json) {
                error.exit();
            }
            let fault =
                CommandError::refused(error.to_string().trim_start_matches("error: ").trim_end());
            (Output { json }, Err(fault))
        }
    };
    let result = result.and_then(|status| match output::write_error() {
        Some(error) => Err(CommandError::fault(format!("cannot write the result: {error}"))),
        None => Ok(status),
    });
    ExitCode::from(result.unwrap_or_else(|error| error.report(output)) as u8)
}

async fn run(command: Command, output: Output) -> Result<ExitStatus> {
    match command {
        Command::Build(arguments) => build::build(*arguments, output).await,
        Command::Author(arguments) => author::run(*arguments, output).await,
        Command::Source(command) => source::run(command, output).await,
        Command::Package(command) => package::run(command, output).await,
        Command::Desktop(command) => desktop::run(command, output).await,
        Command::Exec(arguments) => exec::exec(arguments, output).await,
        Command::Run(arguments) => run::run(arguments, output).await,
        Command::Session(command) => session::run(command, output).await,
        Command::Setup => setup::setup(output).await,
        Command::Doctor => Ok(doctor::doctor(output).await),
        Command::Status => status::status(output).await,
        Command::Metrics => metrics::metrics(output).await,
        Command::Jobs(arguments) => status::jobs(arguments, output).await,
        Command::Logs { execution, follow } => control::logs(execution, follow, output).await,
        Command::Cancel { execution } => control::cancel(execution, output).await,
        Command::Drain { resume: true, .. } => control::resume(output).await,
        Command::Drain { timeout, .. } => control::drain(timeout, output).await,
        Command::Debug { execution, command } => debug::debug(execution, command, output).await,
        Command::Runtime(command) => runtime::run(command, output).await,
        Command::Key(command) => key::run(command, output).await,
        Command::Receipt(ReceiptCommand::Export { file }) => audit::export(&file, output).await,
        Command::Receipt(ReceiptCommand::Audit(arguments)) => audit::audit(arguments, output).await,
        Command::Receipt(ReceiptCommand::Verify(arguments)) => {
            receipt::verify(arguments, output).await
        }
        Command::Receipt(ReceiptCommand::Key) => key::print(output).await,
        Command::Media(MediaCommand::Check { file, media_type }) => {
            media::check(&file, media_type, output).await
        }
        Command::Gc(arguments) => admin::gc(arguments, output).await,
        Command::Fsck => admin::fsck(output).await,
        Command::Backup { file } => admin::backup(&file, output).await,
        Command::Restore { file, keep_newer } => admin::restore(&file, keep_newer, output).await,
        Command::Resolve { execution: None, .. } => admin::list_unknown(output).await,
        Command::Resolve { execution: Some(execution), force } => {
            admin::resolve(execution, force, output).await
        }
    }
}
