//! How each record that clients also see is stored.
//!
//! Stored records must open in every later release, while the interfaces go on changing. So a row has
//! a type of its own, and a change to a wire type fails to compile here until someone decides what
//! it means for the old rows. Results and receipts need no such type, because the signed format of
//! receipts fixes their fields, as it does for [`Saved`] and [`Facts`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use stillmade_protocol::{
    AssetId, CandidateId, Digest, ExecutionId, GrantId, Label, Name, RevisionId, TurnId,
    media::{Facts, MediaType},
    worker::{
        Asset, AuthoringGrant, Event, EventKind, Grant, Origin, Permission, Revision, Saved, Terms,
        Tokens, Turn, TurnState,
    },
};

pub(super) trait Record: Clone {
    type Row: Serialize + DeserializeOwned + From<Self> + Into<Self>;

    fn to_row(&self) -> Self::Row {
        self.clone().into()
    }
}

/// Declares a row's type, and its conversions from and to a record with the same fields.
macro_rules! row {
    ($row:ident stores $record:ident { $($(#[$serde:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $row { $($(#[$serde])* $field: $type,)* }

        impl Record for $record {
            type Row = $row;
        }
        impl From<$record> for $row {
            fn from($record { $($field),* }: $record) -> Self {
                Self { $($field: $field.into()),* }
            }
        }
        impl From<$row> for $record {
            fn from($row { $($field),* }: $row) -> Self {
                Self { $($field: $field.into()),* }
            }
        }
    };
}

row!(RevisionRow stores Revision {
    revision: RevisionId,
    number: u64,
    parent: Option<RevisionId>,
    origin: Origin,
    execution: Option<ExecutionId>,
    created_at: Timestamp,
    #[serde(flatten)]
    saved: Saved,
});

row!(AssetRow stores Asset {
    asset: AssetId,
    owner: Option<Label>,
    mime_type: MediaType,
    sha256: Digest,
    bytes: u64,
    #[serde(flatten)]
    facts: Facts,
    execution: ExecutionId,
    port: Name,
});

row!(GrantRow stores Grant {
    grant: GrantId,
    project: Label,
    actor: Label,
    terms: TermsRow,
    expires_at: Timestamp,
    revoked_at: Option<Timestamp>,
});

row!(TermsRow stores Terms {
    package: Option<Digest>,
    source: Option<Digest>,
    build: Option<Digest>,
    runtime: Digest,
    profile: String,
    inputs: Digest,
    document: Option<Digest>,
    export_contract: Digest,
    permissions: Vec<Permission>,
    layer: Option<Digest>,
});

row!(AuthoringGrantRow stores AuthoringGrant {
    grant: GrantId,
    account: Label,
    max_spend_micros: u64,
    expires_at: Timestamp,
    revoked_at: Option<Timestamp>,
});

row!(EventRow stores Event {
    cursor: u64,
    event: EventKind,
    at: Timestamp,
    placement: Option<Label>,
    execution: Option<ExecutionId>,
    actor: Option<Label>,
    revision: Option<RevisionId>,
    grant: Option<GrantId>,
    asset: Option<AssetId>,
    detail: Option<String>,
});

row!(TurnRow stores Turn {
    turn: TurnId,
    at: Timestamp,
    candidate: CandidateId,
    grant: GrantId,
    account: Label,
    repository: Option<String>,
    git_tree: String,
    model: String,
    answered_by: Option<String>,
    max_output_tokens: u32,
    state: TurnState,
    reason: Option<String>,
    tokens: Option<Tokens>,
    reserved_micros: u64,
    expense_micros: Option<u64>,
    charged_micros: u64,
});
