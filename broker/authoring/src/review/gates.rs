//! The gates of a review, and the result of each.

use std::collections::BTreeMap;

use stillmade_protocol::{
    Digest, json,
    worker::{self, GateVerdict},
};
use strum::IntoEnumIterator;

use super::original_run::Original;
use crate::test_project::TestProject;

/// Called with the name of each gate when a review first reaches that gate.
pub type OnGate<'a> = &'a (dyn Fn(&str) + Sync);

/// The gates, in the order of a review's report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum GateId {
    Build,
    Original,
    Edit,
    Outputs,
    Baseline,
    Inputs,
    Consumer,
    Restore,
    Placements,
    Stale,
    Cancellation,
    Revocation,
    Limits,
}

/// A review in progress, with what each gate has shown so far.
pub struct ReviewRun<'a> {
    pub project: &'a mut TestProject,
    /// This is present if the baseline says how to run the original alone.
    pub original: Option<&'a mut Original>,
    /// The paths of the original program, as a job sees them.
    pub program: &'a [String],
    /// What the gates could not try, for the report.
    pub untried: Vec<String>,
    on_gate: OnGate<'a>,
    /// New receipts, and any failure, are attributed to this gate.
    current: GateId,
    rows: BTreeMap<GateId, GateRow>,
}

#[derive(Default)]
struct GateRow {
    verdict: Option<GateVerdict>,
    details: Vec<String>,
    receipts: Vec<Digest>,
}

impl<'a> ReviewRun<'a> {
    pub fn new(
        project: &'a mut TestProject,
        original: Option<&'a mut Original>,
        program: &'a [String],
        on_gate: OnGate<'a>,
    ) -> Self {
        Self {
            project,
            original,
            program,
            untried: Vec::new(),
            on_gate,
            current: GateId::Build,
            rows: BTreeMap::new(),
        }
    }

    pub fn enter(&mut self, gate: GateId) {
        self.take_receipts();
        if !self.rows.contains_key(&gate) || gate == GateId::Build {
            (self.on_gate)(&gate.to_string());
        }
        self.current = gate;
        self.row(gate);
    }

    /// Records an observation in favour of the current gate. The gate can still fail later.
    pub fn note(&mut self, detail: impl Into<String>) {
        self.note_for(self.current, detail);
    }

    pub fn note_for(&mut self, gate: GateId, detail: impl Into<String>) {
        self.row(gate).details.push(detail.into());
    }

    pub fn skip(&mut self, gates: &[GateId], reason: &str) {
        gates.iter().for_each(|it| self.decide(*it, GateVerdict::NotApplicable, reason));
    }

    pub fn decide(&mut self, gate: GateId, verdict: GateVerdict, detail: &str) {
        self.row(gate).verdict = Some(verdict);
        self.note_for(gate, detail);
    }

    pub fn fail(&mut self, detail: String) {
        let row = self.row(self.current);
        (row.verdict, row.details) = (Some(GateVerdict::Failed), vec![detail]);
    }

    pub fn has_seen(&self, gate: GateId) -> bool {
        self.rows.get(&gate).is_some_and(|it| !it.details.is_empty())
    }

    /// Ends the review. A gate that has an observation and no other verdict has passed.
    pub fn into_gates(mut self) -> Vec<worker::Gate> {
        self.take_receipts();
        let describe = |gate: GateId| {
            let row = self.rows.remove(&gate).unwrap_or_default();
            let (verdict, detail) = match row.details.is_empty() {
                true => (GateVerdict::NotRun, "the review stopped before it".into()),
                false => (row.verdict.unwrap_or(GateVerdict::Passed), row.details.join("; ")),
            };
            let (name, detail) = (gate.to_string(), json::shorten(detail));
            worker::Gate { name, verdict, detail, receipts: row.receipts }
        };
        GateId::iter().map(describe).collect()
    }

    fn take_receipts(&mut self) {
        let receipts = &mut self.rows.entry(self.current).or_default().receipts;
        receipts.append(&mut self.project.receipts);
        self.original.iter_mut().for_each(|it| receipts.append(&mut it.project.receipts));
    }

    fn row(&mut self, gate: GateId) -> &mut GateRow {
        self.rows.entry(gate).or_default()
    }
}
