//! Constructors, conversions and small queries for the generated types.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    generated::*,
    vocabulary::{EventKind, Permission},
};
use crate::{DebName, Digest, Label, RelativePath};

/// Displays each variant of these enums by its name in JSON.
macro_rules! display_as_in_json {
    ($($name:ty),*) => {
        $(impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        })*
    };
}

display_as_in_json!(
    CandidateState,
    EventKind,
    GateVerdict,
    Outcome,
    Party,
    Permission,
    SessionState,
    Standing,
    System,
    TurnState,
    ViewerRole,
    Workaround
);

impl Asset {
    /// Returns the asset as the value of a port that carries files.
    pub fn value(&self) -> Value {
        let Self { asset, mime_type, sha256, bytes, facts, .. } = self;
        let mut value = json!({
            "kind": mime_type.kind(), "asset": asset, "mimeType": mime_type, "bytes": bytes, "sha256": sha256,
        });
        let facts = json!(facts);
        let known = facts.as_object().into_iter().flatten().filter(|(_, fact)| !fact.is_null());
        known.for_each(|(name, fact)| value[name] = fact.clone());
        value
    }

    pub fn media(&self) -> Media {
        Media {
            blob: self.sha256,
            mime_type: self.mime_type,
            extension: self.facts.extension.clone(),
        }
    }

    pub fn file(&self, path: RelativePath) -> OutputFile {
        OutputFile { path, sha256: self.sha256, length: self.bytes, executable: false }
    }
}

impl Baseline {
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        self.cases.iter().flat_map(|case| {
            let media = case.input_files.iter().chain(&case.output_files).flatten();
            let documents = case.documents.iter().flatten().map(|(_, blob)| *blob);
            let sequences = case.input_sequences.iter().chain(&case.output_sequences).flatten();
            let media = media.map(|(_, it)| it).chain(sequences.flat_map(|(_, it)| &it.files));
            media.map(|it| it.blob).chain(documents).chain(case.recording)
        })
    }
}

impl Build {
    pub fn of(source: Digest) -> Self {
        serde_json::from_value(serde_json::json!({"source": source})).expect("the rest is optional")
    }

    /// Lists the Debian packages that the build asks for, required and optional.
    pub fn all_packages(&self) -> Vec<DebName> {
        self.packages.iter().chain(&self.optional_packages).flatten().cloned().collect()
    }

    pub fn uses(&self, workaround: Workaround) -> bool {
        self.workarounds.as_ref().is_some_and(|it| it.contains(&workaround))
    }
}

impl OperationRequest {
    pub fn of(package: Digest) -> Self {
        Self { package, operation: None, inputs: None, connections: None }
    }
}

impl CandidateState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Draft | Self::Admitted)
    }
}

impl Event {
    /// Makes an event that happens now. The store assigns the cursor when it records the event.
    pub fn new(event: EventKind, placement: Option<&Label>) -> Self {
        Self {
            cursor: 0,
            event,
            at: Timestamp::now(),
            placement: placement.cloned(),
            execution: None,
            actor: None,
            revision: None,
            grant: None,
            asset: None,
            detail: None,
        }
    }
}

impl Failure {
    pub fn new(cause: &str, message: impl fmt::Display) -> Self {
        Self { cause: cause.into(), message: message.to_string(), ..Self::default() }
    }
}

impl File {
    pub fn of_text(path: RelativePath, text: String) -> Self {
        Self { path, executable: None, text: Some(text), base64: None, blob: None }
    }
}

impl From<Media> for ImportMedia {
    fn from(Media { blob, mime_type, extension }: Media) -> Self {
        Self { blob, mime_type: Some(mime_type), extension }
    }
}

impl Blocker {
    pub fn new(cause: &str, detail: impl fmt::Display) -> Self {
        Self { cause: cause.into(), detail: detail.to_string().replace('\0', "\u{fffd}") }
    }
}

impl Turn {
    /// Returns whether the turn counts toward the limit on turns. A rejected request does not
    /// count, because it never reached the model.
    pub fn counts(&self) -> bool {
        self.state != TurnState::Rejected
    }
}

/// A repeated request must have the same digest as the first, which may have been sent before an
/// upgrade.
#[test]
fn a_request_is_sent_as_earlier_releases_sent_it() {
    let sent = serde_json::json!({
        "requestId": null, "project": null, "placement": null, "revision": null, "actor": null,
        "grant": null, "development": null, "identities": null, "timeoutSeconds": null,
        "ceilings": null, "build": null, "run": null, "media": null, "fetch": null, "glue": null,
        "desktop": null,
        "exec": {"command": ["true"], "files": null, "outputs": null, "runtime": null},
    });
    let request: Submit = serde_json::from_value(sent.clone()).unwrap();
    assert_eq!(serde_json::json!(request), sent);
}
