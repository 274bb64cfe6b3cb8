//! Runs one of the system's own programs.

use std::process::{Command, Stdio};

use crate::error::{CommandError, Result};

/// Runs `program` and returns its standard output.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let fault = |reason: String| CommandError::fault(format!("{program}: {reason}"));
    let done = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let done = done.map_err(|error| fault(error.to_string()))?;
    if !done.status.success() {
        let said = String::from_utf8_lossy(&done.stderr);
        return Err(fault(said.lines().last().map_or(done.status.to_string(), String::from)));
    }
    Ok(String::from_utf8_lossy(&done.stdout).into())
}
