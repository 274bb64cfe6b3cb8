//! The gates, and how each has gone.

use std::collections::BTreeMap;

use stillmade_protocol::{
    Digest, json,
    worker::{self, GateVerdict},
};

use super::Progress;
use crate::bench::Bench;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    Build,
    Original,
    Edit,
    Outputs,
    Baseline,
    Consumer,
    Restore,
    Placements,
    Stale,
    Cancellation,
    Revocation,
    Limits,
}

use Gate::*;

const GATES: [Gate; 12] = [
    Build,
    Original,
    Edit,
    Outputs,
    Baseline,
    Consumer,
    Restore,
    Placements,
    Stale,
    Cancellation,
    Revocation,
    Limits,
];

pub struct Sheet<'a> {
    progress: Progress<'a>,
    /// What a receipt or a failure now belongs to.
    current: Gate,
    rows: BTreeMap<Gate, Row>,
}

#[derive(Default)]
struct Row {
    verdict: Option<GateVerdict>,
    details: Vec<String>,
    receipts: Vec<Digest>,
}

impl Gate {
    fn name(self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }
}

impl<'a> Sheet<'a> {
    pub fn new(progress: Progress<'a>) -> Self {
        Self { progress, current: Build, rows: BTreeMap::new() }
    }

    pub fn enter(&mut self, bench: &mut Bench, gate: Gate) {
        self.take_receipts(bench);
        if !self.rows.contains_key(&gate) || gate == Build {
            (self.progress)(&gate.name());
        }
        self.current = gate;
        self.row(gate);
    }

    /// Something that a gate has seen. A later part of the review may still fail it.
    pub fn note(&mut self, gate: Gate, detail: impl Into<String>) {
        self.row(gate).details.push(detail.into());
    }

    pub fn pass(&mut self, gate: Gate, detail: &str) {
        self.decide(gate, GateVerdict::Passed, detail.into());
    }

    pub fn skip(&mut self, gate: Gate, reason: &str) {
        self.decide(gate, GateVerdict::NotApplicable, reason.into());
    }

    pub fn lack(&mut self, gate: Gate, what: String) {
        self.decide(gate, GateVerdict::Lacking, what);
    }

    /// Fails the current gate. The others that were noted by then have passed.
    pub fn fail(&mut self, bench: &mut Bench, detail: String) {
        self.settle(bench);
        let row = self.row(self.current);
        (row.verdict, row.details) = (Some(GateVerdict::Failed), vec![detail]);
    }

    /// Passes each gate that has been noted.
    pub fn settle(&mut self, bench: &mut Bench) {
        self.take_receipts(bench);
        for row in self.rows.values_mut().filter(|it| !it.details.is_empty()) {
            row.verdict.get_or_insert(GateVerdict::Passed);
        }
    }

    pub fn has_passed(&self, gate: Gate) -> bool {
        self.rows.get(&gate).is_some_and(|it| it.verdict == Some(GateVerdict::Passed))
    }

    pub fn has_seen(&self, gate: Gate) -> bool {
        self.rows.get(&gate).is_some_and(|it| !it.details.is_empty())
    }

    pub fn lacks_something(&self) -> bool {
        self.rows.values().any(|it| it.verdict == Some(GateVerdict::Lacking))
    }

    pub fn into_gates(mut self) -> Vec<worker::Gate> {
        let describe = |gate: Gate| {
            let Row { verdict, details, receipts } = self.rows.remove(&gate).unwrap_or_default();
            let detail = if verdict.is_some() {
                details.join("; ")
            } else {
                "the review stopped before it".into()
            };
            worker::Gate {
                name: gate.name(),
                verdict: verdict.unwrap_or(GateVerdict::NotRun),
                detail: json::shorten(detail),
                receipts,
            }
        };
        GATES.map(describe).into()
    }

    fn decide(&mut self, gate: Gate, verdict: GateVerdict, detail: String) {
        self.row(gate).verdict = Some(verdict);
        self.note(gate, detail);
    }

    fn take_receipts(&mut self, bench: &mut Bench) {
        let receipts = &mut bench.receipts;
        self.row(self.current).receipts.append(receipts);
    }

    fn row(&mut self, gate: Gate) -> &mut Row {
        self.rows.entry(gate).or_default()
    }
}
