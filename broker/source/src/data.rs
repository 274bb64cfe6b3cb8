//! Selects a data dependency from a commit: whole folders of ordinary files, with the licence
//! notices that cover them.

use gix_object::tree::EntryKind;
use stillmade_protocol::{RelativePath, json, worker::Data};

use crate::{
    error::{Error, UntrustedText},
    node::Node,
};

const MAX_PATHS: usize = 64;
const MAX_VARIABLE_BYTES: usize = 64;
const SENSITIVE_NAMES: &[&str] = &[
    ".aws",
    ".azure",
    ".docker",
    ".env",
    ".git-credentials",
    ".gnupg",
    ".htpasswd",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    "credentials",
    "credentials.json",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "secrets",
];
const SENSITIVE_ENDINGS: &[&str] = &[".jks", ".kdbx", ".key", ".keystore", ".p12", ".pem", ".pfx"];
/// A data dependency may not set these variables, because they choose what code runs.
const RESERVED_VARIABLES: &[&str] = &["BASH_ENV", "ENV", "HOME", "PATH"];
const RESERVED_PREFIXES: &[&str] = &["GCONV_", "LD_", "NODE_", "PERL", "PYTHON"];

/// Checks the parts of a request that need no repository, so that a bad request fails before a
/// fetch.
pub fn validate(Data { trees, notices, variable, path, .. }: &Data) -> Result<(), json::Error> {
    let is_allowed = |name: &String| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.len() <= MAX_VARIABLE_BYTES
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !RESERVED_PREFIXES.iter().any(|it| name.starts_with(it))
            && !RESERVED_VARIABLES.contains(&name.as_str())
    };
    let refuse = |field, reason| Err(json::Error::new(field, reason));
    if !(1..=MAX_PATHS).contains(&trees.len()) {
        refuse("trees", format!("name 1 to {MAX_PATHS}"))
    } else if notices.iter().flatten().count() > MAX_PATHS {
        refuse("notices", format!("name at most {MAX_PATHS}"))
    } else if !variable.iter().all(is_allowed) {
        let rule = format!("up to {MAX_VARIABLE_BYTES} ASCII letters, digits and '_'");
        let reserved = format!("{RESERVED_VARIABLES:?}, and no start among {RESERVED_PREFIXES:?}");
        refuse("variable", format!("use {rule}, none of {reserved}"))
    } else if path.is_some() && variable.is_none() {
        refuse("path", "it needs a variable".into())
    } else {
        Ok(())
    }
}

/// Whether a file's name or its folder's name marks the file as a licence notice.
pub fn is_notice(path: &RelativePath) -> bool {
    const STEMS: [&str; 7] =
        ["licence", "license", "copying", "copyright", "notice", "unlicense", "ofl"];
    const CODE: [&str; 12] =
        ["c", "cc", "cmake", "cpp", "go", "h", "hpp", "in", "js", "py", "rs", "sh"];
    let lower = path.as_str().to_ascii_lowercase();
    let mut names = lower.rsplit('/');
    let (name, folder) = (names.next().unwrap_or_default(), names.next());
    let is_code = name.rsplit_once('.').is_some_and(|(_, ending)| CODE.contains(&ending));
    let has_stem =
        name.split(['.', '-', '_']).any(|word| STEMS.contains(&word.trim_end_matches('s')));
    !is_code && (has_stem || folder == Some("licenses"))
}

/// Keeps the selected files. Every folder is kept too, because Git's tree objects prove that no
/// selected file is missing.
pub(crate) fn select(mut nodes: Vec<Node>, data: &Data) -> Result<Vec<Node>, Error> {
    let named = || data.trees.iter().chain(data.notices.iter().flatten());
    let within = |path: &RelativePath, top: &RelativePath| path == top || path.is_below(top);
    let covers = |notice: &RelativePath| {
        let lower = notice.split().0.to_ascii_lowercase();
        let folder =
            &notice.as_str()[..lower.trim_end_matches("licenses").trim_end_matches('/').len()];
        folder.is_empty() || data.trees.iter().any(|tree| tree.folders().any(|it| it == folder))
    };
    // A licence that was committed from Windows often has the executable bit.
    for node in nodes.iter_mut().filter(|it| it.kind == EntryKind::BlobExecutable) {
        if is_notice(&node.path) && covers(&node.path) {
            node.kind = EntryKind::Blob;
        }
    }
    nodes.retain(|Node { path, kind, .. }| match kind {
        EntryKind::Tree => true,
        EntryKind::Commit => named().any(|top| within(path, top) || top.is_below(path)),
        EntryKind::Blob if is_notice(path) && covers(path) => true,
        _ => named().any(|top| within(path, top)),
    });
    let files = || nodes.iter().filter(|node| node.kind != EntryKind::Tree);
    for Node { path, kind, .. } in files() {
        let fault = match kind {
            EntryKind::BlobExecutable => "is executable",
            EntryKind::Link => "is a link",
            EntryKind::Commit => "is a submodule; select from that repository",
            _ if is_sensitive(path) => "is named like a key or a password file",
            _ => continue,
        };
        return Err(refuse(path, fault));
    }
    let is_absent = |top: &&RelativePath| !files().any(|it| within(&it.path, top));
    if let Some(absent) = named().chain(&data.path).find(is_absent) {
        return Err(refuse(absent, "is not among the files"));
    }
    if data.notices.as_ref().is_none_or(Vec::is_empty) && !files().any(|it| is_notice(&it.path)) {
        return Err(refuse(&data.trees[0], "has no licence file in or above it; name its notice"));
    }
    Ok(nodes)
}

/// Checks a file's first bytes, because a program can be committed without its executable bit.
pub(crate) fn check_content(
    path: &RelativePath,
    head: &[u8],
    is_pointer: bool,
) -> Result<(), Error> {
    match head {
        [0x7f, b'E', b'L', b'F', ..] => Err(refuse(path, "is an ELF binary")),
        _ if is_pointer => Err(refuse(path, "is only a Git LFS pointer")),
        _ => Ok(()),
    }
}

pub fn is_sensitive(path: &RelativePath) -> bool {
    path.as_str().to_ascii_lowercase().split('/').any(|name| {
        SENSITIVE_NAMES.contains(&name)
            || name.starts_with(".env.")
            || SENSITIVE_ENDINGS.iter().any(|ending| name.ends_with(ending))
    })
}

fn refuse(path: &RelativePath, fault: &'static str) -> Error {
    Error::NotData { path: UntrustedText::new(path.as_str()), fault }
}
