//! Blobs, and the packages that are sealed from them.

use serde::{Deserialize, Serialize};

use super::Object;
use crate::{Digest, RelativePath, RequestId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PutBlob {
    pub base64: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stored {
    pub blob: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetBlob {
    pub blob: Digest,
    pub offset: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BlobPart {
    pub base64: String,
    pub length: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub length: u64,
    pub resume: Option<RequestId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Uploaded {
    pub blob: Option<Digest>,
    pub offset: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    pub blob: Digest,
    pub offset: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Downloading {
    pub length: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealPackage {
    pub manifest: Object,
    pub files: Vec<File>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SealedPackage {
    pub package: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: RelativePath,
    pub executable: Option<bool>,
    pub text: Option<String>,
    pub base64: Option<String>,
    pub blob: Option<Digest>,
}

impl File {
    pub fn of_text(path: RelativePath, text: String) -> Self {
        Self { path, executable: None, text: Some(text), base64: None, blob: None }
    }
}
