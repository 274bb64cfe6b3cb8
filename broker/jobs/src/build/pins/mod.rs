//! Finds the dependencies that a project pins. Nothing here runs a project's code or uses the network.
//!
//! A lock file says what every build needs, so it is read before the first round. CMake and Meson
//! download only what they cannot find, so their pins count once a round has failed for one.

pub mod cargo;
mod cmake;
pub mod python;
mod wraps;

use serde::de::DeserializeOwned;
use stillmade_policy::config::Sources;
use stillmade_protocol::{
    Name, RelativePath,
    build::Need,
    json::shorten,
    worker::{Conclusion, Error, PinnedFile},
};
use stillmade_source::Files;

use super::prefix::MAX_PARTS;
use crate::downloads::{self, MAX_DOWNLOADS};

/// Parsing TOML can take a hundred times a file's size in memory.
const MAX_LOCK_BYTES: u64 = 4 << 20;
const MAX_MANIFEST_BYTES: u64 = 256 << 10;
/// A lock file can have hundreds of files on one host that is not listed.
const MAX_REFUSALS: usize = 5;

#[derive(Default)]
pub struct Pins {
    pub files: Vec<PinnedFile>,
    pub repositories: Vec<Repository>,
    /// What the project asks for without a pin, and Debian may have.
    pub needs: Vec<(Need, String)>,
    /// A sentence for each dependency that the worker will not download, with its address.
    pub refusals: Vec<String>,
}

/// A Git repository that becomes a dependency of the build.
pub struct Repository {
    pub name: Name,
    pub url: String,
    /// A commit's ID, or a tag's full name.
    pub revision: String,
}

/// The folder of a source that is being built.
#[derive(Clone, Copy)]
pub struct Project<'a> {
    pub files: &'a Files,
    pub folder: Option<&'a RelativePath>,
    pub config: &'a Sources,
    /// The minor version of the runtime's Python 3, if the worker has a mirror that tells it.
    pub python_minor: Option<u32>,
}

pub fn of_failed_round(project: Project, round: &Conclusion) -> Result<Pins, Error> {
    let mut pins = Pins::default();
    cmake::add(project, &round.stdout.text, &mut pins);
    wraps::add(project, round, &mut pins)?;
    Ok(pins)
}

pub fn refusal(url: &str, reason: &str) -> String {
    format!("Cannot download {:?}: {reason}.", shorten(url))
}

impl Pins {
    /// Takes the first of several addresses for one file that the admin allows.
    fn add_file(&mut self, config: &Sources, urls: &[&str], hash: Option<&str>, path: &str) {
        let describe = |url: &&str| {
            let download = PinnedFile {
                url: url
                    .strip_prefix("http://")
                    .map_or(url.to_string(), |it| format!("https://{it}")),
                hash: hash.ok_or("the project pins it by no hash")?.to_lowercase(),
                path: path.parse().map_err(|_| "its name is not a path")?,
            };
            downloads::check(config, &download).map(|()| download)
        };
        let outcomes = Vec::from_iter(urls.iter().map(describe));
        match (outcomes.iter().flatten().next(), outcomes.first()) {
            (Some(_), _) if self.files.len() == MAX_DOWNLOADS => {
                self.refuse(urls[0], &format!("a build has at most {MAX_DOWNLOADS} downloads"));
            }
            (Some(download), _) => self.files.push(download.clone()),
            (None, Some(Err(reason))) => self.refuse(urls[0], reason),
            _ => {}
        }
    }

    /// Whatever is not a commit's ID is taken for a tag, so that a branch is never fetched.
    fn add_repository(&mut self, name: &str, url: &str, revision: Option<&str>) {
        let Some(revision) = revision.filter(|it| !it.eq_ignore_ascii_case("head")) else {
            return self.refuse(url, "the project pins it to no commit or tag");
        };
        let is_id = revision.len() >= 7 && revision.chars().all(|c| c.is_ascii_hexdigit());
        // A short run of digits is more often a date, as in the tag 20240722.
        let is_id =
            is_id && (revision.len() >= 40 || !revision.chars().all(|c| c.is_ascii_digit()));
        let tag = revision.trim_start_matches("refs/").trim_start_matches("tags/");
        let revision = if is_id { revision.into() } else { format!("refs/tags/{tag}") };
        match name.parse() {
            Ok(name) if self.repositories.iter().any(|it| it.name == name) => {}
            Ok(_) if self.repositories.len() == MAX_PARTS => {
                self.refuse(url, &format!("a build has at most {MAX_PARTS} dependencies"));
            }
            Ok(name) => self.repositories.push(Repository { name, url: url.into(), revision }),
            Err(_) => self.refuse(url, "its name cannot be that of a dependency"),
        }
    }

    fn refuse(&mut self, url: &str, reason: &str) {
        if self.refusals.len() < MAX_REFUSALS {
            self.refusals.push(refusal(url, reason));
        }
    }
}

impl Project<'_> {
    fn path_of(&self, name: &str) -> String {
        self.folder.map_or(name.into(), |folder| format!("{folder}/{name}"))
    }

    /// Finds a file in the folder or above it, where a workspace keeps its lock file.
    fn nearest(&self, name: &str) -> Option<String> {
        let own = self.path_of(name);
        let above = own.rmatch_indices('/').map(|(at, _)| format!("{}/{name}", &own[..at]));
        above.chain([name.into()]).find(|it| self.files.inventory.find(it).is_some())
    }

    fn read(&self, path: &str) -> Result<Option<String>, Error> {
        let is_lock = path.ends_with(".lock") || path.ends_with("pylock.toml");
        let most = if is_lock { MAX_LOCK_BYTES } else { MAX_MANIFEST_BYTES };
        let entry = self.files.inventory.find(path).filter(|it| it.length <= most);
        let bytes = entry.map(|it| self.files.read(it)).transpose()?;
        Ok(bytes.map(|it| String::from_utf8_lossy(&it).into_owned()))
    }

    /// A file that is not valid counts as absent, since the build's own tool explains it better.
    fn read_toml<T: DeserializeOwned>(&self, path: Option<String>) -> Result<Option<T>, Error> {
        let text = path.map(|it| self.read(&it)).transpose()?.flatten();
        Ok(text.and_then(|it| toml::from_str(&it).ok()))
    }
}
