//! `stillmadectl key`, and the keys that receipts are checked with.

use std::path::Path;

use serde_json::json;
use stillmade_protocol::{
    Digest,
    admin::{RevokeKey, RotateKey},
    worker::{Keys, ListKeys},
};
use stillmade_receipt::PublicKey;

use crate::{
    arguments::KeyCommand,
    error::{AtPath, CommandError, ExitStatus, Result},
    input::read_text,
    output::{self, Table, say},
    worker,
};

const MAX_KEY_FILE_BYTES: u64 = 1 << 20;

pub struct KeySet {
    pub trusted: Vec<PublicKey>,
    pub revoked: Vec<Digest>,
}

impl KeySet {
    /// Reads the pinned keys in `file`, or asks this worker for its keys if no file is given.
    pub async fn load(file: Option<&Path>) -> Result<Self> {
        if let Some(path) = file {
            let trusted = PublicKey::all_from_pem(&read_text(path, MAX_KEY_FILE_BYTES)?);
            return Ok(Self { trusted: trusted.at_path(path)?, revoked: Vec::new() });
        }
        let keys = list().await?;
        let trusted = PublicKey::all_from_pem(&pem(&keys)).map_err(CommandError::fault)?;
        Ok(Self { trusted, revoked: keys.revoked.iter().map(|key| key.key_id).collect() })
    }
}

pub async fn run(command: KeyCommand) -> Result<ExitStatus> {
    const ADVICE: &str =
        "Pin the output of `stillmadectl receipt key` wherever receipts are verified.";
    match command {
        KeyCommand::List => {
            let keys = list().await?;
            output::document(&keys);
            let states = ["signing"].into_iter().chain(std::iter::repeat("trusted"));
            let mut rows = Vec::from_iter(keys.keys.iter().rev().zip(states));
            rows.extend(keys.revoked.iter().map(|key| (key, "revoked")));
            Table::of(&rows).column("KEY", |it| it.0.key_id).column("STATE", |it| it.1).print();
        }
        KeyCommand::Rotate => {
            let rotated = worker::call_as_admin(&RotateKey {}).await?;
            output::document(&rotated);
            say!("Key {} signs from now on.\n{ADVICE}", rotated.key);
        }
        KeyCommand::Revoke { key } => {
            worker::call_as_admin(&RevokeKey { key }).await?;
            output::document(&json!({"revoked": key}));
            say!("Key {key} is revoked.\n{ADVICE}");
        }
    }
    Ok(ExitStatus::Success)
}

pub async fn print() -> Result<ExitStatus> {
    let keys = list().await?;
    output::document(&keys);
    output::text(&pem(&keys));
    Ok(ExitStatus::Success)
}

async fn list() -> Result<Keys> {
    worker::call(&ListKeys {}).await
}

fn pem(keys: &Keys) -> String {
    keys.keys.iter().map(|key| key.public_key.as_str()).collect()
}
