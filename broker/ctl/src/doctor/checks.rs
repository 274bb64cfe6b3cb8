//! Prints the result of each check, and collects the results for `--json`.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::{
    error::{ExitStatus, Result},
    output::{self, say},
};

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

#[derive(Default)]
pub struct Checks {
    done: Vec<Check>,
}

impl Checks {
    pub fn all_passed(&self) -> bool {
        self.done.iter().all(|check| check.ok)
    }

    pub fn finish(self) -> ExitStatus {
        output::document(&json!({"ok": self.all_passed(), "checks": self.done}));
        ExitStatus::success_if(self.all_passed())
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
        say!("{:6} {name:10} {detail}", if ok { "ok" } else { "FAILED" });
        if !ok {
            say!("{:17} {fix}", "");
        }
        self.done.push(Check { name, ok, detail, fix: (!ok).then(|| fix.into()) });
        value
    }
}
