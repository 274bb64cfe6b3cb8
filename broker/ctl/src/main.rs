//! `stillmadectl`, an ordinary varlink client of the broker.

mod admin;
mod arguments;
mod build;
mod doctor;
mod exec;
mod input;
mod job;
mod media;
mod output;
mod project;
mod receipt;
mod run;
mod stop;
mod worker;

use std::{env, process::ExitCode};

use clap::Parser;

use crate::{
    arguments::{Arguments, Command, MediaCommand, ReceiptCommand},
    output::Output,
    stop::{Status, Stop},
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
            if !json || !error.use_stderr() {
                error.exit();
            }
            (Output { json }, Err(Stop::refused(error.to_string().trim_end())))
        }
    };
    let result = result.and_then(|status| output.finish().map(|()| status));
    ExitCode::from(result.unwrap_or_else(|stop| stop.report(output)) as u8)
}

async fn run(command: Command, output: Output) -> Result<Status, Stop> {
    match command {
        Command::Build(arguments) => build::build(arguments, output).await,
        Command::Exec(arguments) => exec::exec(arguments, output).await,
        Command::Run(arguments) => run::run(arguments, output).await,
        Command::Doctor => Ok(doctor::doctor(output).await),
        Command::Receipt(ReceiptCommand::Verify(arguments)) => {
            receipt::verify(arguments, output).await
        }
        Command::Receipt(ReceiptCommand::Key) => receipt::key(output).await,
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
