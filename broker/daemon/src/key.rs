//! The receipt key, which the broker makes itself and which never leaves the worker.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use stillmade_engine::ledger::Ledger;
use stillmade_protocol::{Digest, journal, worker::Error};
use stillmade_receipt::SigningKey;
use tracing::info;

const FOLDER: &str = "/var/lib/stillmade/keys";
const FILE: &str = "receipt-ed25519.pk8";

pub fn load_or_create() -> io::Result<SigningKey> {
    let path = Path::new(FOLDER).join(FILE);
    if !fs::exists(&path)? {
        return create();
    }
    SigningKey::from_pkcs8(&fs::read(&path)?)
        .map_err(|it| io::Error::other(format!("{}: {it}", path.display())))
}

pub fn rotate(ledger: &Ledger) -> io::Result<Digest> {
    ledger.use_key(create()?).map(|()| ledger.key_id())
}

/// A key file that was put back from a copy must not sign again.
pub fn replace_if_retired(ledger: &Ledger) -> io::Result<()> {
    let newest = ledger.store.read(|records| records.keys())?.keys.pop().map(|it| it.key_id);
    if newest == Some(ledger.key_id()) { Ok(()) } else { rotate(ledger).map(drop) }
}

pub fn revoke(ledger: &Ledger, id: Digest) -> Result<(), Error> {
    if ledger.key_id() == id {
        rotate(ledger)?;
    }
    ledger.revoke_key(id)
}

/// Replaces the file, so that no earlier private key remains.
fn create() -> io::Result<SigningKey> {
    let (der, mut file) = (SigningKey::generate(), tempfile::NamedTempFile::new_in(FOLDER)?);
    file.write_all(&der)?;
    file.as_file().sync_all()?;
    file.persist(Path::new(FOLDER).join(FILE))?;
    File::open(FOLDER)?.sync_all()?;
    let key = SigningKey::from_pkcs8(&der).map_err(io::Error::other)?;
    let id = key.public().id();
    info!(message_id = journal::KEY_CREATED, stillmade_key_id = %id, "Made receipt key {id}");
    Ok(key)
}
