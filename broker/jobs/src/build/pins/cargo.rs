//! Reads the crates in `Cargo.lock`.

use std::collections::BTreeMap;

use serde::Deserialize;
use stillmade_protocol::worker::Error;

use super::{Pins, Project};

const CRATES_IO: [&str; 2] =
    ["registry+https://github.com/rust-lang/crates.io-index", "sparse+https://index.crates.io/"];

#[derive(Default, Deserialize)]
struct Lock {
    package: Vec<Crate>,
    /// The first version of the format keeps the checksums here.
    #[serde(default)]
    metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Crate {
    name: String,
    version: String,
    source: Option<String>,
    checksum: Option<String>,
}

pub fn pins(project: Project) -> Result<Pins, Error> {
    let mut pins = Pins::default();
    // `cargo vendor` leaves this file in each crate, and the project then needs no download.
    let is_vendored = project.nearest(".cargo/config.toml").is_some()
        && project
            .files
            .inventory
            .entries()
            .iter()
            .any(|it| it.path.split().1 == ".cargo-checksum.json");
    let lock = project.read_toml::<Lock>(project.nearest("Cargo.lock").filter(|_| !is_vendored))?;
    let Lock { package, mut metadata } = lock.unwrap_or_default();
    for Crate { name, version, source, checksum } in package {
        match source {
            Some(source) if CRATES_IO.contains(&&*source) => {
                let file = format!("{name}-{version}.crate");
                let url = format!("{}/{name}/{file}", project.config.crates());
                let checksum = checksum
                    .or_else(|| metadata.remove(&format!("checksum {name} {version} ({source})")));
                let hash = checksum.map(|it| format!("sha256:{it}"));
                pins.add_file(project.config, &[&url], hash.as_deref(), &format!("_crates/{file}"));
            }
            Some(source) => match git_source(&source) {
                // `cargo.sh` finds each repository under this name.
                Some((url, id)) => pins.add_repository(&format!("git-{id}"), url, Some(id)),
                None => pins.refuse(&source, "of all registries, the worker asks only crates.io"),
            },
            None => {}
        }
    }
    Ok(pins)
}

/// Splits `git+URL?branch=NAME#COMMIT` into the address and the commit.
fn git_source(source: &str) -> Option<(&str, &str)> {
    let (address, commit) = source.strip_prefix("git+")?.rsplit_once('#')?;
    Some((address.split('?').next()?, commit))
}
