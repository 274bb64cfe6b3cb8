//! Writes the commands in error messages so that they can be pasted into a shell.

use std::{env, ffi::OsStr};

/// Returns the command line that started this process, for advice that adds something to it.
pub fn this_command() -> String {
    Vec::from_iter(env::args_os().map(quoted)).join(" ")
}

pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).expect("an argument holds no NUL").into()
}
