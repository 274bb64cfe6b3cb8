//! Packs a tree into one tar file, whose bytes follow from the files alone.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use stillmade_formats::build::is_only_for_builds;
use tar::{Builder, EntryType, Header};

use crate::{built_files, packager};

pub const PREFIX: &str = "/app";
const INSTALL_ROOT: &str = "/work/install";

/// Lists each file and link below `root` by its relative path. Links are not followed.
pub fn list(root: &Path) -> io::Result<BTreeMap<PathBuf, PathBuf>> {
    let (mut files, mut folders) =
        (BTreeMap::new(), Vec::from_iter(root.is_dir().then(PathBuf::new)));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            match entry.file_type()?.is_dir() {
                true => folders.push(folder.join(entry.file_name())),
                false => drop(files.insert(folder.join(entry.file_name()), entry.path())),
            }
        }
    }
    Ok(files)
}

/// `root` stands for `/`. If it holds no program or library, those that the build left in
/// `build_folders` are packed too.
pub fn install_tree(root: &Path, archive: &Path, build_folders: &[&str]) -> Result<()> {
    let mut files = BTreeMap::new();
    for (installed, file) in list(root)? {
        let path = within_prefix(&installed);
        // Folding makes a link such as lib64 -> lib lead to itself.
        if link_target(&file).is_some_and(|it| within_prefix(&it) == path) {
            continue;
        }
        if let Some(other) = files.insert(path.clone(), file.clone()) {
            let is_same = fs::read(&other).ok() == fs::read(&file).ok();
            ensure!(is_same, "the project installs {path:?} both in and outside {PREFIX}");
        }
    }
    if !files.iter().any(|(path, file)| built_files::is_code(path, file)) {
        let built = built_files::find(build_folders)?;
        if !built.is_empty() {
            println!(
                "-- stillmade: the project installs no program or library, so those that it built are returned"
            );
        }
        files.extend(built);
    }
    let reason = "the project installs nothing, and built no program or library";
    ensure!(!files.is_empty(), "{reason}; name its artifacts instead");
    packager::compile_settings_schemas(&mut files)?;
    packager::link_private_libraries(&mut files, root)?;
    write(&files, archive)
}

/// Packs the glue program, and every file of `/app` that a running program could need.
pub fn package(glue: &Path, archive: &Path) -> Result<()> {
    let mut files = list(PREFIX.as_ref())?;
    files.retain(|path, _| !is_only_for_builds(&path.to_string_lossy()));
    files.insert(glue.file_name().context("the glue has no name")?.into(), glue.into());
    write(&files, archive)
}

/// Debian's name for this kind of machine.
pub fn triplet() -> String {
    format!("{}-linux-gnu", std::env::consts::ARCH)
}

/// The date of every file of a sealed source, in seconds since 1970.
pub fn source_date() -> Result<u64> {
    Ok(std::env::var("SOURCE_DATE_EPOCH")?.parse()?)
}

/// Returns where a file belongs in the install tree. The usual prefixes and library folders are
/// folded into one, and a path outside them, such as `/etc/a`, stays whole.
fn within_prefix(installed: &Path) -> PathBuf {
    let mut path = installed.strip_prefix("/").unwrap_or(installed);
    // A rule that adds DESTDIR to a path which has it already installs below the root twice.
    for prefix in [INSTALL_ROOT, INSTALL_ROOT, PREFIX, "/usr/local", "/usr"] {
        path = path.strip_prefix(&prefix[1..]).unwrap_or(path);
    }
    // A program in /opt has a folder of its own, which is laid out as a prefix is.
    if let Some(own) = path.iter().nth(1).filter(|_| path.starts_with("opt")) {
        let is_own =
            path.iter().count() > 2 && !["bin", "lib", "share"].iter().any(|it| own == *it);
        let prefix = if is_own { Path::new("opt").join(own) } else { "opt".into() };
        path = path.strip_prefix(prefix).unwrap_or(path);
    }
    let libraries = ["lib64".into(), format!("lib/{}", triplet())];
    let library = libraries.iter().find_map(|it: &String| path.strip_prefix(it).ok());
    library.map_or(path.into(), |it| Path::new("lib").join(it).components().collect())
}

/// Returns the absolute path that a link leads to, without following any other link.
fn link_target(link: &Path) -> Option<PathBuf> {
    let mut target = PathBuf::new();
    for part in link.parent()?.join(fs::read_link(link).ok()?).components() {
        match part {
            Component::ParentDir => drop(target.pop()),
            _ => target.push(part),
        }
    }
    Some(target)
}

fn write(files: &BTreeMap<PathBuf, PathBuf>, archive: &Path) -> Result<()> {
    let mut builder = Builder::new(BufWriter::new(File::create(archive)?));
    for (path, file) in files {
        let (metadata, mut header) = (file.symlink_metadata()?, Header::new_gnu());
        header.set_mode(if metadata.permissions().mode() & 0o100 != 0 { 0o755 } else { 0o644 });
        header.set_mtime(source_date()?);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(if metadata.is_file() { metadata.len() } else { 0 });
        if metadata.is_file() {
            builder.append_data(&mut header, path, File::open(file)?)?;
        } else {
            let text =
                fs::read_link(file).with_context(|| format!("{path:?} is no file or link"))?;
            let leads_to = link_target(file).unwrap_or_default();
            let place = within_prefix(&leads_to);
            // The tree may be unpacked anywhere, so its links become relative, and follow the files
            // that were folded. A link into the runtime stays absolute, and the broker refuses it.
            let is_inside = match text.is_absolute() {
                true => {
                    text.starts_with(PREFIX)
                        || text.starts_with(INSTALL_ROOT)
                        || files.contains_key(&place)
                }
                false => text.iter().count() > 1 && leads_to.starts_with(INSTALL_ROOT),
            };
            let target = if is_inside { relative_link(path, &place) } else { text };
            header.set_entry_type(EntryType::Symlink);
            builder.append_link(&mut header, path, target)?;
        }
    }
    builder.into_inner()?.into_inner()?;
    Ok(())
}

/// Returns the text of a link at `path` that leads to `target`. Both are relative to the same folder.
fn relative_link(path: &Path, target: &Path) -> PathBuf {
    let folder = path.parent().unwrap_or(path);
    let shared = folder.iter().zip(target).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(shared).map(|_| "..".as_ref());
    let text = PathBuf::from_iter(up.chain(target.iter().skip(shared)));
    if text.as_os_str().is_empty() { ".".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_prefixes_fold_into_one() {
        let multiarch = format!("usr/lib/{}/a.so", triplet());
        for installed in [
            "app/lib/a.so",
            "opt/a/lib/a.so",
            "opt/lib/a.so",
            "/usr/local/lib64/a.so",
            "work/install/usr/lib/a.so",
            &multiarch,
        ] {
            assert_eq!(within_prefix(installed.as_ref()), Path::new("lib/a.so"));
        }
        assert_eq!(within_prefix("etc/usr/a".as_ref()), Path::new("etc/usr/a"));
        assert_eq!(relative_link("lib/x/a".as_ref(), "lib/b".as_ref()), Path::new("../b"));
    }
}
