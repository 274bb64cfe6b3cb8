//! Finds the files of the original program, which the review hides to prove that the adapter needs
//! them.

use std::collections::BTreeSet;

use stillmade_jobs::packages::installed_by;
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, RelativePath,
    worker::{Error, GLUE_FILE},
};
use stillmade_receipt::Predicate;
use stillmade_store::{ReviewBasis, Store};

use crate::plan::launch::in_app;

/// The paths are passed as a command's arguments, so their number is limited.
const MAX_PATHS: usize = 1000;

/// Returns the digests of the files that a build made of the original's source.
pub fn built_files(store: &Store, build: Option<&Predicate>) -> Result<BTreeSet<Digest>, Error> {
    let Some(build) = build else { return Ok(BTreeSet::new()) };
    let mut built = installed_by(store, build)?;
    built.extend(build.files.iter().map(|it| it.sha256));
    // The glue is compiled from the plan's own files, so it is not part of the original program.
    let is_glue_build = build.bindings.build.is_some();
    for file in build.files.iter().filter(|it| is_glue_build && it.path.as_str() == GLUE_FILE) {
        built.remove(&file.sha256);
    }
    Ok(built)
}

/// The baseline's list comes first, because a plan could name a decoy file that only its adapter reads.
pub fn named(basis: &ReviewBasis) -> &[String] {
    let given = basis.baseline.as_ref().and_then(|it| it.program.as_ref());
    given.filter(|it| !it.is_empty()).unwrap_or(&basis.program)
}

/// Whether `path`, as a job sees it, is a package's file or one of the file's folders.
pub fn covers(path: &str, file: &RelativePath) -> bool {
    format!("{}/", in_app(file)).starts_with(&format!("{}/", path.trim_end_matches('/')))
}

/// Returns the paths as a job sees them. Copies are included, since a library is often installed under
/// several names.
pub fn find(
    store: &Store,
    package: Digest,
    basis: &ReviewBasis,
    build: Option<&Predicate>,
) -> Result<Vec<String>, Error> {
    let app = TreeMount::App.path();
    let files = Vec::from_iter(store.content.tree(package)?.inventory.files());
    let built = built_files(store, build)?;
    let mut paths =
        BTreeSet::from_iter(named(basis).iter().map(|it| it.trim_end_matches('/').to_owned()));
    let refuse =
        |path: &str, reason: &str| Error::invalid("baseline.program", format!("{path:?} {reason}"));

    let mut contents = if paths.is_empty() { built.clone() } else { BTreeSet::new() };
    for path in &paths {
        let below_root = path.strip_prefix('/').and_then(|it| it.parse::<RelativePath>().ok());
        below_root.ok_or_else(|| refuse(path, "is not a plain absolute path"))?;
        let covered = Vec::from_iter(files.iter().filter(|it| covers(path, &it.path)));
        if path == app || path.starts_with(&format!("{app}/")) && covered.is_empty() {
            return Err(refuse(path, "is not a file or folder within the package"));
        }
        if build.is_some() && covered.iter().any(|it| !built.contains(&it.sha256)) {
            return Err(refuse(path, "holds a file that the package's build did not make"));
        }
        contents.extend(covered.iter().map(|it| it.sha256));
    }
    let copies = files.iter().filter(|it| it.length > 0 && contents.contains(&it.sha256));
    let copies = copies.filter(|file| !paths.iter().any(|path| covers(path, &file.path)));
    paths.extend(Vec::from_iter(copies.map(|it| in_app(&it.path))));
    if paths.len() > MAX_PATHS {
        let reason = format!("the program has more than {MAX_PATHS} files; name its folders");
        return Err(Error::invalid("baseline.program", reason));
    }
    Ok(paths.into_iter().collect())
}
