//! Lets jobs with one key take turns, so that the later ones find the first one's result.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
};

use serde_json::{Value, json};
use stillmade_protocol::{
    Digest, ExecutionId, Label,
    worker::{CacheUse, Conclusion, Outcome},
};
use stillmade_store::Records;
use tokio::sync::Mutex;

use crate::{Caching, JobOutputs, ledger::Ending};

/// These follow from a job's timeout or its project's limits, which are no part of its key.
const OWN_CAUSES: [&str; 3] = ["wall-limit", "storage-quota", "allowance-used"];

impl Caching {
    /// `work` describes all that the products depend on. Each project has keys of its own, because
    /// a stored result, or a wait for a turn, would show it what another project has asked for.
    pub fn new(project: Option<&Label>, work: &Value, usage: CacheUse) -> Self {
        Self { key: stillmade_receipt::digest(&json!({"project": project, "work": work})), usage }
    }
}

/// It holds the last job that had the turn, for as long as any job has it or waits for it.
pub type Turn = Arc<Mutex<Option<ExecutionId>>>;

#[derive(Default)]
pub struct Turns(HashMap<Digest, Weak<Mutex<Option<ExecutionId>>>>);

impl Turns {
    pub fn of(&mut self, key: Digest) -> Turn {
        self.0.retain(|_, turn| turn.strong_count() > 0);
        let turn = self.0.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(key, Arc::downgrade(&turn));
        turn
    }
}

/// A failure is shared only with the jobs that waited for it, so a new request tries again.
pub fn recall(
    records: &Records,
    key: Digest,
    awaited: Option<ExecutionId>,
) -> io::Result<Option<Ending>> {
    let Some(execution) = records.cached(key)?.or(awaited) else { return Ok(None) };
    let Some(Conclusion { outcome, failure, files, stdout, stderr, findings, .. }) =
        records.conclusion(execution)?
    else {
        return Ok(None);
    };
    let cached_from = findings.cached_from.or(records.receipt_digest(execution)?);
    let result = match failure {
        None => Ok(JobOutputs { files, findings, ..JobOutputs::default() }),
        Some(it) if outcome == Outcome::Failed && !OWN_CAUSES.contains(&it.cause.as_str()) => {
            Err(it.into())
        }
        Some(_) => return Ok(None),
    };
    Ok(Some(Ending { logs: [stdout, stderr], cached_from, ..result.into() }))
}
