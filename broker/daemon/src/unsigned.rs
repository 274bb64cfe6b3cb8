//! Adopts the runtimes that root sealed before there were releases, when a file said which image
//! each name selected.

use std::{fs, io};

use serde::Deserialize;
use stillmade_engine::ledger::Ledger;
use stillmade_protocol::{Digest, Name, runtime::FOLDER};

#[derive(Deserialize)]
struct Pointer {
    name: Name,
    digest: Digest,
}

pub fn adopt(ledger: &Ledger) -> io::Result<()> {
    let (mut images, mut pointers) = (Vec::new(), Vec::<Pointer>::new());
    for entry in fs::read_dir(FOLDER)? {
        let path = entry?.path();
        match path.extension().and_then(|it| it.to_str()) {
            Some("json") => pointers.push(serde_json::from_slice(&fs::read(path)?)?),
            _ => images.extend(path.file_stem().and_then(|it| it.to_str()?.parse::<Digest>().ok())),
        }
    }
    // Without such files, an image that the records lack was never vouched for by this store.
    for digest in images.into_iter().filter(|_| !pointers.is_empty()) {
        if ledger.store.read(|records| records.runtime(digest))?.is_none() {
            let name = pointers.iter().find(|it| it.digest == digest).map(|it| it.name.clone());
            let name = name.unwrap_or_else(|| "unnamed".parse().expect("it is a constant"));
            ledger.enable_runtime(&name, digest, None)?;
        }
    }
    Ok(())
}
