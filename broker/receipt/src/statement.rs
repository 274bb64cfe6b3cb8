//! What a receipt says. `docs/receipts.md` describes each field.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_policy::Limits;
use stillmade_protocol::{
    Digest, ExecutionId, GrantId, Label, Name, RelativePath, RequestId, RevisionId,
    worker::{
        Asset, Conclusion, Deb, Fetch, Findings, Log, Outcome, OutputFile, PinnedFile, Usage,
    },
};

use crate::{
    canonical::digest,
    source::{Dependency, Source},
};

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
pub(crate) const PREDICATE_TYPE: &str = "urn:stillmade:worker:receipt:1";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    subject: Vec<Subject>,
    pub(crate) predicate_type: String,
    pub predicate: Predicate,
}

#[derive(Debug, Serialize, Deserialize)]
struct Subject {
    name: String,
    digest: BTreeMap<String, Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Predicate {
    #[serde(flatten)]
    pub link: Link,
    #[serde(flatten)]
    pub bindings: Bindings,
    pub worker_version: String,
    pub ended_at: Timestamp,
    pub outcome: Outcome,
    pub cause: Option<String>,
    pub stage: Option<String>,
    pub exit_code: Option<i32>,
    pub limits: Option<Limits>,
    pub usage: Option<Usage>,
    pub outputs: Digest,
    pub files: Vec<OutputFile>,
    pub stdout: Digest,
    pub stderr: Digest,
    pub assets: Vec<Asset>,
    pub revision_after: Option<RevisionId>,
    pub state_after: Option<Digest>,
    #[serde(flatten)]
    pub findings: Findings,
}

/// A receipt's place in its worker's chain.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub sequence: u64,
    /// The digest of the previous receipt's statement.
    pub previous: Option<Digest>,
    pub key_id: Digest,
}

/// The facts about a job that are fixed when the job is submitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bindings {
    pub execution: ExecutionId,
    pub request_id: Option<RequestId>,
    pub request: Digest,
    pub submitted_at: Timestamp,
    pub project: Option<Label>,
    pub placement: Option<Label>,
    pub actor: Option<Label>,
    pub grant: Option<GrantId>,
    /// If this receipt is for a checkpoint, the job from which the checkpoint was taken.
    pub checkpoint_of: Option<ExecutionId>,
    /// This field is set if the checkpoint was made from a recovery point.
    pub recovered: Option<Recovered>,
    /// If this receipt is for an export, the session from which the export was taken.
    pub export_of: Option<ExecutionId>,
    pub claim: Claim,
    /// Whether a package's operation ran as a draft. If not, `admission` names the receipt that
    /// admitted the package.
    pub development: Option<bool>,
    pub admission: Option<Digest>,
    pub profile: String,
    pub runtime: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<Arc<Layer>>,
    pub commands: Vec<Vec<String>>,
    pub package: Option<Digest>,
    pub operation: Option<Name>,
    pub source: Option<Source>,
    pub build_file: Option<BuildFile>,
    pub build: Option<Digest>,
    pub dependencies: Option<Vec<Dependency>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downloads: Option<Vec<PinnedFile>>,
    pub data: Option<Vec<Source>>,
    pub fetch: Option<Fetch>,
    pub document: Option<Document>,
    pub inputs: Digest,
    pub export_contract: Digest,
    pub revision_before: Option<RevisionId>,
    pub state_before: Option<Digest>,
}

/// What a receipt attests. Building or running a package does not admit it; only
/// [`Claim::Admission`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claim {
    Build,
    Run,
    Decode,
    Fetch,
    /// Saved state was opened successfully on another runtime, and is now bound to that runtime.
    Rebind,
    /// A desktop action was rendered only to be looked at, and has no outputs.
    Preview,
    /// A desktop tool passed the admin's check.
    Acceptance,
    /// A package passed its review.
    Admission,
    /// Debian packages were verified and made into a layer.
    Layer,
}

/// The Debian packages that lie over a job's runtime.
#[derive(Debug, Serialize, Deserialize)]
pub struct Layer {
    /// The digest of the runtime's digest and the packages, as canonical JSON.
    pub id: Digest,
    /// The packages are sorted by name, and include all dependencies that the runtime lacks.
    pub packages: Vec<Deb>,
}

