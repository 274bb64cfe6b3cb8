//! `stillmadectl runtime`.

pub mod install;
pub mod recipe;
mod state;

use serde_json::{Value, json};
use stillmade_protocol::{
    Label, admin,
    worker::{self as wire, GetRuntime, InstalledRuntime, ListRuntimes},
};

use crate::{
    arguments::{ReleaseArgument, RuntimeCommand, Version},
    error::{ExitStatus, Result},
    output::{self, Table, note, or_dash, say, size},
    worker,
};

pub async fn run(command: RuntimeCommand) -> Result<ExitStatus> {
    use RuntimeCommand::*;
    match command {
        Plan(ReleaseArgument { release }) => return install::plan(release).await,
        Upgrade(arguments) => return state::upgrade(arguments).await,
        List => list().await?,
        Show(Version { runtime }) => show(runtime).await?,
        Install(ReleaseArgument { release }) => output::document(&install::install(release).await?),
        Repair { version, from } => {
            output::document(&install::repair(version.runtime, from).await?)
        }
        Remove { version, despite_history } => remove(version.runtime, despite_history).await?,
        Build { recipe, out } => {
            let built = recipe::build(&recipe, out)?;
            output::document(&built);
            let release = built.release.display();
            say!("{release}");
            note!("==> to install it, run: stillmadectl runtime install {release}");
        }
        Block { version, reason } => block(version.runtime, Some(reason)).await?,
        Unblock(Version { runtime }) => block(runtime, None).await?,
        Dependents(Version { runtime }) => state::dependents(runtime).await?,
    }
    Ok(ExitStatus::Success)
}

async fn list() -> Result<()> {
    let listed = worker::call(&ListRuntimes {}).await?;
    output::document(&listed);
    Table::of(&listed.runtimes)
        .column("NAME", |it| &it.name)
        .column("DIGEST", |it| it.digest)
        .column("SIZE", image_size)
        .column("STATE", describe_state)
        .print();
    Ok(())
}

fn summarize(runtime: &InstalledRuntime) {
    let (size, state) = (image_size(runtime), describe_state(runtime));
    say!("{}  {}  {size}  {state}", runtime.name, runtime.digest);
}

fn image_size(runtime: &InstalledRuntime) -> String {
    runtime.bytes.map_or("missing".into(), size)
}

fn describe_state(InstalledRuntime { current, blocked, .. }: &InstalledRuntime) -> String {
    let blocked = blocked.as_ref().map(|reason| format!(", blocked: {reason}")).unwrap_or_default();
    format!("{}{blocked}", if *current { "current" } else { "earlier" })
}

async fn show(runtime: String) -> Result<()> {
    let details = worker::call(&GetRuntime { runtime }).await?;
    output::document(&details);
    summarize(&details.runtime);
    say!("");
    fn list(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    let manifest = json!(details.manifest);
    let licences =
        |part: &Value| Vec::from_iter(list(&part["licences"]).filter_map(Value::as_str)).join(", ");
    Table::of(&Vec::from_iter(list(&manifest["packages"]).chain(list(&manifest["data"]))))
        .column("PART", |part| or_dash(part["name"].as_str()))
        .column("VERSION", |part| or_dash(part["version"].as_str()))
        .column("LICENCES", |part| licences(part))
        .print();
    Ok(())
}

async fn remove(runtime: String, despite_history: bool) -> Result<()> {
    let InstalledRuntime { name, digest, current, .. } =
        worker::call(&GetRuntime { runtime }).await?.runtime;
    let runtime = digest.to_string();
    if despite_history || worker::is_admin() {
        let request = admin::RemoveRuntime { runtime, despite_history: Some(despite_history) };
        worker::call_as_admin(&request).await?;
    } else {
        worker::call(&wire::RemoveRuntime { runtime }).await?;
    }
    output::document(&json!({"removed": digest}));
    say!("Removed {name} {digest}.");
    if current && let Ok(left) = worker::call(&GetRuntime { runtime: name.to_string() }).await {
        note!("stillmadectl: {name} now selects the earlier {}", left.runtime.digest);
    }
    Ok(())
}

async fn block(runtime: String, reason: Option<Label>) -> Result<()> {
    let changed = worker::call_as_admin(&admin::BlockRuntime { runtime, reason }).await?;
    output::document(&changed);
    summarize(&changed.runtime);
    Ok(())
}
