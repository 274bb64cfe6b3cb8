//! Chooses the mirrors that package layers come from, unless `worker.toml` names others.

use std::{env, fs, path::Path};

use serde_json::json;
use stillmade_policy::config::{self, DEFAULT_MIRRORS_PATH, Packages};
use stillmade_protocol::daemon;

use super::write_if_changed;
use crate::{
    error::{CommandError, Result},
    output::note,
    program,
};

struct Archive {
    setting: &'static str,
    variable: &'static str,
    /// How the archive names itself to apt.
    label: &'static str,
    default: &'static str,
}

const ARCHIVES: [Archive; 2] = [
    Archive {
        setting: "mirror",
        variable: "STILLMADE_DEBIAN_MIRROR",
        label: "Debian",
        default: "http://deb.debian.org/debian",
    },
    Archive {
        setting: "security_mirror",
        variable: "STILLMADE_DEBIAN_SECURITY_MIRROR",
        label: "Debian-Security",
        default: "http://deb.debian.org/debian-security",
    },
];

/// Writes the file of default mirrors, and returns whether it has changed.
pub fn write_defaults() -> Result<bool> {
    let earlier = fs::read_to_string(DEFAULT_MIRRORS_PATH).unwrap_or_default();
    let mut text = format!(
        "# Written by stillmadectl setup. To change a mirror, set it in {}.\n",
        config::PATH
    );
    for archive in ARCHIVES {
        let line = |address: &str| format!("{} = {}\n", archive.setting, json!(address));
        let check = |line: &str| Packages::default().fill_in_mirrors(line);
        text += &if let Ok(address) = env::var(archive.variable) {
            let refuse = |reason| CommandError::refused(format!("{}: {reason}", archive.variable));
            check(&line(&address)).map_err(refuse)?;
            line(&address)
        } else {
            // A mirror that an earlier run chose stays, since that run may have been given a variable.
            let is_earlier = |it: &&str| it.starts_with(archive.setting) && check(it).is_ok();
            let found = || line(known_to_apt(archive.label).as_deref().unwrap_or(archive.default));
            earlier.lines().find(is_earlier).map_or_else(found, |it| format!("{it}\n"))
        };
    }
    let has_changed = write_if_changed(DEFAULT_MIRRORS_PATH.as_ref(), &text)?;
    if let Ok(config) = daemon::load_config()
        && config.packages.mirror().is_some()
        && !Path::new(&config.packages.keyring).is_file()
    {
        note!(
            "==> jobs get no Debian packages until {} exists. Install debian-archive-keyring (on Fedora, debian-keyring), and restart stillmade-broker",
            config.packages.keyring
        );
    }
    Ok(has_changed)
}

fn known_to_apt(label: &str) -> Option<String> {
    let query = ["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")];
    let known = program::run("apt-get", &query).ok()?;
    // Cloud images name a list of mirrors, by a scheme that only apt has set up.
    let is_direct = |it: &&str| it.starts_with("http://") || it.starts_with("https://");
    known.lines().find(is_direct).map(String::from)
}
