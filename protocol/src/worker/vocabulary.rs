//! Enums that the interface declares as strings, because a varlink enum cannot hold "." or "-".

use serde::{Deserialize, Serialize};

/// Something that a grant allows a job to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permission {
    #[serde(rename = "asset.read")]
    AssetRead,
    #[serde(rename = "asset.write")]
    AssetWrite,
    #[serde(rename = "state.write")]
    StateWrite,
    #[serde(rename = "clipboard")]
    Clipboard,
    #[serde(rename = "native.tools")]
    NativeTools,
    #[serde(rename = "development")]
    Development,
}

/// What an event in a project reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Revision,
    RevisionDeleted,
    Outputs,
    AssetDeleted,
    JobEnded,
    LeaseTaken,
    LeaseReleased,
    SessionOpened,
    InputsApplied,
    SessionEnded,
    PlacementDeleted,
    Unknown,
    Resolved,
    GrantCreated,
    GrantRevoked,
}
