//! The arguments of `receipt` and `key`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use stillmade_protocol::Digest;

#[derive(Subcommand)]
pub enum ReceiptCommand {
    /// Check a receipt's signature, and show what it attests
    Verify(Verify),
    /// Print this worker's public keys, to pin elsewhere
    Key,
    /// Write every receipt to one file, a line each
    Export {
        /// The file to write, or - for standard output
        file: PathBuf,
    },
    /// Check that no receipt was changed or removed
    Audit(Audit),
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// List the keys that have signed receipts here
    List,
    /// Sign with a new key from now on. Earlier receipts still verify (root)
    Rotate,
    /// Stop trusting a key, permanently (root)
    Revoke {
        /// The key's ID
        key: Digest,
    },
}

#[derive(Args)]
pub struct Verify {
    /// A receipt.json
    pub file: PathBuf,
    /// Trust the PEM keys in this file, instead of this worker's
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Also check the output files in this folder against the receipt
    #[arg(long, value_name = "DIR")]
    pub outputs: Option<PathBuf>,
}

#[derive(Args)]
pub struct Audit {
    /// A file from stillmadectl receipt export [default: this worker's receipts, checked against
    /// its journal (root)]
    pub file: Option<PathBuf>,
    /// Trust the PEM keys in this file, instead of this worker's
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Fail unless the receipt with this digest is present. Take the digest from the journal or an
    /// earlier audit
    #[arg(long = "head", value_name = "DIGEST")]
    pub heads: Vec<Digest>,
}
