//! What `Store::remove_unheld` takes, and what it must leave.

use std::io::{self, Write};

use stillmade_protocol::Digest;
use stillmade_store::Store;

/// Stores bytes as a capture does, and not as an upload.
fn hold(store: &Store, holder: &str, bytes: &[u8]) -> io::Result<Digest> {
    let digest = Digest::of(bytes);
    let blob = store.content.draft(digest, bytes)?.confirm()?;
    store.with_published(None, vec![blob], || {
        let content = store.pin([digest])?;
        store.write(|records| records.holds().add(holder, None, &content))
    })?;
    Ok(digest)
}

fn replace(store: &Store, holder: &str, digests: &[Digest]) -> io::Result<()> {
    store.write(|records| records.holds().release(holder))?;
    store.remove_unheld(digests.iter().copied())
}

fn is_stored(store: &Store, digest: Digest) -> bool {
    store.content.contains(digest)
}

#[test]
fn it_leaves_what_is_held_uploaded_or_being_reused() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(folder.path())?;
    let contents = ["replaced", "shared", "uploaded", "reused"];
    let digests = contents.map(|it| hold(&store, "point", it.as_bytes()).unwrap());
    hold(&store, "revision", b"shared")?;
    store.content.put(b"uploaded")?;
    let reused = store.content.reuse(digests[3]);

    replace(&store, "point", &digests)?;
    assert_eq!(digests.map(|it| is_stored(&store, it)), [false, true, true, true]);
    drop(reused);
    store.remove_unheld([])?;
    assert_eq!(digests.map(|it| is_stored(&store, it)), [false, true, true, false]);
    Ok(())
}

/// A backup's reader, during whose first read a blob is replaced.
struct Meddler<'a>(&'a Store, Option<Digest>);

impl Write for Meddler<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.take().iter().try_for_each(|it| replace(self.0, "point", &[*it]))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn it_leaves_what_a_backup_has_yet_to_read_until_the_backup_is_over() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(folder.path())?;
    let digest = hold(&store, "point", b"replaced")?;

    let backed_up = store.backup(Meddler(&store, Some(digest)))?;
    assert_eq!((backed_up.files, is_stored(&store, digest)), (3, true));
    store.remove_unheld([])?;
    assert!(!is_stored(&store, digest));
    Ok(())
}
