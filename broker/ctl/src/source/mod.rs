//! `stillmadectl source`.

mod find;
mod preflight;

use stillmade_protocol::worker::{Allowance, Data, Error, GetAllowance};

pub use self::find::{SourceKind, find};
use crate::{
    arguments::{SourceCommand, SourceOptions},
    error::{ExitStatus, Result},
    output::{Output, size},
    worker,
};

pub async fn run(command: SourceCommand, output: Output) -> Result<ExitStatus> {
    let found = match command {
        SourceCommand::Preflight { source, subdir, options } => {
            return preflight::preflight(&source, subdir.and_then(|it| it.0), options, output)
                .await;
        }
        SourceCommand::Allowance { project } => {
            return allowance(GetAllowance { project }, output).await;
        }
        SourceCommand::Seal { source, options } => find(&source, options, None, output).await?,
        SourceCommand::Data { source, commit, trees, notices, folder, variable, path, project } => {
            let data = Data { trees, notices: Some(notices), folder, variable, path };
            stillmade_source::data::validate(&data).map_err(|it| Error::from(it.within("data")))?;
            find(
                &source,
                SourceOptions { commit, project, ..SourceOptions::default() },
                Some(data),
                output,
            )
            .await?
        }
    };
    output.document(&found);
    output.text(&format!("{}\n", found.id()));
    Ok(ExitStatus::Success)
}

async fn allowance(request: GetAllowance, output: Output) -> Result<ExitStatus> {
    let reply @ Allowance { limit, measured, reserved } =
        worker::connect().await?.call(&request).await?;
    output.document(&reply);
    let rows = [("measured", measured), ("reserved", reserved), ("limit", limit)];
    output.table(
        ["LAST 24 HOURS", "REQUESTS", "BYTES"],
        rows.into_iter().map(|(name, it)| [name.into(), it.requests.to_string(), size(it.bytes)]),
    );
    Ok(ExitStatus::Success)
}
