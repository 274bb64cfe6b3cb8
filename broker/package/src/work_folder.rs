//! The names in `/work` that the worker keeps for itself, and the rule that no two paths overlap.

use stillmade_protocol::RelativePath;

/// The file in which an operation returns its values, or its error.
pub const RESULT_FILE: &str = "result.json";
/// The file that takes a command's standard output, if that is the value of a port.
pub const STDOUT_FILE: &str = ".stillmade-stdout";
/// The folder in which each export of a session gets a folder of its own.
pub const EXPORTS_FOLDER: &str = ".stillmade-exports";

/// Refuses a path that overlaps one of the `others` or one of the worker's names. Each file in `/work`
/// thus has one meaning, and an output can never also be a saved document.
pub fn check_apart<'a>(
    path: &RelativePath,
    mut others: impl Iterator<Item = &'a RelativePath>,
) -> Result<(), String> {
    match path.as_str().split('/').next() {
        Some(RESULT_FILE) => return Err(format!("{RESULT_FILE} is where the operation answers")),
        Some(name @ (EXPORTS_FOLDER | STDOUT_FILE)) => {
            return Err(format!("{name} is the worker's to name"));
        }
        _ => {}
    }
    match others.find(|other| *other == path || other.is_below(path) || path.is_below(other)) {
        Some(other) => Err(format!("{path:?} overlaps {other:?}")),
        None => Ok(()),
    }
}
