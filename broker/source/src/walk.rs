//! Lists a commit's tree, and refuses what may not be sealed.

use std::collections::{BTreeMap, HashSet};

use gix_hash::ObjectId;
use gix_object::{Kind, TreeRefIter, tree::EntryKind};
use stillmade_protocol::{
    RelativePath, json,
    tree::{MAX_LINK_BYTES, MAX_NODES, MAX_PATH_TOTAL_BYTES},
    worker::{Data, Submodule},
};

use crate::{
    data,
    error::{Error, GitObject, MissingSubmodule, UntrustedText},
    limits::{Budget, MAX_PARSED_BYTES, MAX_SUBMODULES},
    links,
    node::Node,
    objects::ObjectStore,
    revision,
    submodules::{self, Declaration},
    url::Url,
};

const SUBMODULE_MODE: u16 = 0o160000;

/// Which parts of a commit are wanted.
#[derive(Clone, Copy, Default)]
pub struct Choice<'a> {
    /// The repository's own URL, against which relative submodule URLs are resolved.
    pub url: Option<&'a Url>,
    pub without_submodules: &'a [RelativePath],
    pub data: Option<&'a Data>,
}

#[derive(Default)]
pub struct Listing {
    /// The nodes are sorted by path.
    pub nodes: Vec<Node>,
    pub submodules: Vec<Submodule>,
    pub omitted: Vec<Submodule>,
    /// The targets of the links that lead out of the tree, by path. These links are still among the
    /// nodes, because a bundle needs them for the broker to verify where they lead.
    pub outside_links: BTreeMap<String, UntrustedText>,
}

/// The top repository, or a submodule.
struct Module {
    top: String,
    root: ObjectId,
    url: Option<Url>,
    store: String,
}

struct Walk<'a, O> {
    objects: &'a mut O,
    choice: Choice<'a>,
    listing: Listing,
    missing: Vec<MissingSubmodule>,
    node_count: Budget,
    path_bytes: Budget,
    submodule_count: Budget,
}

/// Lists every node below `root`. Only trees, links and `.gitmodules` are read, so a tree that
/// expands hugely is refused before any other file is copied.
pub fn list(
    objects: &mut impl ObjectStore,
    root: ObjectId,
    choice: Choice,
) -> Result<Listing, Error> {
    let mut walk = Walk {
        objects,
        choice,
        listing: Listing::default(),
        missing: Vec::new(),
        node_count: Budget::new(MAX_NODES, "files and folders"),
        path_bytes: Budget::new(MAX_PATH_TOTAL_BYTES, "bytes of paths and link targets"),
        submodule_count: Budget::new(MAX_SUBMODULES, "submodules"),
    };
    let mut modules =
        vec![Module { top: String::new(), root, url: choice.url.cloned(), store: String::new() }];
    while let Some(module) = modules.pop() {
        let first = walk.listing.nodes.len();
        walk.list_folders(&module)?;
        if choice.data.is_none() {
            modules.extend(walk.enter_submodules(&module, first)?);
        }
    }
    let Walk { objects, mut listing, missing, mut path_bytes, .. } = walk;
    if !missing.is_empty() {
        return Err(Error::Submodules(missing));
    }
    listing.nodes.sort_by(|a, b| a.path.cmp(&b.path));
    listing.submodules.sort_by(|a, b| a.path.cmp(&b.path));
    if let Some(data) = choice.data {
        listing.nodes = data::select(listing.nodes, data)?;
    }

    let mut targets = BTreeMap::new();
    for link in listing.nodes.iter().filter(|node| node.kind == EntryKind::Link) {
        let target = objects.read_as(&link.object(), Kind::Blob, MAX_LINK_BYTES)?;
        path_bytes.spend(target.len() as u64)?;
        targets.insert(link.path.as_str().as_bytes(), target);
    }
    let outside = links::find_outside(&targets)?.into_iter();
    listing.outside_links = outside
        .map(|(path, target)| (String::from_utf8_lossy(path).into(), UntrustedText::new(target)))
        .collect();
    Ok(listing)
}

