//! Bytes on their way to and from the supervisor, which takes and gives one file of them.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::fd::AsFd,
    sync::Arc,
};

use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, RelativePath,
    supervisor::{Request, Stage},
    tree::Inventory,
    varlink::Client,
    worker::OutputFile,
};
use stillmade_store::Store;

use crate::{Bytes, Captured, Setback, Tree, live::Live};

/// Even with the longest paths, all escaped, a batch fits in one message.
const STAGE_BATCH_ENTRIES: usize = 256;

pub async fn stage(
    supervisor: &mut Client<Request>,
    store: &Arc<Store>,
    mount: TreeMount,
    tree: Tree,
    live: &Live,
) -> Result<(), Setback> {
    let tree = store.with(|store| Outbound::open(store, tree)).await?;
    let digest = tree.digest;
    let request =
        |entries: &[_], last| Stage { mount, tree: digest, entries: entries.into(), last };
    if tree.is_costly()
        && supervisor.call_with(&request(&[], false), &[tree.contents.as_fd()]).await?.staged
    {
        return Ok(());
    }
    let tree = store.with(|_| tree.fill()).await?;
    let mut rest = tree.inventory.entries();
    loop {
        live.is_wanted()?;
        let batch;
        (batch, rest) = rest.split_at(rest.len().min(STAGE_BATCH_ENTRIES));
        if supervisor
            .call_with(&request(batch, rest.is_empty()), &[tree.contents.as_fd()])
            .await?
            .staged
        {
            return Ok(());
        }
    }
}

/// A tree to stage. For a loose one, `contents` is empty until it is filled.
struct Outbound {
    digest: Digest,
    inventory: Inventory,
    contents: File,
    loose: Vec<(OutputFile, Bytes)>,
}

impl Outbound {
    fn open(store: &Store, tree: Tree) -> io::Result<Self> {
        match tree {
            Tree::Stored(digest) => {
                let stillmade_store::Tree { inventory, contents } = store.content.tree(digest)?;
                Ok(Self { digest, inventory, contents, loose: Vec::new() })
            }
            Tree::Loose(mut loose) => {
                loose.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
                let files = loose.iter().map(|(file, _)| file.clone());
                let inventory = Inventory::of(files).map_err(io::Error::other)?;
                let contents = tempfile::tempfile_in(store.content.incoming())?;
                Ok(Self { digest: inventory.write(io::sink())?, inventory, contents, loose })
            }
        }
    }

    /// Whether filling it is enough work to ask first if the supervisor has the tree.
    fn is_costly(&self) -> bool {
        self.loose.iter().any(|(_, bytes)| matches!(bytes, Bytes::At(_)))
    }

    /// The supervisor hashes its copy, so a stored file that has changed is found there.
    fn fill(mut self) -> io::Result<Self> {
        for (file, bytes) in self.loose.drain(..) {
            let copied = match bytes {
                Bytes::Inline(text) => self.contents.write_all(text.as_bytes()),
                Bytes::At(path) => File::open(path)
                    .and_then(|source| io::copy(&mut source.take(file.length), &mut self.contents))
                    .map(drop),
            };
            copied.map_err(|it| io::Error::new(it.kind(), format!("{:?}: {it}", file.path)))?;
        }
        Ok(self)
    }
}

/// What one freeze took: the files, by their paths below `/work`, and their bytes in that order.
pub struct Inbound {
    pub files: Vec<OutputFile>,
    pub bytes: File,
}

impl Inbound {
    /// Gives each file a blob, and its name relative to `folder`. Also returns the report.
    pub fn store(
        mut self,
        store: &Store,
        folder: Option<&str>,
        report_path: Option<&RelativePath>,
    ) -> io::Result<(Captured, Option<Vec<u8>>)> {
        let prefix = folder.map(|folder| format!("{folder}/")).unwrap_or_default();
        let (mut captured, mut report) = (Vec::new(), None);
        self.bytes.rewind()?;
        for mut file in self.files {
            if Some(&file.path) == report_path {
                (&self.bytes).take(file.length).read_to_end(report.insert(Vec::new()))?;
                continue;
            }
            let blob = store.content.receive_as(file.sha256, &self.bytes, file.length)?;
            let name = file.path.as_str().strip_prefix(&prefix).and_then(|it| it.parse().ok());
            file.path = name.unwrap_or(file.path);
            captured.push((file, blob));
        }
        Ok((captured, report))
    }
}
