//! Finds what a baseline's cases lack, so that a review that could not succeed runs nothing.

use stillmade_package::{Kind, Manifest, Operation, Port};
use stillmade_protocol::Name;

use super::{baseline::CheckedCase, gates::GateId};
use crate::port_values::PortValue;

pub type Gap = (GateId, String);

/// An operation that only checks or migrates saved state has no result to compare.
fn only_maintains_state(operation: &Operation) -> bool {
    operation.outputs.iter().next().is_none()
        && (operation.checks_state || !operation.migrates_from.is_empty())
}

/// If the worker `runs_original`, it can try further values of an input by itself.
pub fn find(manifest: &Manifest, cases: &[CheckedCase], runs_original: bool) -> Vec<Gap> {
    let mut gaps = Vec::new();
    let mut add_gap = |gate, text: String| gaps.push((gate, text));
    if manifest.session.is_some() {
        let session = Vec::from_iter(cases.iter().filter(|it| it.is_for_session()));
        if session.first().is_none_or(|it| it.recording.is_none()) {
            let text = "nobody has supplied the recording of an edit, in the session's first case";
            add_gap(GateId::Edit, text.into());
        }
        if !session.iter().skip(1).any(|it| it.recording.is_some()) {
            let text = "nobody has supplied the recording of a second edit, in a later case";
            add_gap(GateId::Restore, text.into());
        }
    }
    if cases.is_empty() {
        add_gap(GateId::Baseline, "nobody has supplied a baseline".into());
        return gaps;
    }
    for case in cases.iter().filter(|it| !it.states_results()) {
        if case.is_for_session() || cases.len() == case.number {
            add_gap(
                GateId::Baseline,
                format!("case {} expects no output or document", case.number),
            );
        }
    }
    for (name, operation) in manifest.operations() {
        if operation.kind != Kind::Session && !only_maintains_state(operation) {
            let own = Vec::from_iter(cases.iter().filter(|it| it.operation == *name));
            let of_inputs = || gap_in_inputs(name, operation, &own).filter(|_| !runs_original);
            gaps.extend(gap_in_outputs(name, operation, &own).or_else(of_inputs));
        }
    }
    // An optional output may belong to only some of the operations that declare it.
    let declared =
        manifest.operations().flat_map(|(_, it)| it.outputs.iter().map(|(port, _)| port));
    let mut unseen =
        declared.filter(|port| cases.iter().all(|it| !it.expected.contains_key(*port)));
    if let Some(port) = unseen.next().filter(|_| gaps.is_empty()) {
        gaps.push((GateId::Baseline, format!("no case expects the optional output {port}")));
    }
    if gaps.is_empty() && cases.len() == 1 {
        gaps.push((GateId::Stale, "a second case must outdate the state of the first".into()));
    }
    gaps
}

fn gap_in_outputs(name: &Name, operation: &Operation, own: &[&CheckedCase]) -> Option<Gap> {
    let Some(first) = own.first() else {
        return Some((GateId::Baseline, format!("no case runs {name}")));
    };
    let (outputs, is_compute) = (|| operation.outputs.iter(), operation.kind == Kind::Compute);
    let are_alike =
        own.iter().all(|it| (&it.expected, &it.documents) == (&first.expected, &first.documents));
    if is_compute && outputs().next().is_some() && are_alike {
        let text = format!("{name} needs two cases that expect different outputs");
        return Some((GateId::Outputs, text));
    }
    let expected = |port: &Name| Vec::from_iter(own.iter().filter_map(|it| it.expected.get(port)));
    if let Some((port, _)) = outputs().find(|(port, it)| !it.optional && expected(port).is_empty())
    {
        return Some((GateId::Baseline, format!("no case expects the output {port} of {name}")));
    }
    let has_one_file = |port: &Name| match &expected(port)[..] {
        [first @ PortValue::Files(_), others @ ..] => others.iter().all(|it| it == first),
        _ => false,
    };
    let (port, _) = outputs().find(|(port, _)| is_compute && has_one_file(port))?;
    Some((GateId::Outputs, format!("{name} needs two cases that expect different files at {port}")))
}

fn gap_in_inputs(name: &Name, operation: &Operation, own: &[&CheckedCase]) -> Option<Gap> {
    let is_constant = |(name, port): &(&Name, &Port)| {
        let default = port.default.clone().map(PortValue::Plain);
        let mut values = own.iter().map(|it| it.inputs.get(*name).or(default.as_ref()));
        values.next().is_none_or(|first| values.all(|it| it == first))
    };
    let (port, _) =
        operation.inputs.iter().find(is_constant).filter(|_| operation.kind == Kind::Compute)?;
    let text = format!(
        "no case shows that the input {port} of {name} matters; add one with another value"
    );
    Some((GateId::Inputs, text))
}
