//! All that the broker keeps. Every call here blocks, and what it has written is durable.

mod content;
mod records;

use std::{io, path::Path, sync::Arc};

pub use content::{Content, NewBlob, NewTree, Tree};
pub use records::{Acceptance, Document, Execution, Head, Records};

pub const ROOT: &str = "/var/lib/stillmade";

pub struct Store {
    pub content: Content,
    pub records: Records,
}

impl Store {
    pub fn open(root: &Path) -> io::Result<Arc<Self>> {
        let records = Records::open(&root.join("projects/records.db"))?;
        Ok(Arc::new(Self { content: Content::open(root)?, records }))
    }

    /// Runs `work` away from the event loop, where it delays no other client.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let store = self.clone();
        tokio::task::spawn_blocking(move || work(&store)).await.expect("a panic aborts")
    }
}
