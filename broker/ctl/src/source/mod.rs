//! `stillmadectl source`.

mod find;
mod preflight;

use stillmade_protocol::worker::{Data, Error, GetAllowance};

pub use self::find::{SourceKind, find};
use crate::{
    arguments::{SourceCommand, SourceOptions},
    error::{ExitStatus, Result},
    output::{self, Table, say, size},
    worker,
};

pub async fn run(command: SourceCommand) -> Result<ExitStatus> {
    let found = match command {
        SourceCommand::Preflight { source, subdir, options } => {
            return preflight::preflight(&source, subdir.and_then(|it| it.0), options).await;
        }
        SourceCommand::Allowance { project } => return allowance(GetAllowance { project }).await,
        SourceCommand::Seal { source, options } => find(&source, &options).await?,
        SourceCommand::Data { source, commit, trees, notices, folder, variable, path, project } => {
            let data = Data { trees, notices: Some(notices), folder, variable, path };
            stillmade_source::data::validate(&data).map_err(|it| Error::from(it.within("data")))?;
            let options = SourceOptions { commit, project, data: Some(data), ..Default::default() };
            find(&source, &options).await?
        }
    };
    output::document(&found);
    say!("{}", found.id());
    Ok(ExitStatus::Success)
}

async fn allowance(request: GetAllowance) -> Result<ExitStatus> {
    let reply = worker::call(&request).await?;
    output::document(&reply);
    Table::of(&[
        ("measured", reply.measured),
        ("reserved", reply.reserved),
        ("limit", reply.limit),
    ])
    .column("LAST 24 HOURS", |(name, _)| name)
    .column("REQUESTS", |(_, traffic)| traffic.requests)
    .column("BYTES", |(_, traffic)| size(traffic.bytes))
    .print();
    Ok(ExitStatus::Success)
}
