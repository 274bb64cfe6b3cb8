//! Does for an install tree what a project leaves to the packagers of a distribution.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{binary, pack::PREFIX};

/// Maps each path in the install tree to the file that will be packed there.
type Files = BTreeMap<PathBuf, PathBuf>;

/// A program that uses GSettings aborts without this file, and a staged install leaves it to the packager.
pub fn compile_settings_schemas(files: &mut Files) -> Result<()> {
    let (folder, compiled) = (Path::new("share/glib-2.0/schemas"), "gschemas.compiled");
    let schema = files.iter().find(|(path, _)| path.parent() == Some(folder));
    let Some(staged) = schema.and_then(|(_, file)| file.parent()).map(Path::to_owned) else {
        return Ok(());
    };
    let status = Command::new("glib-compile-schemas").arg(&staged).status();
    // The diagnosis reads the shell's words for a missing program.
    let status = status.context("sh: glib-compile-schemas: command not found")?;
    ensure!(status.success(), "glib-compile-schemas ended with {status}");
    if staged.join(compiled).exists() {
        files.insert(folder.join(compiled), staged.join(compiled));
    }
    Ok(())
}

/// A program may need a library from a subfolder of `lib`, and not say where that is. A link in `lib`
/// lets the loader find it. The links are made in `root`.
pub fn link_private_libraries(files: &mut Files, root: &Path) -> Result<()> {
    let binaries = files.values().filter_map(|file| binary::read(file).ok().flatten());
    let without_path = binaries.filter(|it| it.rpath.is_none() && it.runpath.is_none());
    let needed = BTreeSet::from_iter(without_path.flat_map(|it| it.needs));
    for name in needed.iter().filter(|it| !it.contains('/')) {
        let place = Path::new("lib").join(name);
        let is_it = |path: &&PathBuf| path.starts_with("lib") && path.ends_with(name);
        if let [only] = Vec::from_iter(files.keys().filter(is_it))[..]
            && *only != place
        {
            let link = root.join(&PREFIX[1..]).join(&place);
            fs::create_dir_all(link.parent().unwrap_or(root))?;
            symlink(Path::new(PREFIX).join(only), &link)?;
            files.insert(place, link);
        }
    }
    Ok(())
}
