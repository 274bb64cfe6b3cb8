//! The receipt key, which the broker makes itself and which never leaves the worker.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use stillmade_engine::{Signer, transactions::signer::revoke_key};
use stillmade_protocol::{Digest, journal, worker::Error};
use stillmade_receipt::SigningKey;
use stillmade_store::Store;
use tracing::info;

const FOLDER: &str = "/var/lib/stillmade/keys";
const FILE: &str = "receipt-ed25519.pk8";

pub fn load_signer(store: &Store) -> io::Result<Signer> {
    let path = Path::new(FOLDER).join(FILE);
    let key = match fs::exists(&path)? {
        true => SigningKey::from_pkcs8(&fs::read(&path)?)
            .map_err(|it| io::Error::other(format!("{}: {it}", path.display())))?,
        false => create()?,
    };
    let signer = Signer::new(store, key)?;
    // A retired key must not sign again, even if someone has put its file back from a copy.
    let newest = store.read(|records| records.keys().list())?.keys.pop();
    if newest.is_none_or(|key| key.key_id != signer.key_id()) {
        rotate(store, &signer)?;
    }
    Ok(signer)
}

pub fn rotate(store: &Store, signer: &Signer) -> io::Result<Digest> {
    signer.rotate(store, create()?).map(|()| signer.key_id())
}

pub fn revoke(store: &Store, signer: &Signer, id: Digest) -> Result<(), Error> {
    if signer.key_id() == id {
        rotate(store, signer)?;
    }
    revoke_key(store, id)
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
