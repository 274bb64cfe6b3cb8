//! The broker parses untrusted bytes, so it gives up every file, program and port that it does not need.

use std::{env, error::Error, path::Path};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use stillmade_policy::{config::Config, display};
use stillmade_protocol::runtime;

const LANDLOCK: ABI = ABI::V6;
/// Besides the runtimes: root's keys, the jobs' tools, and what names and certificates are looked up in.
const READABLE: &[&str] = &[
    runtime::FOLDER,
    "/etc",
    "/usr",
    "/run/systemd/resolve",
    "/run/NetworkManager",
    "/run/resolvconf",
];

pub fn confine(config: &Config) -> Result<(), Box<dyn Error>> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let edit = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::MakeReg | AccessFs::RemoveFile;
    let write = read | edit | AccessFs::MakeDir | AccessFs::RemoveDir | AccessFs::Refer;
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LANDLOCK))
        .map_err(|error| format!("Landlock ABI 6 (Linux 6.12) is required: {error}"))?
        .handle_access(AccessNet::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        // Which of these exist depends on the system.
        .add_rules(path_beneath_rules(READABLE, read))?
        .add_rules(path_beneath_rules([&config.packages.keyring], AccessFs::ReadFile))?
        .add_rules(path_beneath_rules(env::var_os("CREDENTIALS_DIRECTORY"), read))?;
    for folder in ["blocks", "cache/downloads", "cache/indexes", "keys", "projects"] {
        let folder = PathFd::new(Path::new(stillmade_store::ROOT).join(folder))?;
        ruleset = ruleset.add_rule(PathBeneath::new(folder, write))?;
    }
    let channels = PathFd::new(display::CHANNELS_FOLDER)?;
    ruleset = ruleset.add_rule(PathBeneath::new(channels, edit | AccessFs::MakeSock))?;
    for port in stillmade_jobs::https::ports(config) {
        ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
    ruleset.restrict_self()?;
    Ok(())
}
