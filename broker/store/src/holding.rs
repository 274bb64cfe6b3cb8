//! Pins stored bytes before the transaction that holds them, and releases the parts of old states.
//!
//! The order is always the same: pin, find the file, commit the hold, unpin. Collection removes only
//! what is neither pinned nor held, so it cannot come between these steps.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
};

use serde::Serialize;
use stillmade_protocol::{Digest, Label, worker::Saved};

use crate::{
    blobs::NewBlob,
    records::{
        documents::Document,
        holds::{Hold, Pinned, no_longer_stored},
        parts::{self, Part, StateParts},
    },
    store::Store,
};

impl Store {
    /// Fails with `NotFound` if any of the content is not stored.
    pub fn pin(&self, content: impl IntoIterator<Item: Into<Hold>>) -> io::Result<Pinned> {
        let holds = Vec::from_iter(content.into_iter().map(Into::into));
        let pin = Arc::new(self.content.pins.pin(holds.iter().map(|it| it.digest)));
        let mut sources = Vec::from_iter(holds.iter().map(|it| it.digest));
        sources.retain(|digest| !self.content.contains(*digest));
        for &digest in &sources {
            if !self.read(|records| records.documents().is_source(digest))? {
                return Err(no_longer_stored(digest));
            }
        }
        Ok(Pinned { holds, sources, pin })
    }

    /// Whether there is a blob, a tree or a source with this digest.
    pub fn contains(&self, digest: Digest) -> io::Result<bool> {
        Ok(self.content.contains(digest) || self.read(|it| it.documents().is_source(digest))?)
    }

    /// Describes a sealed tree, which is then kept until the description expires.
    pub fn add_document(
        &self,
        kind: Document,
        digest: Digest,
        tree: Digest,
        body: &impl Serialize,
    ) -> io::Result<()> {
        self.add_document_holding(kind, digest, tree, body, [])
    }

    /// Like [`Self::add_document`], and keeps `content` too for as long as the description lasts.
    pub fn add_document_holding(
        &self,
        kind: Document,
        digest: Digest,
        tree: Digest,
        body: &impl Serialize,
        content: impl IntoIterator<Item = Digest>,
    ) -> io::Result<()> {
        let (_tree, content) = (self.pin([tree])?, self.pin(content)?);
        let holder = format!("{} {digest}", kind.name());
        self.write(|records| {
            records.documents().add(kind, digest, tree, body)?;
            records.holds().release(&holder)?;
            records.holds().add(&holder, None, &content)
        })
    }

    /// Pins all that a saved state needs. Unless `is_charged`, the state adds nothing to the
    /// project's quota.
    pub fn pin_state(
        &self,
        project: &Label,
        saved: &Saved,
        is_charged: bool,
    ) -> io::Result<StateParts> {
        let mut pin = self.content.pins.pin([saved.state]);
        let files =
            Vec::from_iter(self.content.state(saved.state)?.files().map(|it| Hold::from(&it)));
        let own = [saved.state, saved.package].into_iter().chain(saved.layer);
        let own = Vec::from_iter(own.map(Hold::from));
        for &Hold { digest, .. } in files.iter().chain(&own) {
            pin.add(digest);
            if !self.content.contains(digest) {
                return Err(no_longer_stored(digest));
            }
        }
        let mut parts = vec![Part::new(project, false, &own)];
        parts.extend(parts::split(&files).map(|run| Part::new(project, is_charged, run)));
        parts.iter().for_each(|part| pin.add(part.id));
        Ok(StateParts { project: project.clone(), parts, pin: pin.into() })
    }

    /// Gives blobs their names, and keeps them pinned while `hold` commits holds on them. If `hold`
    /// refuses, this removes the blobs that were new, and any parts that `hold` wrote for `project`.
    pub fn with_published<T, E: From<io::Error>>(
        &self,
        project: Option<&Label>,
        blobs: Vec<NewBlob>,
        hold: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut new = Vec::from_iter(blobs.iter().map(NewBlob::digest));
        new.retain(|digest| !self.content.blob_path(*digest).exists());
        let result = self.content.publish(blobs).map_err(E::from).and_then(|_pin| hold());
        if result.is_err() && !self.has_last_commit_failed.load(Ordering::Relaxed) {
            // Whatever cannot be removed now is left to the collector.
            let _ = project.map(|project| self.release_unused_parts(Some(project)));
            let _ = self.remove_unheld(new);
        }
        result
    }

    /// Releases unused parts, and removes at once the blobs that only they held. Whatever cannot be
    /// removed now is left to the collector.
    pub fn discard_unused_parts(&self, project: Option<&Label>) {
        let _ = self.release_unused_parts(project).and_then(|blobs| self.remove_unheld(blobs));
    }

    /// Releases the parts that nothing uses any more, in one project or in all. Returns the digests
    /// that they held.
    pub fn release_unused_parts(&self, project: Option<&Label>) -> io::Result<Vec<Digest>> {
        let Some(_no_merge) = self.merges.try_read() else { return Ok(Vec::new()) };
        let mut unused = self.read(|records| records.parts().unused(project))?;
        unused.retain(|id| !id.parse().is_ok_and(|id| self.content.pins.contains(id)));
        let mut released = Vec::new();
        if !unused.is_empty() {
            self.write_in_batches(|records| {
                released.extend(records.parts().release_batch(&mut unused)?);
                io::Result::Ok(unused.is_empty())
            })?;
        }
        Ok(released)
    }
}
