//! Reads every stored byte, and holds the records and the content to each other.

use std::io;

use stillmade_protocol::{admin::Checked, worker::Revision};

use crate::Records;

impl crate::Store {
    /// `records` is a snapshot that has not been read yet. Bytes are stored before they are held,
    /// so later writes add no fault. What it does not hold may be collected meanwhile.
    pub fn check(&self, records: &Records) -> io::Result<Checked> {
        let held = self.pause_removals().pin_held(records)?;
        let mut checked = Checked { problems: records.broken_rules()?, ..Checked::default() };
        let content = &self.content;
        for digest in held.digests().iter().filter(|digest| !content.has(**digest)) {
            checked.problems.push(format!("{digest} is needed, but missing"));
        }
        let damage = |result: io::Result<()>| {
            result.err().filter(|error| error.kind() != io::ErrorKind::NotFound)
        };
        for digest in content.list_blobs()? {
            checked.blobs += 1;
            if let Some(error) = damage(content.verify_blob(digest)) {
                checked.problems.push(format!("blob {digest}: {error}"));
            }
        }
        for digest in content.list_trees()? {
            let _pin = content.pins.pin([digest]);
            if content.tree_path(digest, "json").exists() {
                checked.trees += 1;
                if let Err(error) = content.verify_tree(digest) {
                    checked.problems.push(format!("tree {digest}: {error}"));
                }
            }
        }
        records.each_revision(|Revision { revision, saved, .. }| {
            checked.revisions += 1;
            let held = records.held_by(revision)?;
            let problem = match content.state(saved.state) {
                Ok(inventory) => inventory
                    .files()
                    .find(|file| held.binary_search(&file.sha256).is_err())
                    .map(|file| format!("it does not hold {:?}", file.path)),
                Err(error) => Some(error.to_string()),
            };
            checked.problems.extend(problem.map(|it| format!("revision {revision}: {it}")));
            Ok(())
        })?;
        Ok(checked)
    }
}
