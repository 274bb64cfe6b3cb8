//! Bytes on their way to and from the supervisor.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::fd::AsFd,
    sync::Arc,
};

use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, RelativePath,
    supervisor::{Request, Stage},
    tree::Inventory,
    varlink::{Client, Interface},
    worker::OutputFile,
};
use stillmade_store::{Draft, Store};
use tempfile::NamedTempFile;

use crate::{Captured, Setback, Tree, live::Live, tree::Gathered};

/// Even with the longest paths, all escaped, a batch fits in one message.
const STAGE_BATCH_ENTRIES: usize = 256;

pub async fn stage(
    supervisor: &mut Client<Request>,
    store: &Arc<Store>,
    mount: TreeMount,
    tree: Tree,
    live: &Live,
) -> Result<(), Setback> {
    let Outbound { digest, contents, listing } =
        store.with(|store| Outbound::open(store, tree)).await?;
    let request =
        |entries: &[_], last| Stage { mount, tree: digest, entries: entries.into(), last };
    let inventory = match listing {
        Listing::Written(inventory) => inventory,
        Listing::Unwritten(gathered) => {
            let may_be_cached = mount.is_cached() && gathered.is_costly();
            if may_be_cached
                && supervisor.call_with(&request(&[], false), &[contents.as_fd()]).await?.staged
            {
                return Ok(());
            }
            let contents = contents.try_clone()?;
            store.with(move |_| gathered.write(&contents)).await?
        }
    };
    let mut rest = inventory.entries();
    loop {
        live.is_wanted()?;
        let batch;
        (batch, rest) = rest.split_at(rest.len().min(STAGE_BATCH_ENTRIES));
        if supervisor.call_with(&request(batch, rest.is_empty()), &[contents.as_fd()]).await?.staged
        {
            return Ok(());
        }
    }
}

struct Outbound {
    digest: Digest,
    contents: File,
    listing: Listing,
}

enum Listing {
    Written(Inventory),
    Unwritten(Gathered),
}

impl Outbound {
    fn open(store: &Store, tree: Tree) -> io::Result<Self> {
        if let Tree::Stored(digest) = tree {
            let stillmade_store::Tree { inventory, contents } = store.content.tree(digest)?;
            return Ok(Self { digest, contents, listing: Listing::Written(inventory) });
        }
        let gathered = tree.gather(store)?.map_err(io::Error::other)?;
        let (digest, contents) = (
            gathered.inventory.write(io::sink())?,
            tempfile::tempfile_in(store.content.incoming())?,
        );
        Ok(Self { digest, contents, listing: Listing::Unwritten(gathered) })
    }
}

/// What one freeze took: the files, by their paths below `/work`, and their bytes.
pub struct Inbound {
    pub files: Vec<OutputFile>,
    /// Each holds one file, and so becomes its blob. The last holds all that are left.
    pub destinations: Vec<NamedTempFile>,
}

impl Inbound {
    pub fn destinations(store: &Store, wanted: usize) -> io::Result<Vec<NamedTempFile>> {
        (0..wanted.min(Request::MAX_DESCRIPTORS)).map(|_| store.content.blob_file()).collect()
    }

    /// Gives each file a blob, and its name relative to `folder`. Also returns the report.
    pub fn store(
        self,
        store: &Store,
        folder: Option<&str>,
        report_path: Option<&RelativePath>,
    ) -> io::Result<(Captured, Option<Vec<u8>>)> {
        let Self { files: all, mut destinations } = self;
        destinations.iter_mut().try_for_each(Seek::rewind)?;
        let shared = if all.len() > destinations.len() { destinations.pop() } else { None };
        let mut destinations = destinations.into_iter();
        let prefix = folder.map(|folder| format!("{folder}/")).unwrap_or_default();
        let (mut files, mut drafts, mut report) = (Vec::new(), Vec::new(), None);
        for mut file in all {
            let own = destinations.next();
            let source = own.as_ref().or(shared.as_ref());
            let source = source.ok_or_else(|| io::Error::other("nothing was to be captured"))?;
            let mut content = source.as_file().take(file.length);
            if Some(&file.path) == report_path {
                content.read_to_end(report.insert(Vec::new()))?;
                continue;
            }
            drafts.push(match own {
                Some(own) => Draft::of(own, file.sha256)?,
                None => store.content.draft(file.sha256, content)?,
            });
            let name = file.path.as_str().strip_prefix(&prefix).and_then(|it| it.parse().ok());
            file.path = name.unwrap_or(file.path);
            files.push(file);
        }
        let blobs = drafts.into_iter().map(Draft::confirm).collect::<io::Result<Vec<_>>>()?;
        Ok((files.into_iter().zip(blobs).collect(), report))
    }
}