/// Marks a revision that nobody asked for, which the worker kept because a session ended unsaved.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovered {
    /// When the recovery point was taken.
    pub taken_at: Timestamp,
    /// Why the session ended.
    pub cause: String,
}

/// The stored document that a desktop action read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    pub placement: Label,
    pub revision: RevisionId,
    pub state: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildFile {
    pub path: RelativePath,
    pub sha256: Digest,
}

impl Bindings {
    /// Returns the bindings of a job that is submitted now, outside any project, and uses only its
    /// runtime.
    pub fn new(
        claim: Claim,
        profile: &str,
        runtime: Digest,
        [request, inputs, export_contract]: [Digest; 3],
    ) -> Self {
        Self {
            execution: ExecutionId::random(),
            submitted_at: Timestamp::now(),
            profile: profile.into(),
            claim,
            runtime,
            request,
            inputs,
            export_contract,
            layer: None,
            commands: Vec::new(),
            request_id: None,
            project: None,
            placement: None,
            actor: None,
            grant: None,
            checkpoint_of: None,
            recovered: None,
            export_of: None,
            development: None,
            admission: None,
            package: None,
            operation: None,
            source: None,
            build_file: None,
            build: None,
            dependencies: None,
            downloads: None,
            data: None,
            fetch: None,
            document: None,
            revision_before: None,
            state_before: None,
        }
    }

    pub fn layer_id(&self) -> Option<Digest> {
        self.layer.as_ref().map(|it| it.id)
    }

    /// The bindings of a revision that is taken from this job while it runs.
    pub fn for_checkpoint(
        &self,
        revision_before: Option<RevisionId>,
        state_before: Option<Digest>,
    ) -> Self {
        Self {
            execution: ExecutionId::random(),
            request_id: None,
            submitted_at: Timestamp::now(),
            checkpoint_of: Some(self.execution),
            revision_before,
            state_before,
            ..self.clone()
        }
    }
}

impl Predicate {
    pub fn attests(&self, end: &Conclusion) -> bool {
        let state = end.revision.as_ref().map(|it| (it.revision, it.saved.state));
        (self.outcome, self.outputs) == (end.outcome, digest(&end.outputs))
            && (&self.files, &self.assets) == (&end.files, &end.assets)
            && self.findings == end.findings
            && self.revision_after.zip(self.state_after) == state
            && [self.stdout, self.stderr]
                == [&end.stdout, &end.stderr].map(|it| Digest::of(&it.text))
    }
}

impl Statement {
    /// A failure's message is left out, because it can quote the job.
    pub fn new(link: Link, bindings: Bindings, limits: Option<Limits>, end: &Conclusion) -> Self {
        let subject = |name: &str, sha256| Subject {
            name: name.into(),
            digest: [("sha256".into(), sha256)].into(),
        };
        let mut subjects: Vec<_> =
            end.files.iter().map(|it| subject(it.path.as_str(), it.sha256)).collect();
        if subjects.is_empty() {
            // in-toto requires a subject. This name cannot clash, because no output has an absolute
            // path.
            subjects.push(subject("/request", bindings.request));
        }
        let (failure, text) = (end.failure.as_ref(), |log: &Log| Digest::of(&log.text));
        let predicate = Predicate {
            link,
            bindings,
            worker_version: env!("CARGO_PKG_VERSION").into(),
            ended_at: Timestamp::now(),
            outcome: end.outcome,
            cause: failure.map(|it| it.cause.clone()),
            stage: failure.and_then(|it| it.stage.clone()),
            exit_code: failure.and_then(|it| it.exit_code),
            limits,
            usage: end.usage,
            outputs: digest(&end.outputs),
            files: end.files.clone(),
            stdout: text(&end.stdout),
            stderr: text(&end.stderr),
            assets: end.assets.clone(),
            revision_after: end.revision.as_ref().map(|it| it.revision),
            state_after: end.revision.as_ref().map(|it| it.saved.state),
            findings: end.findings.clone(),
        };
        Self {
            kind: STATEMENT_TYPE.into(),
            subject: subjects,
            predicate_type: PREDICATE_TYPE.into(),
            predicate,
        }
    }
}
