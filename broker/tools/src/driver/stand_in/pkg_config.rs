//! Notes each package that pkg-config does not find. Build files often hide pkg-config's errors, so
//! the notes go to a file, and reach the log when the step ends.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::Result;
use stillmade_formats::build::stand_in::{LENIENT, present_name};

use super::{FOLDER, end_like, real_program, with_triplet};

const MAX_REPORTED: usize = 256;
/// The options whose value may be a word of its own.
const WITH_VALUE: [&str; 6] = [
    "--variable",
    "--define-variable",
    "--atleast-version",
    "--exact-version",
    "--max-version",
    "--atleast-pkgconfig-version",
];

pub fn names() -> [String; 4] {
    ["pkg-config".into(), "pkgconf".into(), with_triplet("pkg-config"), with_triplet("pkgconf")]
}

pub fn run(name: &str, mut arguments: Vec<OsString>) -> Result<ExitCode> {
    let real = real_program(name)?;
    if env::var_os(LENIENT).is_some() {
        arguments = arguments.into_iter().map(with_present_names).collect();
    }
    let status = Command::new(&real).args(&arguments).status()?;
    if !status.success() {
        let words = Vec::from_iter(arguments.iter().filter_map(|it| it.to_str()));
        for package in packages(&words) {
            let mut exists = Command::new(&real);
            if !exists.args(["--exists", package]).stderr(Stdio::null()).status()?.success() {
                let mut notes = File::options().append(true).create(true).open(notes_file())?;
                notes.write_all(format!("{package}\n").as_bytes())?;
            }
        }
    }
    Ok(end_like(status))
}

/// Forgets the step's notes, after logging each package once if `report` is set.
pub fn end_step(report: bool) {
    // Without a miss there is no file.
    let notes = fs::read_to_string(notes_file()).unwrap_or_default();
    let _ = fs::remove_file(notes_file());
    let mut reported = Vec::new();
    for package in notes.lines().filter(|_| report) {
        if !reported.contains(&package) && reported.len() < MAX_REPORTED {
            println!("-- stillmade: without package {package}");
            reported.push(package);
        }
    }
}

fn with_present_names(argument: OsString) -> OsString {
    let Some(text) = argument.to_str() else { return argument };
    Vec::from_iter(text.split(' ').map(|word| present_name(word).unwrap_or(word))).join(" ").into()
}

fn notes_file() -> PathBuf {
    Path::new(FOLDER).join("missed-packages.txt")
}

/// One argument may name several packages, each with a bound such as `>= 1.2`.
fn packages<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    const OPERATORS: [char; 4] = ['<', '>', '=', '!'];
    let words = arguments.iter().flat_map(|it| it.split([' ', '\t', '\n', ',']));
    let (mut packages, mut is_value) = (Vec::new(), false);
    for word in words.filter(|it| !it.is_empty()) {
        let name = word.split(OPERATORS).next().unwrap_or(word);
        if !is_value && !name.is_empty() && !name.starts_with('-') && !name.contains('/') {
            packages.push(name);
        }
        is_value =
            WITH_VALUE.contains(&word) || !word.starts_with('-') && word.ends_with(OPERATORS);
    }
    packages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_and_options_are_not_packages() {
        let arguments =
            ["--variable", "libdir", "--libs", "a >= 1.2, gtk+-2.0", "c", "<", "3", "d>=4"];
        assert_eq!(packages(&arguments), ["a", "gtk+-2.0", "c", "d"]);
    }
}
