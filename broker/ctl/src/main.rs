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
mod package_init;
mod package_ref;
mod ports;
mod program;
mod progress;
mod project;
mod receipt;
mod rounds;
mod run;
mod runtime;
mod session;
mod setup;
mod shell;
mod signal;
mod slots;
mod source;
mod status;
mod transfer;
mod worker;

use std::{env, process::ExitCode};

use clap::{Parser, error::ErrorKind};

use crate::{
    arguments::{Arguments, Command, MediaCommand, ReceiptCommand},
    error::{CommandError, ExitStatus, Result},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(Arguments { json, command }) => {
            output::set_json(json);
            run(command).await
        }
        Err(error) => {
            let json = env::args_os().take_while(|it| it != "--").any(|it| it == "--json");
            let is_help = error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
            if !error.use_stderr() || (is_help && !json) {
                error.exit();
            }
            output::set_json(json);
            Err(CommandError::refused(error.to_string().trim_start_matches("error: ").trim_end()))
        }
    };
    let result = result.and_then(|status| match output::write_error() {
        Some(error) => Err(CommandError::fault(format!("cannot write the result: {error}"))),
        None => Ok(status),
    });
    ExitCode::from(result.unwrap_or_else(CommandError::report) as u8)
}

async fn run(command: Command) -> Result<ExitStatus> {
    match command {
        Command::Build(arguments) => build::build(*arguments).await,
        Command::Author(arguments) => author::run(*arguments).await,
        Command::Source(command) => source::run(command).await,
        Command::Package(command) => package::run(command).await,
        Command::Desktop(command) => desktop::run(command).await,
        Command::Exec(arguments) => exec::exec(arguments).await,
        Command::Run(arguments) => run::run(arguments).await,
        Command::Session(command) => session::run(command).await,
        Command::Setup => setup::setup().await,
        Command::Doctor => Ok(doctor::doctor().await),
        Command::Status => status::status().await,
        Command::Metrics => metrics::metrics().await,
        Command::Jobs(arguments) => status::jobs(arguments).await,
        Command::Logs { execution, follow } => control::logs(execution, follow).await,
        Command::Cancel { execution } => control::cancel(execution).await,
        Command::Drain { resume: true, .. } => control::resume().await,
        Command::Drain { timeout, .. } => control::drain(timeout).await,
        Command::Debug { execution, command } => debug::debug(execution, command).await,
        Command::Runtime(command) => runtime::run(command).await,
        Command::Key(command) => key::run(command).await,
        Command::Receipt(ReceiptCommand::Export { file }) => audit::export(&file).await,
        Command::Receipt(ReceiptCommand::Audit(arguments)) => audit::audit(arguments).await,
        Command::Receipt(ReceiptCommand::Verify(arguments)) => receipt::verify(arguments).await,
        Command::Receipt(ReceiptCommand::Key) => key::print().await,
        Command::Media(MediaCommand::Check { file, media_type }) => {
            media::check(&file, media_type).await
        }
        Command::Gc(arguments) => admin::gc(arguments).await,
        Command::Fsck => admin::fsck().await,
        Command::Backup { file } => admin::backup(&file).await,
        Command::Restore { file, keep_newer } => admin::restore(&file, keep_newer).await,
        Command::Resolve { execution: None, .. } => admin::list_unknown().await,
        Command::Resolve { execution: Some(execution), force } => {
            admin::resolve(execution, force).await
        }
    }
}
