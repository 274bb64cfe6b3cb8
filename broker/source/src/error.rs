//! Why a source is refused.

use std::{fmt, io};

use gix_hash::ObjectId;
use stillmade_protocol::{
    RelativePath, tree,
    worker::{self, Submodule},
};

const REMAKE: &str = "make it with `git bundle create FILE HEAD`";

/// Hosts branch on an error's cause, which is its variant's name in kebab case. A released cause
/// never changes.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Error {
    #[error("the file is not a Git bundle: {0}; {REMAKE}")]
    NotABundle(&'static str),
    #[error("the bundle needs {0}, which is not supported; {REMAKE}")]
    UnsupportedFormat(UntrustedText),
    #[error("the bundle is damaged: {damage}{}; copy it again, or {REMAKE}", describe_lost_path(.path))]
    CorruptBundle { damage: Damage, path: Option<UntrustedText> },
    #[error(
        "the bundle lacks {0}, and was made from a range or with a filter; {REMAKE}, \
         with no range and no --filter"
    )]
    IncompleteBundle(GitObject),
    #[error("{0} is not a Git repository; name the top of one, or a bundle")]
    NotARepository(UntrustedText),
    #[error("the folder is inside the repository {top}; name that, and use --subdir {subdir}")]
    #[strum(serialize = "not-a-repository")]
    Subfolder { top: UntrustedText, subdir: UntrustedText },
    #[error("cannot read the repository: {0}; check its permissions, and run `git fsck`")]
    UnreadableRepository(UntrustedText),
    #[error("the repository's refs are in a reftable, which is not supported; give a commit ID")]
    #[strum(serialize = "unsupported-format")]
    Reftable,
    #[error("the source has no commits; commit the files first")]
    NoCommits,
    #[error("the source has no HEAD; name a commit, or one of {0}")]
    RevisionNeeded(RefNames),
    #[error("the source has no commit, branch or tag {revision}; its refs are {refs}")]
    UnknownRevision { revision: UntrustedText, refs: RefNames },
    #[error("{revision} is ambiguous; name one of {candidates}")]
    AmbiguousRevision { revision: UntrustedText, candidates: RefNames },
    #[error("the revision leads to a {0}; name a commit")]
    NotACommit(gix_object::Kind),
    #[error("the repository lacks {0}; fetch it, or clone again without --filter")]
    MissingObject(GitObject),
    #[error("no content matches the hash of {0}: it was altered or left out; get a fresh copy")]
    HashMismatch(GitObject),
    #[error("{object} is corrupt: {fault}; run `git fsck`, or get a fresh copy")]
    CorruptObject { object: GitObject, fault: UntrustedText },
    #[error("the path {path} {fault}; rename or remove it")]
    BadPath { path: UntrustedText, fault: &'static str },
    #[error("the link {path} to {target} {fault}; make it relative, and point it inside the tree")]
    BadLink { path: UntrustedText, target: UntrustedText, fault: &'static str },
    #[error(
        "the source lacks the submodule {}{}; run `git submodule update --init --recursive`, \
         give its bundle, or leave it out with --without-submodule",
        .0[0],
        if .0.len() > 1 { format!(", and {} more", .0.len() - 1) } else { String::new() },
    )]
    #[strum(serialize = "submodule")]
    Submodules(Vec<MissingSubmodule>),
    #[error("{path} cannot be a data dependency: it {fault}")]
    NotData { path: UntrustedText, fault: &'static str },
    #[error("cannot edit {path}: {fault}")]
    BadEdit { path: UntrustedText, fault: EditFault },
    #[error("the file is not a sound tar, tar.gz or ZIP archive: {0}")]
    BadArchive(UntrustedText),
    #[error(
        "an archive is only a preview, since export rules can leave files out; name the repository that backs it"
    )]
    #[strum(serialize = "preview-only")]
    Preview,
    #[error("the source is past the limit of {limit} {unit}; leave out history or files")]
    TooLarge { limit: u64, unit: &'static str },
    #[error("{object} is larger than the limit of {limit} bytes; leave it out of the commit")]
    #[strum(serialize = "too-large")]
    ObjectTooLarge { object: GitObject, limit: u64 },
    #[error("cannot {step}: {source}")]
    Io { step: &'static str, source: io::Error },
}

/// Why an edit cannot be applied. A variant's name gives the cause, as it does in [`Error`].
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[error("{0}")]
pub enum EditFault {
    EditUnmatched(String),
    EditStale(String),
    EditAmbiguous(String),
    TooLarge(String),
}

impl Error {
    pub fn cause(&self) -> &'static str {
        match self {
            Self::BadEdit { fault, .. } => fault.into(),
            _ => self.into(),
        }
    }

    /// Returns the path in the repository that caused the error, if there is one.
    pub fn path(&self) -> Option<&str> {
        let path = match self {
            Self::BadPath { path, .. }
            | Self::BadLink { path, .. }
            | Self::NotData { path, .. }
            | Self::BadEdit { path, .. } => path,
            Self::Submodules(missing) => return Some(missing[0].submodule.path.as_str()),
            Self::CorruptBundle { path, .. } => path.as_ref()?,
            Self::IncompleteBundle(object)
            | Self::MissingObject(object)
            | Self::HashMismatch(object)
            | Self::CorruptObject { object, .. }
            | Self::ObjectTooLarge { object, .. } => object.path.as_ref()?,
            _ => return None,
        };
        Some(&path.0)
    }

    /// Whether the worker's own I/O failed, as opposed to the source being bad.
    pub fn is_worker_fault(&self) -> bool {
        matches!(self, Self::Io { .. })
    }

    pub(crate) fn bad_path(path: impl AsRef<[u8]>, fault: &'static str) -> Self {
        Self::BadPath { path: UntrustedText::new(path), fault }
    }

    /// The error for a source without HEAD, when no revision was named.
    pub(crate) fn no_head(refs: RefNames) -> Self {
        if refs.0.is_empty() { Self::NoCommits } else { Self::RevisionNeeded(refs) }
    }

    pub(crate) fn io(step: &'static str) -> impl Fn(io::Error) -> Self + Copy {
        move |source| Self::Io { step, source }
    }
}