impl<O: ObjectStore> Walk<'_, O> {
    fn list_folders(&mut self, module: &Module) -> Result<(), Error> {
        let mut folders = vec![(module.top.clone(), module.root)];
        while let Some((folder, id)) = folders.pop() {
            let tree = GitObject::new(id, &folder);
            let bytes = self.objects.read_as(&tree, Kind::Tree, MAX_PARSED_BYTES)?;
            let mut names = HashSet::new();
            for entry in TreeRefIter::from_bytes(&bytes, id.kind()) {
                let entry = entry.map_err(|_| tree.corrupt("the tree is malformed"))?;
                let path = join(&folder, entry.filename)?;
                self.node_count.spend(1)?;
                self.path_bytes.spend(path.as_str().len() as u64)?;
                let node = Node { path, kind: entry.mode.kind(), id: entry.oid.into() };
                let path = node.path.as_str();
                if !names.insert(entry.filename) {
                    return Err(Error::bad_path(path, "is given twice"));
                }
                match node.kind {
                    EntryKind::Tree => folders.push((path.into(), node.id)),
                    EntryKind::Commit if entry.mode.value() != SUBMODULE_MODE => {
                        return Err(node.object().corrupt("its mode is unknown"));
                    }
                    _ => {}
                }
                self.listing.nodes.push(node);
            }
        }
        Ok(())
    }

    /// Handles the submodule entries of `parent`, whose nodes start at index `first`. Each
    /// submodule is recorded as omitted or missing, or is returned to be listed next.
    fn enter_submodules(&mut self, parent: &Module, first: usize) -> Result<Vec<Module>, Error> {
        let is_gitlink = |node: &mut Node| node.kind == EntryKind::Commit;
        let gitlinks: Vec<_> = self.listing.nodes.extract_if(first.., is_gitlink).collect();
        if gitlinks.is_empty() {
            return Ok(Vec::new());
        }
        self.submodule_count.spend(gitlinks.len() as u64)?;
        let (declarations, mut modules) = (self.declarations(parent, first)?, Vec::new());
        for node in gitlinks {
            let local = node.path.as_str()[parent.top.len()..].trim_start_matches('/');
            let Declaration { name, url: text, is_skipped } =
                declarations.get(local).cloned().unwrap_or_default();
            let resolve =
                |text: &String| parent.url.as_ref().map_or(text.parse(), |it| it.join(text)).ok();
            let url = text.as_ref().and_then(resolve);
            let shown = url.as_ref().map(Url::to_string).or(text.map(json::shorten));
            let submodule =
                Submodule { path: node.path.clone(), url: shown, commit: node.id.to_string() };
            let store = format!("{}modules/{name}", parent.store);

            let is_excluded = |path: &RelativePath| *path == node.path || path.as_str() == "*";
            if is_skipped || self.choice.without_submodules.iter().any(is_excluded) {
                self.listing.omitted.push(submodule);
            } else if self.objects.has(node.id) {
                let commit =
                    self.objects.read_as(&node.object(), Kind::Commit, MAX_PARSED_BYTES)?;
                let root = revision::tree_of(&node.object(), &commit)?;
                modules.push(Module { top: node.path.to_string(), root, url, store: store + "/" });
                self.listing.submodules.push(submodule);
                let folder = Node { path: node.path.clone(), kind: EntryKind::Tree, id: root };
                self.listing.nodes.extend([node, folder]);
            } else {
                self.missing.push(MissingSubmodule { submodule, store: store.parse().ok() });
            }
        }
        Ok(modules)
    }

    fn declarations(
        &mut self,
        module: &Module,
        first: usize,
    ) -> Result<BTreeMap<String, Declaration>, Error> {
        let is_gitmodules = |node: &&Node| {
            node.path.split() == (&module.top, submodules::FILE) && node.object_kind() == Kind::Blob
        };
        let Some(file) = self.listing.nodes[first..].iter().find(is_gitmodules).map(Node::object)
        else {
            return Ok(BTreeMap::new());
        };
        let bytes = self.objects.read_as(&file, Kind::Blob, submodules::MAX_FILE_BYTES)?;
        // Git finds no URLs in a malformed file either. Each submodule is then reported as having
        // none.
        Ok(submodules::parse(&bytes).unwrap_or_default())
    }
}

fn join(folder: &str, name: &[u8]) -> Result<RelativePath, Error> {
    let path = [folder.as_bytes(), if folder.is_empty() { b"" } else { b"/" }, name].concat();
    check_name(name).and_then(|()| parse_path(&path)).map_err(|fault| Error::bad_path(&path, fault))
}

/// Checks one name of a path. The error is the fault, for [`Error::BadPath`].
pub fn check_name(name: &[u8]) -> Result<(), &'static str> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
        return Err("has a name that is empty, '.' or '..', or holds a '/'");
    }
    if name.eq_ignore_ascii_case(b".git") {
        return Err("has the name that Git keeps for itself");
    }
    Ok(())
}

/// Parses a path whose names have passed [`check_name`].
pub fn parse_path(path: &[u8]) -> Result<RelativePath, &'static str> {
    let text = str::from_utf8(path).map_err(|_| "is not UTF-8")?;
    text.parse().map_err(|_| "is past 2048 bytes, 64 levels, or 255 bytes in a name")
}
