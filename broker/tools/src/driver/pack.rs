//! Packs a tree into one tar file, whose bytes follow from the files alone.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use stillmade_formats::build::is_only_for_builds;
use tar::{Builder, EntryType, Header};

pub const PREFIX: &str = "/app";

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

/// `root` stands for `/`. What a project installs outside its prefix keeps its whole path.
pub fn install_tree(root: &Path, archive: &Path) -> Result<()> {
    let mut files = BTreeMap::new();
    for (path, file) in list(root)? {
        let path = within_prefix(&Path::new("/").join(path));
        let is_new = files.insert(path.clone(), file).is_none();
        ensure!(is_new, "the project installs {path:?} both in and outside {PREFIX}");
    }
    ensure!(!files.is_empty(), "the project installs nothing; name its artifacts instead");
    write(&files, archive)
}

/// Packs the glue program, and every file of `/app` that a running program could need.
pub fn package(glue: &Path, archive: &Path) -> Result<()> {
    let mut files = list(PREFIX.as_ref())?;
    files.retain(|path, _| !is_only_for_builds(&path.to_string_lossy()));
    files.insert(glue.file_name().context("the glue has no name")?.into(), glue.into());
    write(&files, archive)
}

fn within_prefix(absolute: &Path) -> PathBuf {
    absolute.strip_prefix(PREFIX).or(absolute.strip_prefix("/")).unwrap_or(absolute).into()
}

fn write(files: &BTreeMap<PathBuf, PathBuf>, archive: &Path) -> Result<()> {
    let mut builder = Builder::new(BufWriter::new(File::create(archive)?));
    for (path, file) in files {
        let (metadata, mut header) = (file.symlink_metadata()?, Header::new_gnu());
        header.set_mode(if metadata.permissions().mode() & 0o100 != 0 { 0o755 } else { 0o644 });
        header.set_mtime(std::env::var("SOURCE_DATE_EPOCH")?.parse()?);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(if metadata.is_file() { metadata.len() } else { 0 });
        if metadata.is_file() {
            builder.append_data(&mut header, path, File::open(file)?)?;
        } else {
            let mut target =
                fs::read_link(file).with_context(|| format!("{path:?} is no file or link"))?;
            // The tree may be unpacked anywhere, so its links become relative. A link into the
            // runtime stays absolute, and the broker refuses it.
            if target.starts_with(PREFIX)
                || target.is_absolute() && files.contains_key(&within_prefix(&target))
            {
                let to_top: PathBuf = path.iter().skip(1).map(|_| "..").collect();
                target = to_top.join(within_prefix(&target));
            }
            header.set_entry_type(EntryType::Symlink);
            builder.append_link(&mut header, path, target)?;
        }
    }
    builder.into_inner()?.into_inner()?;
    Ok(())
}
