//! Runs a command for which some files cannot be read, to learn whether it needs them.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};

pub fn find(paths: &[&str]) -> Result<Vec<PathBuf>> {
    let absent = |path| format!("the runtime and the package have no {path:?}");
    paths.iter().map(|path| fs::canonicalize(path).with_context(|| absent(path))).collect()
}

/// Returns only if the command could not be started.
pub fn run(hidden: &[&str], program: &str, arguments: &[&str]) -> Result<()> {
    let hidden = find(hidden)?;
    // A Landlock ruleset forbids moving a file to another folder, unless a rule allows the move.
    let (read, moves) = (AccessFs::ReadFile | AccessFs::Execute, AccessFs::Refer);
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(read | moves)?.create()?;
    // A Landlock rule can only allow. To hide a path, every sibling of the path and of its parents
    // is allowed.
    let mut folders = vec![PathBuf::from("/")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            if kind.is_symlink() || hidden.contains(&path) {
                continue;
            } else if hidden.iter().any(|it| Path::starts_with(it, &path)) {
                folders.push(path);
                continue;
            }
            let access = if kind.is_dir() { read | moves } else { read };
            ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(path)?, access))?;
        }
    }
    ruleset.restrict_self()?;
    bail!("cannot start {program:?}: {}", Command::new(program).args(arguments).exec())
}
