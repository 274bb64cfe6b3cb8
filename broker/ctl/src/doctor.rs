//! `stillmadectl doctor`. The sandbox is checked by running a real job in it.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;
use stillmade_protocol::worker::{Describe, Exec, Receipt, Submit};

use crate::{
    job,
    output::Output,
    receipt,
    stop::{Status, Stop},
    worker::{self, Worker},
};

const PROBE: &str = "printf 'int main(void) { return 0; }' | cc -x c - && ./a.out && \
                     cmake --version && ninja --version && make --version && python3 -c ''";

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<&'static str>,
}

struct Checks {
    done: Vec<Check>,
    output: Output,
}

impl Checks {
    fn record<T>(
        &mut self,
        name: &'static str,
        result: Result<(T, impl Display), Stop>,
        fix: &'static str,
    ) -> Option<T> {
        let (value, detail) = match result {
            Ok((value, detail)) => (Some(value), detail.to_string()),
            Err(stop) => (None, stop.message),
        };
        let ok = value.is_some();
        self.output.text(&format!("{:6} {name:8} {detail}\n", if ok { "ok" } else { "FAILED" }));
        if !ok {
            self.output.text(&format!("{:15} {fix}\n", ""));
        }
        self.done.push(Check { name, ok, detail, fix: (!ok).then_some(fix) });
        value
    }
}

pub async fn doctor(output: Output) -> Status {
    let mut checks = Checks { done: Vec::new(), output };
    let ok = examine(&mut checks).await.is_some();
    output.document(&json!({"ok": ok, "checks": checks.done}));
    if ok { Status::Success } else { Status::Failed }
}

/// Each check needs the one before it.
async fn examine(checks: &mut Checks) -> Option<()> {
    let broker = async {
        let mut worker = worker::connect().await?;
        let description = worker.call(&Describe {}).await?;
        Ok(((worker, description.runtimes), format!("version {}", description.version)))
    };
    let fix =
        "As root: journalctl -u stillmade-broker, then systemctl restart stillmade-broker.socket";
    let (mut worker, runtimes) = checks.record("broker", broker.await, fix)?;

    let base = runtimes.iter().find(|runtime| runtime.name.as_str() == "base");
    let base = base.map(|base| ((), format!("base is {}", base.digest)));
    let fix = "As root: /usr/libexec/stillmade/build-runtime /usr/share/stillmade/runtimes/base.toml \
               /var/tmp/base.erofs && /usr/libexec/stillmade/seal-runtime base /var/tmp/base.erofs";
    checks.record(
        "runtime",
        base.ok_or_else(|| Stop::refused("no runtime named base is sealed")),
        fix,
    )?;

    let fix = "It needs systemd 257, Linux 6.12 with Landlock, and no drop-in that changes its units. \
               See journalctl -u stillmade-supervisor";
    let signed = checks.record("sandbox", probe(&mut worker).await, fix)?;

    let verified = async {
        let keys = receipt::trusted_keys(&mut worker).await?;
        let link = stillmade_receipt::verify(&signed, &keys)
            .map_err(Stop::refused)?
            .statement
            .predicate
            .link;
        Ok(((), format!("receipt {} verifies with key {}", link.sequence, link.key_id)))
    };
    checks.record("receipt", verified.await, "See journalctl -u stillmade-broker")
}

async fn probe(worker: &mut Worker) -> Result<(Receipt, &'static str), Stop> {
    let command = ["sh", "-c", PROBE].map(String::from).into();
    let exec = Exec { command, files: None, outputs: None, runtime: None };
    let result = job::run_quietly(worker, Submit { exec: Some(exec), ..Submit::default() }).await?;
    match result.conclusion.failure {
        Some(failure) => Err(Stop::refused(
            format!("{} {}", failure.message, result.conclusion.stderr.text).trim_end(),
        )),
        None => Ok((result.receipt, "a job compiled and ran a program under its profile")),
    }
}
