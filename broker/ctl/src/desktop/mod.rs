//! `stillmadectl desktop`, and the `package` commands for desktop packages.

pub mod checks;
pub mod definition;
mod import;
pub mod render;

use stillmade_protocol::{admin::AcceptTool, worker::ListDesktopTools};

use crate::{
    arguments::DesktopCommand,
    error::{ExitStatus, Result},
    job::{self, LogStyle},
    output::{self, Table, say, yes_or_no},
    worker,
};

pub async fn run(command: DesktopCommand) -> Result<ExitStatus> {
    match command {
        DesktopCommand::Tools => tools().await,
        DesktopCommand::Import(arguments) => import::import(arguments).await,
        DesktopCommand::Render(arguments) => render::run(arguments, render::Purpose::Result).await,
        DesktopCommand::Accept { tool } => accept(AcceptTool { tool }).await,
    }
}

async fn tools() -> Result<ExitStatus> {
    let listed = worker::call(&ListDesktopTools {}).await?;
    output::document(&listed);
    Table::of(&listed.tools)
        .column("TOOL", |it| &it.tool)
        .column("ACTION", |it| &it.action)
        .column("RUNTIME", |it| &it.runtime)
        .column("LIVE VERIFIED", |it| yes_or_no(it.live_verified))
        .column("OBSTACLE", |it| it.obstacle.as_deref().unwrap_or_default())
        .print();
    Ok(ExitStatus::Success)
}

async fn accept(request: AcceptTool) -> Result<ExitStatus> {
    let ended = job::run_call(worker::call_as_admin(&request), None, LogStyle::Narrated).await?;
    let status = ended.present();
    if status == ExitStatus::Success {
        say!("{} is live verified on this runtime.", request.tool);
    }
    Ok(status)
}
