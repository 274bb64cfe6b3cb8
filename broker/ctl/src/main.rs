//! `stillmadectl`, an ordinary varlink client of the broker.

mod arguments;
mod build;
mod doctor;
mod exec;
mod input;
mod job;
mod output;
mod receipt;
mod run;
mod stop;
mod worker;

use std::{env, process::ExitCode};

use clap::Parser;

use crate::{
    arguments::{Arguments, Command, ReceiptCommand},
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
    }
}
