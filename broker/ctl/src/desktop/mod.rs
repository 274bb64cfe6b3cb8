//! `stillmadectl desktop`, and the `package` commands for desktop packages.

pub mod checks;
pub mod definition;
mod import;
pub mod render;

use stillmade_protocol::{
    admin::AcceptTool,
    worker::{DesktopTool, ListDesktopTools},
};

use crate::{
    arguments::{DesktopCommand, JobOptions},
    error::{ExitStatus, Result},
    job::{self, LogStyle},
    output::Output,
    worker,
};

pub async fn run(command: DesktopCommand, output: Output) -> Result<ExitStatus> {
    match command {
        DesktopCommand::Tools => tools(output).await,
        DesktopCommand::Import { document, assets, tool, placement, project } => {
            import::import(&document, &assets, tool, (project, placement), output).await
        }
        DesktopCommand::Render(arguments) => {
            render::run(arguments, render::Purpose::Result, output).await
        }
        DesktopCommand::Accept { tool } => accept(tool, output).await,
    }
}

async fn tools(output: Output) -> Result<ExitStatus> {
    let listed = worker::connect().await?.call(&ListDesktopTools {}).await?;
    output.document(&listed);
    let row = |DesktopTool { tool, action, runtime, obstacle, live_verified, .. }| {
        let verified = if live_verified { "yes" } else { "no" };
        [tool, action, runtime, verified.into(), obstacle.unwrap_or_default()]
    };
    let heading = ["TOOL", "ACTION", "RUNTIME", "LIVE VERIFIED", "OBSTACLE"];
    output.table(heading, listed.tools.into_iter().map(row));
    Ok(ExitStatus::Success)
}

async fn accept(tool: String, output: Output) -> Result<ExitStatus> {
    let request = AcceptTool { tool };
    let submit = async { Ok(worker::connect_as_admin().await?.call(&request).await?.execution) };
    let ended = job::perform_submitted(submit, None, LogStyle::Narrated, output).await?;
    job::present(&ended, &JobOptions::default(), LogStyle::Narrated, output);
    let status = ended.result.conclusion.outcome.into();
    if status == ExitStatus::Success {
        output.text(&format!("{} is live verified on this runtime.\n", request.tool));
    }
    Ok(status)
}
