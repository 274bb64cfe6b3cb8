//! Prints the result of each check, and collects the results for `--json`.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::{
    error::{ExitStatus, Result},
    output::Output,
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
    pub(super) output: Output,
}

impl Checks {
    pub fn new(output: Output) -> Self {
        Self { done: Vec::new(), output }
    }

    pub fn all_passed(&self) -> bool {
        self.done.iter().all(|check| check.ok)
    }

    pub fn finish(self) -> ExitStatus {
        self.output.document(&json!({"ok": self.all_passed(), "checks": self.done}));
        if self.all_passed() { ExitStatus::Success } else { ExitStatus::Failed }
    }

    pub(super) fn record<T>(
        &mut self,
        name: &'static str,
        result: Result<(T, impl Display)>,
        fix: &str,
    ) -> Option<T> {
        let (value, detail) = match result {
            Ok((value, detail)) => (Some(value), detail.to_string()),
            Err(error) => (None, error.message),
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