impl From<Error> for worker::Error {
    fn from(error: Error) -> Self {
        let (cause, path) = (error.cause().into(), error.path().map(String::from));
        match error {
            Error::Io { step, source } => {
                io::Error::new(source.kind(), format!("cannot {step}: {source}")).into()
            }
            _ => Self::SourceRefused { cause, path, reason: error.to_string() },
        }
    }
}

impl From<tree::Error> for Error {
    fn from(error: tree::Error) -> Self {
        match error {
            tree::Error::Order(path) => Self::bad_path(path.as_str(), "is given twice"),
            tree::Error::FileAndFolder(path) => Self::bad_path(path, "is both a file and a folder"),
            tree::Error::EntryTooLarge { limit, .. } => {
                Self::TooLarge { limit, unit: "bytes in one file" }
            }
            tree::Error::TreeTooLarge { limit, unit } => Self::TooLarge { limit, unit },
            tree::Error::Io(source) => Self::Io { step: "write the sealed tree", source },
        }
    }
}

/// Untrusted text, which is shown quoted, escaped and cut.
#[derive(Clone, Debug)]
pub struct UntrustedText(String);

impl UntrustedText {
    const KEPT_BYTES: usize = 4096;
    const SHOWN_BYTES: usize = 300;

    pub(crate) fn new(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        Self(String::from_utf8_lossy(&bytes[..bytes.len().min(Self::KEPT_BYTES)]).into())
    }
}

impl fmt::Display for UntrustedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(Self::SHOWN_BYTES));
        write!(f, "{shown:?}{}", if rest.is_empty() { "" } else { "…" })
    }
}

/// The first few names of a list, to show in a message.
#[derive(Debug)]
pub struct RefNames(Vec<UntrustedText>);

impl RefNames {
    const SHOWN: usize = 20;
}

impl<T: AsRef<[u8]>> FromIterator<T> for RefNames {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        Self(names.into_iter().take(Self::SHOWN + 1).map(UntrustedText::new).collect())
    }
}

impl fmt::Display for RefNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.0.iter().take(Self::SHOWN).map(UntrustedText::to_string).collect();
        write!(f, "[{}{}]", shown.join(", "), if self.0.len() > Self::SHOWN { ", …" } else { "" })
    }
}

/// A Git object, and its path unless it is a commit, a tag or the top tree.
#[derive(Clone, Debug)]
pub struct GitObject {
    pub(crate) id: ObjectId,
    pub(crate) path: Option<UntrustedText>,
}

impl GitObject {
    pub(crate) fn new(id: ObjectId, path: &str) -> Self {
        Self { id, path: (!path.is_empty()).then(|| UntrustedText::new(path)) }
    }

    pub(crate) fn corrupt(&self, fault: impl AsRef<[u8]>) -> Error {
        Error::CorruptObject { object: self.clone(), fault: UntrustedText::new(fault) }
    }

    pub(crate) fn check_size(&self, size: u64, limit: u64) -> Result<(), Error> {
        if size > limit {
            return Err(Error::ObjectTooLarge { object: self.clone(), limit });
        }
        Ok(())
    }
}

impl fmt::Display for GitObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "{path} (object {})", self.id),
            None => write!(f, "object {}", self.id),
        }
    }
}

/// A submodule whose commit is in none of the given bundles or repositories.
#[derive(Debug)]
pub struct MissingSubmodule {
    pub submodule: Submodule,
    /// Where Git would keep the submodule's objects, relative to the top repository's `.git`
    /// folder.
    pub(crate) store: Option<RelativePath>,
}

impl fmt::Display for MissingSubmodule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Submodule { path, url, commit } = &self.submodule;
        write!(f, "{} at commit {commit}", UntrustedText::new(path.as_str()))?;
        url.iter().try_for_each(|url| write!(f, " of {}", UntrustedText::new(url)))
    }
}

/// What is wrong in a bundle's pack, and where in the file.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{fault} at byte {offset}")]
pub struct Damage {
    pub(crate) fault: &'static str,
    pub(crate) offset: u64,
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::CorruptBundle { damage, path: None }
    }
}

fn describe_lost_path(path: &Option<UntrustedText>) -> String {
    path.as_ref().map_or(String::new(), |path| format!(", and nothing matches the hash of {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_keep_their_released_names() {
        let text = || UntrustedText::new("");
        let edit = |fault: fn(String) -> EditFault| Error::BadEdit {
            path: text(),
            fault: fault("".into()),
        };
        for (error, cause) in [
            (Error::UnsupportedFormat(text()), "unsupported-format"),
            (Error::Reftable, "unsupported-format"),
            (Error::NotABundle(""), "not-a-bundle"),
            (Error::NotData { path: text(), fault: "" }, "not-data"),
            (Error::BadArchive(text()), "bad-archive"),
            (Error::Preview, "preview-only"),
            (edit(EditFault::EditUnmatched), "edit-unmatched"),
            (edit(EditFault::EditStale), "edit-stale"),
            (edit(EditFault::EditAmbiguous), "edit-ambiguous"),
            (edit(EditFault::TooLarge), "too-large"),
        ] {
            assert_eq!(error.cause(), cause);
        }
    }
}
