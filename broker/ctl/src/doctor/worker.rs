//! Tests the broker, the base runtime, the sandbox and the model through the calls that a host
//! uses.

use stillmade_policy::ISOLATION_PROBE;
use stillmade_protocol::worker::{
    Describe, Exec, GetProvider, GetStatus, Provider, Receipt, Submit,
};

use super::checks::Checks;
use crate::{
    error::{CommandError, Result},
    job,
    key::KeySet,
    output::note,
    status::advice_on_full_disk,
    worker,
};

const TOOLCHAIN_PROBE: &str = "printf 'int main(void) { return 0; }' | cc -x c -; ./a.out; \
                               cmake --version; ninja --version; make --version; python3 -c ''";

/// Stops at the first failure, because each check depends on the one before.
pub async fn examine(checks: &mut Checks) -> Option<()> {
    let broker = async {
        let description = worker::call(&Describe {}).await?;
        Ok((description.runtimes, format!("version {}", description.version)))
    };
    let fix = "As root: journalctl -u stillmade-broker, then: systemctl reset-failed; systemctl restart stillmade-broker.socket";
    let runtimes = checks.record("broker", broker.await, fix)?;

    let base = runtimes.iter().find(|runtime| runtime.name.as_str() == "base");
    let base = base.map(|base| ((), format!("base is {}", base.digest)));
    let missing =
        CommandError::refused("the runtime base is not installed, or is blocked or missing");
    let fix = "stillmadectl runtime list shows which. As root, run stillmadectl setup, stillmadectl runtime unblock base, or stillmadectl runtime repair base";
    checks.record("runtime", base.ok_or(missing), fix)?;

    let status = worker::call(&GetStatus {}).await.ok();
    let lacking = status.as_ref().map_or(0, |it| it.storage.lacking);
    let on_full_disk = format!("The disk is full; {}", advice_on_full_disk(lacking));
    let fix = match &status {
        Some(status) if status.draining => "As root: stillmadectl drain --resume",
        _ if lacking > 0 => &on_full_disk,
        _ => {
            "Mend the failures above, remove any drop-in that changes all services, and see journalctl -u stillmade-supervisor"
        }
    };
    if status.iter().flat_map(|it| &it.profiles).any(|it| it.running > 0) {
        note!("==> other jobs are running, so the next check may wait for a slot");
    }
    let signed = checks.record("sandbox", probe().await, fix)?;

    let verified = async {
        let verified = stillmade_receipt::verify(&signed, &KeySet::load(None).await?.trusted);
        let link = verified.map_err(CommandError::refused)?.statement.predicate.link;
        Ok(((), format!("receipt {} verifies with key {}", link.sequence, link.key_id)))
    };
    checks.record("receipt", verified.await, "See journalctl -u stillmade-broker")
}

/// Checks the model's provider. Authoring that is turned off passes, because jobs need no model.
pub async fn examine_provider(checks: &mut Checks) {
    let asked = worker::call(&GetProvider { probe: Some(true) }).await;
    // If the broker does not answer, the `broker` check has already reported that.
    let Ok(Provider { enabled, model, endpoint, obstacle, notice }) = asked else { return };
    let notice = notice.map(|it| format!("; {it}")).unwrap_or_default();
    let found = match obstacle {
        Some(obstacle) if enabled => Err(CommandError::refused(obstacle)),
        Some(off) => Ok(((), off)),
        None => Ok(((), format!("{model} at {endpoint}{notice}"))),
    };
    let fix = "See /usr/share/doc/stillmade-worker/docs/spending.md. After a change to worker.toml: systemctl restart stillmade-broker";
    checks.record("authoring", found, fix);
}

async fn probe() -> Result<(Receipt, &'static str)> {
    let command = vec!["sh".into(), "-ec".into(), format!("{ISOLATION_PROBE}\n{TOOLCHAIN_PROBE}")];
    // Ask for a fresh sandbox, because a spare may have started before the fault that is being
    // looked for.
    let exec = Exec {
        command,
        files: None,
        outputs: None,
        runtime: None,
        fresh: Some(true),
        packages: None,
        build: None,
    };
    let request = Submit { exec: Some(exec), ..Submit::default() };
    let result = job::run_quietly(request).await?;
    if let Some(failure) = result.conclusion.failure {
        let said = format!("{} {}", failure.message, result.conclusion.stderr.text);
        return Err(CommandError::refused(said.trim_end()));
    }
    Ok((result.receipt, "a job was isolated, and compiled and ran a program"))
}
