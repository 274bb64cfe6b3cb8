//! Reads a local repository's refs and objects. No program is run, and the only setting taken from
//! the repository's configuration is its hash algorithm.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{ErrorKind, Read},
    iter,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gix_hash::{ObjectId, Prefix};
use gix_object::{Exists, Find, Kind};
use gix_odb::Header;
use gix_pack::cache::lru::MemoryCappedHashmap;
use gix_ref::{FullName, Target};
use stillmade_protocol::RelativePath;

use crate::{
    error::{Error, GitObject, RefNames, UntrustedText},
    limits::MAX_OBJECT_BYTES,
    objects::ObjectStore,
    revision,
};

const DELTA_CACHE_BYTES: usize = 96 << 20;
const CONFIG_BYTES: u64 = 1 << 20;
/// Git follows no more symbolic refs than this.
const MAX_SYMBOLIC_DEPTH: usize = 5;

pub struct Repository {
    objects: gix_odb::Handle,
    refs: gix_ref::file::Store,
    hash: gix_hash::Kind,
    /// Whether the refs are in Git's newer reftable format, which `gix-ref` cannot read. Such a
    /// repository seems to have no refs, so a commit must be named by its ID.
    has_reftable: bool,
    pub git_folder: PathBuf,
}

impl Repository {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        // A linked worktree, from `git worktree add`, has its own Git folder for HEAD. The file
        // `commondir` there names the main repository's Git folder, which has the objects, the
        // branches and the configuration. In any other repository, one folder has everything.
        let own = git_folder(folder)?;
        let main = gix_discover::path::from_plain_file(&own.join("commondir"));
        let main = main.transpose().map_err(unreadable)?.map(|path| own.join(path));
        let shared = main.as_ref().unwrap_or(&own);
        // These files are read whole, so a pipe or a device in the place of one would block
        // forever.
        for name in ["config", "packed-refs", "objects/info/alternates"] {
            if fs::metadata(shared.join(name)).is_ok_and(|file| !file.is_file()) {
                return Err(broken(format!("{name} is no file")));
            }
        }
        let hash = hash_kind(&shared.join("config"))?;
        let has_reftable = shared.join("reftable").is_dir();
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(MAX_OBJECT_BYTES as usize),
            ..Default::default()
        };
        let objects = gix_odb::at_opts(shared.join("objects"), hash, None, options)
            .map_err(unreadable)?
            .with_pack_cache(|| Box::new(MemoryCappedHashmap::new(DELTA_CACHE_BYTES)));
        let git_folder = own.clone();
        let refs = match main {
            Some(main) => gix_ref::file::Store::for_linked_worktree(own, main, hash),
            None => gix_ref::file::Store::at(own, hash),
        };
        Ok(Self { objects, refs, hash, has_reftable, git_folder })
    }

    /// The IDs of a commit and its tree.
    pub fn resolve(&mut self, revision: Option<&str>) -> Result<(ObjectId, ObjectId), Error> {
        match (revision::resolve(self, revision.unwrap_or("HEAD")), revision) {
            (Err(Error::UnknownRevision { .. }), _) if self.has_reftable => Err(Error::Reftable),
            (Err(Error::UnknownRevision { refs, .. }), None) => Err(Error::no_head(refs)),
            (resolved, _) => resolved,
        }
    }
}

impl ObjectStore for Repository {
    fn hash(&self) -> gix_hash::Kind {
        self.hash
    }

    fn reference(&self, name: &str) -> Result<Option<ObjectId>, Error> {
        // A ref is stored as a file, so a name that is too long for a file cannot exist. Looking
        // for that file would give an I/O error instead of "not found".
        let is_short_enough =
            name.split('/').all(|part| part.len() <= RelativePath::MAX_NAME_BYTES);
        let name = FullName::try_from(name).ok().filter(|_| is_short_enough && !self.has_reftable);
        let Some(mut name) = name else {
            return Ok(None);
        };
        for _ in 0..MAX_SYMBOLIC_DEPTH {
            let found = self.refs.try_find(name.as_ref()).map_err(unreadable)?;
            // `gix-ref` also tries other spellings of the name, so accept only an exact match.
            match found.filter(|found| found.name == name).map(|found| found.target) {
                None => return Ok(None),
                Some(Target::Object(id)) if id.kind() == self.hash => return Ok(Some(id)),
                Some(Target::Object(_)) => break,
                Some(Target::Symbolic(next)) => name = next,
            }
        }
        Err(broken(format!("the ref {name} is broken")))
    }

