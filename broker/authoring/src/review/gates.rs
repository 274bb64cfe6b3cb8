//! The gates of a review, and the result of each.

use std::collections::BTreeMap;

use stillmade_protocol::{
    Digest, json,
    worker::{self, GateVerdict},
};
use strum::IntoEnumIterator;

use crate::test_project::TestProject;

/// Called with the name of each gate when a review first reaches that gate.
pub type OnGate<'a> = &'a (dyn Fn(&str) + Sync);

/// The gates, in the order of a review's report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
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

pub struct GateResults<'a> {
    on_gate: OnGate<'a>,
    /// New receipts, and any failure, are attributed to this gate.
    current: Gate,
    rows: BTreeMap<Gate, Row>,
}

#[derive(Default)]
struct Row {
    verdict: Option<GateVerdict>,
    details: Vec<String>,
    receipts: Vec<Digest>,
}

impl<'a> GateResults<'a> {
    pub fn new(on_gate: OnGate<'a>) -> Self {
        Self { on_gate, current: Gate::Build, rows: BTreeMap::new() }
    }

    pub fn enter(&mut self, project: &mut TestProject, gate: Gate) {
        self.take_receipts(project);
        if !self.rows.contains_key(&gate) || gate == Gate::Build {
            (self.on_gate)(&gate.to_string());
        }
        self.current = gate;
        self.row(gate);
    }

    /// Records an observation in favour of a gate. The gate can still fail later in the review.
    pub fn note(&mut self, gate: Gate, detail: impl Into<String>) {
        self.row(gate).details.push(detail.into());
    }

    pub fn pass(&mut self, gate: Gate, detail: &str) {
        self.decide(gate, GateVerdict::Passed, detail.into());
    }

    pub fn skip(&mut self, gates: &[Gate], reason: &str) {
        gates.iter().for_each(|it| self.decide(*it, GateVerdict::NotApplicable, reason.into()));
    }

    pub fn lack(&mut self, gate: Gate, what: String) {
        self.decide(gate, GateVerdict::Lacking, what);
    }

    /// Fails the current gate, and passes every other gate that has an observation.
    pub fn fail(&mut self, project: &mut TestProject, detail: String) {
        self.settle(project);
        let row = self.row(self.current);
        (row.verdict, row.details) = (Some(GateVerdict::Failed), vec![detail]);
    }

    /// Passes each gate that has an observation and no verdict yet.
    pub fn settle(&mut self, project: &mut TestProject) {
        self.take_receipts(project);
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
            let detail =
                verdict.map_or("the review stopped before it".into(), |_| details.join("; "));
            let (name, verdict) = (gate.to_string(), verdict.unwrap_or(GateVerdict::NotRun));
            worker::Gate { name, verdict, detail: json::shorten(detail), receipts }
        };
        Gate::iter().map(describe).collect()
    }

    fn decide(&mut self, gate: Gate, verdict: GateVerdict, detail: String) {
        self.row(gate).verdict = Some(verdict);
        self.note(gate, detail);
    }

    fn take_receipts(&mut self, project: &mut TestProject) {
        let receipts = &mut project.receipts;
        self.row(self.current).receipts.append(receipts);
    }

    fn row(&mut self, gate: Gate) -> &mut Row {
        self.rows.entry(gate).or_default()
    }
}
