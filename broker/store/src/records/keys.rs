//! The public half of every key that has signed receipts here.

use std::io;

use stillmade_protocol::{
    Digest,
    worker::{Key, Keys},
};

use super::Records;

impl Records<'_> {
    pub fn add_key(&self, key: &Key) -> io::Result<()> {
        let sql = "INSERT OR IGNORE INTO keys (id, public_key) VALUES (?, ?)";
        self.execute(sql, (key.key_id, &key.public_key)).map(drop)
    }

    /// Oldest first.
    pub fn keys(&self) -> io::Result<Keys> {
        let sql = "SELECT json_object('keyId', id, 'publicKey', public_key) FROM keys
                   WHERE (revoked_at NOT NULL) = ? ORDER BY position";
        Ok(Keys { keys: self.all(sql, [0])?, revoked: self.all(sql, [1])? })
    }

    /// False if there is no such key.
    pub fn revoke_key(&self, id: Digest) -> io::Result<bool> {
        let sql = "UPDATE keys SET revoked_at = coalesce(revoked_at, unixepoch()) WHERE id = ?";
        Ok(self.execute(sql, [id])? > 0)
    }
}
