//! The public half of every key that has signed receipts here.

use std::io;

use stillmade_protocol::{Digest, worker};

use super::connection::{Records, queries};

queries!(keys: Keys);

impl Keys<'_> {
    pub fn add(&self, key: &worker::Key) -> io::Result<()> {
        let sql = "INSERT OR IGNORE INTO keys (id, public_key) VALUES (?, ?)";
        self.db.run(sql, (key.key_id, &key.public_key))
    }

    /// Both lists start with the oldest key.
    pub fn list(&self) -> io::Result<worker::Keys> {
        let sql = "SELECT json_object('keyId', id, 'publicKey', public_key) FROM keys
                   WHERE (revoked_at NOT NULL) = ? ORDER BY position";
        Ok(worker::Keys { keys: self.db.all(sql, [false])?, revoked: self.db.all(sql, [true])? })
    }

    /// Returns whether there is such a key.
    pub fn revoke(&self, id: Digest) -> io::Result<bool> {
        let sql = "UPDATE keys SET revoked_at = coalesce(revoked_at, unixepoch()) WHERE id = ?";
        Ok(self.db.execute(sql, [id])? > 0)
    }
}
