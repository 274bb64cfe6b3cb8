//! Reviewing a package, and where that leaves it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{Media, Object, Receipt};
use crate::{Digest, Name, RelativePath};

/// What the original software does without an adapter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    pub method: String,
    pub program: Option<Vec<String>>,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Case {
    pub operation: Option<Name>,
    pub inputs: Option<Object>,
    pub input_files: Option<BTreeMap<Name, Media>>,
    pub recording: Option<Digest>,
    pub outputs: Option<Object>,
    pub output_files: Option<BTreeMap<Name, Media>>,
    pub documents: Option<BTreeMap<RelativePath, Digest>>,
    pub tolerance: Option<f64>,
}

impl Baseline {
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.cases.iter().flat_map(|case| {
            let media = case.input_files.iter().chain(&case.output_files).flatten();
            let documents = case.documents.iter().flatten().map(|(_, blob)| *blob);
            media.map(|(_, it)| it.blob).chain(documents).chain(case.recording)
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReviewPackage {
    pub package: Digest,
    pub baseline: Option<Baseline>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reviewing {
    pub stage: Option<String>,
    pub review: Option<Review>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    pub report: ReviewReport,
    pub evidence: Option<String>,
    pub receipt_digest: Digest,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewReport {
    pub admitted: bool,
    pub baseline: Option<Digest>,
    pub method: Option<String>,
    pub program: Vec<String>,
    pub gates: Vec<Gate>,
    pub exercised: Vec<String>,
    pub not_exercised: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub name: String,
    pub verdict: GateVerdict,
    pub detail: String,
    pub receipts: Vec<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GateVerdict {
    Passed,
    Failed,
    Lacking,
    NotRun,
    NotApplicable,
}

impl fmt::Display for GateVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetPackage {
    pub package: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PackageDetails {
    pub manifest: Object,
    pub runtime: Option<Digest>,
    pub standing: Standing,
    pub reason: Option<String>,
    pub review: Option<Receipt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    Unreviewed,
    Draft,
    Admitted,
    Withdrawn,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportPackage {
    pub package: Digest,
}
