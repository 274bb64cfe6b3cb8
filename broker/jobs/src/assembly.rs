//! Makes a package of a build's install tree and an adapter's files.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Read, Seek, SeekFrom, Write},
};

use serde_json::json;
use stillmade_package::ensure;
use stillmade_protocol::{
    Digest, RelativePath,
    build::is_only_for_builds,
    tree::{Builder, Entry, Kind, MAX_NODES},
    worker::{Error, Object},
};
use stillmade_source::{Files, Links};
use stillmade_store::{NewTree, Store};

use crate::{packages, sources};

enum FileContent<'a> {
    Installed(&'a Entry),
    Text(&'a str),
}

/// Seals the package, and fills in the manifest's list of files. A link becomes a copy of its
/// target, because a package holds only regular files.
pub fn assemble(
    store: &Store,
    mut manifest: Object,
    install_tree: Digest,
    is_wanted: impl Fn(&Entry) -> bool,
    texts: &BTreeMap<RelativePath, String>,
) -> Result<Digest, Error> {
    let installed = sources::open(store, install_tree)?;
    let (mut links, mut files) = (Links::of(&installed)?, BTreeMap::new());
    for entry in installed.inventory.entries().iter().filter(|it| is_wanted(it)) {
        let copies = copies_for(&installed, &mut links, entry)?.into_iter();
        let kept = copies.filter(|(path, _)| !is_only_for_builds(path.as_str()));
        files.extend(kept.map(|(path, it)| (path, FileContent::Installed(it))));
        let fits = files.len() as u64 <= MAX_NODES;
        ensure(fits, "files", format_args!("there are more than {MAX_NODES}"))?;
    }
    for (path, text) in texts {
        let is_new = files.insert(path.clone(), FileContent::Text(text)).is_none();
        ensure(is_new, "files", format!("the build installs {path:?} too"))?;
    }
    manifest.insert("files".into(), json!(Vec::from_iter(files.keys())));
    let (parsed, own) = packages::check_manifest(&manifest)?;
    for (path, text) in &own {
        let is_new = files.insert(path.clone(), FileContent::Text(text)).is_none();
        ensure(is_new, "files", format!("{path:?} is the worker's to add"))?;
    }

    let offsets: BTreeMap<_, _> =
        installed.inventory.located().map(|(it, at)| (&it.path, at)).collect();
    let (mut stored, mut contents) =
        (store.content.tree(install_tree)?.contents, store.content.tree_file()?);
    let (mut builder, mut output) = (Builder::default(), BufWriter::new(&mut contents));
    for (path, content) in files {
        let (bytes, length, executable): (Box<dyn Read>, _, _) = match content {
            FileContent::Text(text) => {
                (Box::new(text.as_bytes()), text.len() as u64, text.starts_with("#!/"))
            }
            FileContent::Installed(entry) => {
                stored.seek(SeekFrom::Start(offsets[&entry.path]))?;
                (Box::new(&stored), entry.length, entry.executable)
            }
        };
        let added = builder.add(path, Kind::File, executable, length, bytes, &mut output);
        added.map_err(|error| crate::files::refusal("files", error))?;
    }
    output.flush()?;
    drop(output);
    let package = store.content.seal(NewTree { inventory: builder.finish(), contents })?;
    packages::record(store, package, &parsed, &manifest).map(|()| package)
}

/// Returns the regular files that replace an entry. A link to a folder is replaced by every file in
/// the folder; links to further folders are not followed.
fn copies_for<'a>(
    files: &'a Files,
    links: &mut Links,
    entry: &Entry,
) -> Result<Vec<(RelativePath, &'a Entry)>, Error> {
    let Some(target) = links.resolve(&entry.path)? else { return Ok(Vec::new()) };
    if let Some(file) = files.inventory.find(&target) {
        return Ok(vec![(entry.path.clone(), file)]);
    }
    let (folder, mut copies) = (format!("{target}/"), Vec::new());
    // The entries are sorted by path, so a folder's entries are adjacent.
    let entries = files.inventory.entries();
    for inner in &entries[entries.partition_point(|it| it.path.as_str() < folder.as_str())..] {
        let Some(rest) = inner.path.as_str().strip_prefix(&folder) else { break };
        let path = format!("{}/{rest}", entry.path).parse();
        let path = path.map_err(|reason| Error::invalid("files", reason))?;
        let file = links.resolve(&inner.path)?.and_then(|it| files.inventory.find(&it));
        copies.extend(file.map(|it| (path, it)));
    }
    Ok(copies)
}