    /// The names serve only as hints in an error message, so a read error just cuts the list short.
    fn reference_names(&self) -> RefNames {
        let store = self.refs.iter().ok();
        let refs = store.iter().filter_map(|store| store.all().ok()).flatten();
        refs.map_while(Result::ok).map(|found| found.name.into_inner()).collect()
    }

    fn has(&self, id: ObjectId) -> bool {
        id.kind() == self.hash && self.objects.exists(&id)
    }

    fn revisions_with(&self, prefix: Prefix) -> Result<Vec<ObjectId>, Error> {
        let mut ids = HashSet::new();
        self.objects.lookup_prefix(prefix, Some(&mut ids)).map_err(unreadable)?;
        // Only a commit or a tag can be a revision, so drop the blobs and trees whose IDs share the
        // prefix. Keep an unreadable object, so that it is reported as corrupt instead of unknown.
        let kind = |id: &ObjectId| Some(self.objects.try_header(id).ok()??.kind());
        ids.retain(|id| !matches!(kind(id), Some(Kind::Blob | Kind::Tree)));
        Ok(ids.into_iter().collect())
    }

    fn read(&mut self, object: &GitObject, limit: u64) -> Result<(Kind, Vec<u8>), Error> {
        // Checking the size first would cost a second look-up for every object. Checking it after
        // the read is safe, because `alloc_limit_bytes` bounds what the read can allocate.
        let mut bytes = Vec::new();
        let kind = match self.objects.try_find(&object.id, &mut bytes) {
            Ok(found) => found.ok_or_else(|| Error::MissingObject(object.clone()))?.kind,
            Err(error) => {
                // An object over the allocation limit ends up here too, and is not corrupt.
                if let Ok(Some(header)) = self.objects.try_header(&object.id) {
                    object.check_size(header.size(), limit)?;
                }
                return Err(object.corrupt(describe(&error)));
            }
        };
        object.check_size(bytes.len() as u64, limit)?;
        match gix_object::compute_hash(self.hash, kind, &bytes) {
            Ok(id) if id == object.id => Ok((kind, bytes)),
            Ok(_) => Err(Error::HashMismatch(object.clone())),
            // Hashing fails only if it detects content that was crafted to have the same SHA-1 as
            // some other content.
            Err(_) => Err(object.corrupt("it is half of a SHA-1 collision")),
        }
    }
}

/// Finds the Git folder, which holds HEAD: `.git`, the folder that a `.git` file names, or `folder`
/// itself in a bare repository.
fn git_folder(folder: &Path) -> Result<PathBuf, Error> {
    let text = |path: &Path| UntrustedText::new(path.as_os_str().as_bytes());
    let given = folder.canonicalize().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NotARepository(text(folder)),
        _ => unreadable(error),
    })?;
    let mut dot_git = given.join(".git");
    if dot_git.is_file() {
        dot_git = gix_discover::path::from_gitdir_file(&dot_git).map_err(unreadable)?;
    }
    for candidate in [&dot_git, &given] {
        match fs::metadata(candidate.join("HEAD")) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(unreadable(error));
            }
            Ok(head) if head.is_file() && is_store(candidate) => return Ok(candidate.clone()),
            _ => {}
        }
    }
    // If the folder is inside a repository, the error names the repository's top folder.
    let above = given.ancestors().skip(1).find(|above| above.join(".git").exists());
    Err(match above.and_then(|above| Some((above, given.strip_prefix(above).ok()?))) {
        Some((top, subdir)) => Error::Subfolder { top: text(top), subdir: text(subdir) },
        None => Error::NotARepository(text(folder)),
    })
}

fn is_store(folder: &Path) -> bool {
    folder.join("objects").is_dir() || folder.join("commondir").is_file()
}

/// Reads the hash algorithm, which only the configuration records. A false setting is harmless,
/// because every object then fails its hash check.
fn hash_kind(config: &Path) -> Result<gix_hash::Kind, Error> {
    let mut bytes = Vec::new();
    match File::open(config).and_then(|file| file.take(CONFIG_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(unreadable(error)),
        _ => {}
    }
    let text = String::from_utf8_lossy(&bytes).to_ascii_lowercase().replace([' ', '\t'], "");
    let is_sha256 = text.lines().any(|line| line == "objectformat=sha256");
    Ok(if is_sha256 { gix_hash::Kind::Sha256 } else { gix_hash::Kind::Sha1 })
}

fn unreadable(error: impl std::error::Error + 'static) -> Error {
    broken(describe(&error))
}

fn broken(reason: String) -> Error {
    Error::UnreadableRepository(UntrustedText::new(reason))
}

fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
