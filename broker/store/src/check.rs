//! Reads every stored byte, and checks the records and the content against each other.

use std::io;

use stillmade_protocol::{admin::Checked, worker::Revision};

use crate::{records::connection::Records, store::Store};

impl Store {
    /// `records` must be a snapshot that has not been queried yet. Later writes cause no false
    /// alarm, because bytes are always stored before they are held.
    pub fn check(&self, records: &Records) -> io::Result<Checked> {
        let held = self.pause_removals().pin_held(records)?;
        let mut checked = Checked { problems: records.broken_rules()?, ..Checked::default() };
        let content = &self.content;
        for digest in held.digests().iter().filter(|digest| !content.contains(**digest)) {
            checked.problems.push(format!("{digest} is needed, but missing"));
        }
        for digest in content.blobs.list()? {
            checked.blobs += 1;
            // A blob that nothing holds may have been collected since it was listed.
            let damage = content.verify_blob(digest).err();
            let damage = damage.filter(|error| error.kind() != io::ErrorKind::NotFound);
            checked.problems.extend(damage.map(|error| format!("blob {digest}: {error}")));
        }
        for digest in content.trees.list()? {
            let _pin = content.pins.pin([digest]);
            if content.tree_path(digest, "json").exists() {
                checked.trees += 1;
                let damage = content.verify_tree(digest).err();
                checked.problems.extend(damage.map(|error| format!("tree {digest}: {error}")));
            }
        }
        records.revisions().each(|Revision { revision, saved, .. }| {
            checked.revisions += 1;
            let held = records.parts().held_by(revision)?;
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
