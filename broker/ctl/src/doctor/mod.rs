//! `stillmadectl doctor`. Each requirement is tested by using it, because a version number does not
//! show whether a feature is enabled.

pub mod system;
pub mod worker;

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::{
    output::Output,
    stop::{Status, Stop},
};

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

pub struct Checks {
    done: Vec<Check>,
    output: Output,
}

impl Checks {
    pub fn new(output: Output) -> Self {
        Self { done: Vec::new(), output }
    }

    pub fn all_passed(&self) -> bool {
        self.done.iter().all(|check| check.ok)
    }

    pub fn finish(self) -> Status {
        self.output.document(&json!({"ok": self.all_passed(), "checks": self.done}));
        if self.all_passed() { Status::Success } else { Status::Failed }
    }

    fn record<T>(
        &mut self,
        name: &'static str,
        result: Result<(T, impl Display), Stop>,
        fix: &str,
    ) -> Option<T> {
        let (value, detail) = match result {
            Ok((value, detail)) => (Some(value), detail.to_string()),
            Err(stop) => (None, stop.message),
        };
        let ok = value.is_some();
        self.output.text(&format!("{:6} {name:10} {detail}\n", if ok { "ok" } else { "FAILED" }));
        if !ok {
            self.output.text(&format!("{:17} {fix}\n", ""));
        }
        self.done.push(Check { name, ok, detail, fix: (!ok).then(|| fix.into()) });
        value
    }
}

pub async fn doctor(output: Output) -> Status {
    let mut checks = Checks::new(output);
    match crate::worker::expect_admin() {
        Ok(()) => system::examine(&mut checks),
        Err(_) => output.note("stillmadectl: as root on the worker, this also tries the kernel, systemd and the journal"),
    }
    worker::examine(&mut checks).await;
    worker::examine_provider(&mut checks).await;
    checks.finish()
}
