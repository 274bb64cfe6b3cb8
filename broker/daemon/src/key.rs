//! The receipt key, which the broker makes on its first start and which never leaves the worker.

use std::{error::Error, fs, io::Write, path::Path};

use stillmade_protocol::{journal, worker::Key};
use stillmade_receipt::SigningKey;
use stillmade_store::Store;
use tracing::info;

const FILE: &str = "receipt-ed25519.pk8";

pub fn load_or_create(store: &Store) -> Result<SigningKey, Box<dyn Error>> {
    let folder = Path::new(stillmade_store::ROOT).join("keys");
    let path = folder.join(FILE);
    let is_new = !fs::exists(&path)?;
    if is_new {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(&SigningKey::generate())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        fs::File::open(&folder)?.sync_all()?;
    }
    let key = SigningKey::from_pkcs8(&fs::read(&path)?)
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let public = Key { key_id: key.public().id(), public_key: key.public().to_pem() };
    store.write(|records| records.add_key(&public))?;
    if is_new {
        info!(message_id = journal::KEY_CREATED, stillmade_key_id = %public.key_id, "Made a receipt key");
    }
    Ok(key)
}
