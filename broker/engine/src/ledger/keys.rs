//! The receipt keys. One signs, and each earlier one still verifies until it is revoked.

use std::io;

use stillmade_protocol::{
    Digest, journal,
    worker::{Error, Key},
};
use stillmade_receipt::{PublicKey, SigningKey};
use tracing::info;

use super::Ledger;

impl Ledger {
    /// Its public half is durable before it signs anything.
    pub fn use_key(&self, key: SigningKey) -> io::Result<()> {
        self.write(|records| records.add_key(&key.to_listed()))?;
        *self.key() = key;
        Ok(())
    }

    pub fn key_id(&self) -> Digest {
        self.key().public().id()
    }

    pub fn revoke_key(&self, id: Digest) -> Result<(), Error> {
        if !self.write(|records| records.revoke_key(id))? {
            return Err(Error::not_found("key", id));
        }
        info!(message_id = journal::KEY_REVOKED, stillmade_key_id = %id, "Revoked receipt key {id}");
        Ok(())
    }
}

pub(super) fn parse(keys: impl IntoIterator<Item = Key>) -> io::Result<Vec<PublicKey>> {
    let pems: String = keys.into_iter().map(|key| key.public_key).collect();
    PublicKey::all_from_pem(&pems).map_err(io::Error::other)
}
