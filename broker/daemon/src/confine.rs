//! The broker parses untrusted bytes, so it gives up every file and program that it does not need.

use std::{error::Error, path::Path};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope,
};
use stillmade_protocol::runtime;

const LANDLOCK: ABI = ABI::V6;

pub fn confine() -> Result<(), Box<dyn Error>> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let write = read
        | AccessFs::WriteFile
        | AccessFs::Truncate
        | AccessFs::MakeReg
        | AccessFs::MakeDir
        | AccessFs::RemoveFile
        | AccessFs::RemoveDir
        | AccessFs::Refer;
    let programs = Path::new(stillmade_jobs::INSTALLED_DECODER).with_file_name("");
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LANDLOCK))
        .map_err(|error| format!("Landlock ABI 6 (Linux 6.12) is required: {error}"))?
        .handle_access(AccessNet::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new(runtime::FOLDER)?, read))?
        // The folder, because an upgrade replaces the decoder's file under a running broker.
        .add_rule(PathBeneath::new(PathFd::new(programs)?, AccessFs::ReadFile))?;
    for folder in ["blocks", "keys", "projects"] {
        let folder = PathFd::new(Path::new(stillmade_store::ROOT).join(folder))?;
        ruleset = ruleset.add_rule(PathBeneath::new(folder, write))?;
    }
    ruleset.restrict_self()?;
    Ok(())
}
