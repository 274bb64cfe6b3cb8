//! Starts an application through the worker's generic adapter. The adapter is mounted like an input, so
//! a package gets its improvements without changing its digest.

use std::{fs, io};

use stillmade_engine::MountTree;
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::DebName;

use crate::{files::path, tools};

const INSTALLED_FOLDER: &str = "/usr/share/stillmade/adapter";
const FOLDER: &str = "adapter";
const PACKAGES: &str = include_str!("../../tools/adapter/packages.txt");

pub fn debian_packages() -> impl Iterator<Item = DebName> {
    let names = PACKAGES.lines().filter(|it| !it.is_empty() && !it.starts_with('#'));
    names.map(|it| it.parse().expect("the names are constants"))
}

pub fn command(application: Vec<String>) -> Vec<String> {
    let script = format!("{}/{FOLDER}/main.py", TreeMount::Inputs.path());
    ["python3".into(), "-B".into(), script].into_iter().chain(application).collect()
}

/// Returns the adapter's files, for `/inputs`.
pub fn files() -> io::Result<MountTree> {
    let mut files = Vec::new();
    for entry in fs::read_dir(INSTALLED_FOLDER)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".py") {
            let installed = format!("{INSTALLED_FOLDER}/{name}");
            files.push(tools::installed_file(installed, path(format!("{FOLDER}/{name}")), false)?);
        }
    }
    Ok(MountTree::Loose(files))
}
