//! Makes the links that `update-alternatives` would, such as `yacc` and `libblas.so.3`.
//!
//! Only a package's `postinst` script knows its alternatives, and many scripts compute them. So each
//! script runs in this sandbox, with a function that records the calls.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;
use stillmade_formats::build::ALTERNATIVE_SCRIPTS;

use super::output;
use crate::pack;

const CHOICES: &str = "/etc/alternatives";
const MAX_SCRIPT_SECONDS: &str = "20";

/// A script finds only the programs with which it could compute a name. Every other program is taken
/// to succeed, which also saves the time of those that would fail on a read-only system.
const RECORDER: &str = r#"exec 3>&1 >/dev/null
PATH=/nonexistent
update-alternatives() { printf '%s\t' "$@" >&3; echo >&3; }
function /usr/bin/update-alternatives { update-alternatives "$@"; }
which() { command -v "$@"; }
command_not_found_handle() {
    case $1 in
    awk | basename | cat | cut | dirname | dpkg | expr | find | grep | head | ls | readlink | sed | \
        seq | sort | tail | tr | uname | wc) exec "/usr/bin/$@" ;;
    esac
}
"#;

#[derive(Debug, PartialEq)]
struct Link {
    path: PathBuf,
    name: String,
    target: PathBuf,
}

/// One package's offer for a group of links. The first link names the group.
struct Offer {
    priority: i64,
    links: Vec<Link>,
}

pub fn register() -> Result<()> {
    let mut calls = String::new();
    for (package, script) in pack::list(&Path::new("/").join(ALTERNATIVE_SCRIPTS))? {
        calls += &record(&package, &String::from_utf8_lossy(&fs::read(script)?))?;
    }
    // A link that the runtime has already stays, so a layer never changes what `cc` or `awk` means.
    let is_free = |it: &Link| !Path::new(CHOICES).join(&it.name).exists() && !it.path.exists();
    let groups = best_offers(&calls).into_iter().filter(|links| is_free(&links[0]));
    let links = Vec::from_iter(groups.flatten().filter(is_free));
    for Link { path, name, target } in &links {
        // The target of many links is a manual page, which a layer leaves out.
        if !target.exists() && links.iter().all(|it| it.path != *target) {
            continue;
        }
        let choice = Path::new(CHOICES).join(name);
        for (link, target) in [(&choice, target), (&through_links(path), &choice)] {
            let link = output(link)?;
            if !link.is_symlink() {
                symlink(target, link)?;
            }
        }
    }
    Ok(())
}

/// Returns a line for each call that the script makes. The script's own failures do not matter.
fn record(package: &Path, script: &str) -> Result<String> {
    // Debconf's library would start the script again, under a program that needs root.
    let is_kept = |line: &&str| {
        let options = line.trim_start().strip_prefix("set -");
        options.is_none_or(|it| it.starts_with('-')) && !line.contains("debconf/confmodule")
    };
    let lines = script.lines().map(|line| Some(line).filter(is_kept).unwrap_or(":"));
    let file = "/work/postinst";
    fs::write(file, format!("{RECORDER}{}\n", Vec::from_iter(lines).join("\n")))?;
    let done = Command::new("timeout")
        .args(["--signal=KILL", MAX_SCRIPT_SECONDS, "bash", file, "configure", ""])
        .env("DPKG_MAINTSCRIPT_PACKAGE", package)
        .env("DPKG_MAINTSCRIPT_ARCH", crate::binary::own_architecture())
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output()?;
    Ok(String::from_utf8_lossy(&done.stdout).into())
}

/// Returns the links of each group's offer with the highest priority.
fn best_offers(calls: &str) -> Vec<Vec<Link>> {
    let mut best = BTreeMap::<String, Offer>::new();
    for offer in calls.lines().filter_map(parse) {
        let group = offer.links[0].name.clone();
        if best.get(&group).is_none_or(|it| it.priority < offer.priority) {
            best.insert(group, offer);
        }
    }
    best.into_values().map(|it| it.links).collect()
}

fn parse(call: &str) -> Option<Offer> {
    let words = Vec::from_iter(call.split('\t'));
    let after = |option| {
        let places = words.iter().enumerate().filter(move |(_, word)| **word == option);
        places.map(|(index, _)| &words[index + 1..])
    };
    let link = |words: &[&str]| match *words {
        [path, name, target, ..] if path.starts_with('/') && !name.contains('/') => {
            Some(Link { path: path.into(), name: name.into(), target: target.into() })
        }
        _ => None,
    };
    let install = after("--install").next()?;
    let links = [link(install)?].into_iter().chain(after("--slave").filter_map(link)).collect();
    Some(Offer { priority: install.get(3)?.parse().ok()?, links })
}

/// A tree cannot have a file below a link, so the file goes where its folder really is.
fn through_links(path: &Path) -> PathBuf {
    let folder = path.parent().and_then(|it| it.canonicalize().ok());
    folder.zip(path.file_name()).map_or(path.into(), |(folder, name)| folder.join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_priority_wins_with_all_of_its_links() {
        let calls = "--install /bin/a a /bin/low 10 --slave /bin/x x /bin/y\n\
            --quiet --install /bin/a a /bin/high 20 --slave /bin/b b /bin/c\n\
            --remove a /bin/high\n--install /bin/d ../d /bin/d1 1\n--install /bin/e e\n";
        let best = best_offers(&calls.replace(' ', "\t"));
        let targets = Vec::from_iter(best.iter().flatten().map(|it| it.target.to_str().unwrap()));
        assert_eq!(targets, ["/bin/high", "/bin/c"]);
    }
}
