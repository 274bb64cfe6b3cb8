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
    output::{Output, size},
    worker,
};

pub async fn run(command: RuntimeCommand, output: Output) -> Result<ExitStatus> {
    use RuntimeCommand::*;
    match command {
        Plan(ReleaseArgument { release }) => return install::plan(release, output).await,
        Upgrade(arguments) => return state::upgrade(arguments, output).await,
        List => list(output).await?,
        Show(Version { runtime }) => show(runtime, output).await?,
        Install(ReleaseArgument { release }) => {
            output.document(&install::install(release, output).await?)
        }
        Repair { version, from } => {
            output.document(&install::repair(version.runtime, from, output).await?)
        }
        Remove { version, despite_history } => {
            remove(version.runtime, despite_history, output).await?
        }
        Build { recipe, out } => {
            let built = recipe::build(&recipe, out, output)?;
            output.document(&built);
            output.text(&format!("{}\n", built.release.display()));
            output.note(format!(
                "==> to install it, run: stillmadectl runtime install {}",
                built.release.display()
            ));
        }
        Block { version, reason } => block(version.runtime, Some(reason), output).await?,
        Unblock(Version { runtime }) => block(runtime, None, output).await?,
        Dependents(Version { runtime }) => state::dependents(runtime, output).await?,
    }
    Ok(ExitStatus::Success)
}

async fn list(output: Output) -> Result<()> {
    let listed = worker::connect().await?.call(&ListRuntimes {}).await?;
    output.document(&listed);
    output.table(["NAME", "DIGEST", "SIZE", "STATE"], listed.runtimes.iter().map(row));
    Ok(())
}

fn row(
    InstalledRuntime { name, digest, current, blocked, bytes, .. }: &InstalledRuntime,
) -> [String; 4] {
    let blocked = blocked.as_ref().map(|reason| format!(", blocked: {reason}")).unwrap_or_default();
    let state = format!("{}{blocked}", if *current { "current" } else { "earlier" });
    [name.to_string(), digest.to_string(), bytes.map_or("missing".into(), size), state]
}

async fn show(runtime: String, output: Output) -> Result<()> {
    let details = worker::connect().await?.call(&GetRuntime { runtime }).await?;
    output.document(&details);
    output.text(&format!("{}\n\n", row(&details.runtime).join("  ")));
    let manifest = details.manifest.unwrap_or_default();
    fn list(value: Option<&Value>) -> impl Iterator<Item = &Value> {
        value.and_then(Value::as_array).into_iter().flatten()
    }
    let row = |part: &Value| {
        let licences: Vec<_> = list(part.get("licences")).filter_map(Value::as_str).collect();
        let text = |field: &str| part[field].as_str().unwrap_or("-").to_owned();
        [text("name"), text("version"), licences.join(", ")]
    };
    let parts = list(manifest.get("packages")).chain(list(manifest.get("data")));
    output.table(["PART", "VERSION", "LICENCES"], parts.map(row));
    Ok(())
}

async fn remove(runtime: String, despite_history: bool, output: Output) -> Result<()> {
    let mut worker = worker::connect().await?;
    let InstalledRuntime { name, digest, current, .. } =
        worker.call(&GetRuntime { runtime }).await?.runtime;
    let runtime = digest.to_string();
    if despite_history || worker::expect_admin().is_ok() {
        let request = admin::RemoveRuntime { runtime, despite_history: Some(despite_history) };
        worker::connect_as_admin().await?.call(&request).await?;
    } else {
        worker.call(&wire::RemoveRuntime { runtime }).await?;
    }
    output.document(&json!({"removed": digest}));
    output.text(&format!("Removed {name} {digest}.\n"));
    if current && let Ok(left) = worker.call(&GetRuntime { runtime: name.to_string() }).await {
        output
            .note(format!("stillmadectl: {name} now selects the earlier {}", left.runtime.digest));
    }
    Ok(())
}

async fn block(runtime: String, reason: Option<Label>, output: Output) -> Result<()> {
    let changed =
        worker::connect_as_admin().await?.call(&admin::BlockRuntime { runtime, reason }).await?;
    output.document(&changed);
    output.text(&format!("{}\n", row(&changed.runtime).join("  ")));
    Ok(())
}
