//! Lists the parts of a package that the baseline's cases exercised, and the parts that they did not.

use std::collections::BTreeSet;

use stillmade_package::{Kind, Manifest};
use stillmade_protocol::Name;
use stillmade_receipt::digest;
use stillmade_store::ReviewBasis;

use super::baseline::CheckedCase;

/// `cases` is empty unless the package agreed with every case, and each of its inputs mattered.
pub fn coverage(
    manifest: &Manifest,
    basis: &ReviewBasis,
    cases: &[CheckedCase],
) -> (Vec<String>, Vec<String>) {
    let tried: BTreeSet<_> = cases.iter().map(|it| &it.operation).collect();
    let mut items = Vec::new();
    for (name, operations) in &basis.features {
        let through = match Vec::from_iter(operations.iter().map(Name::as_str)).join(", ") {
            list if list.is_empty() => list,
            list => format!(", as far as {list} can show it"),
        };
        // Only the operations were observed. The feature's name is just the plan's claim about them.
        let is_tried = !operations.is_empty() && operations.iter().all(|it| tried.contains(it));
        items.push((format!("the plan's feature {name}{through}"), is_tried));
    }
    for (name, operation) in manifest.operations() {
        let is_session = operation.kind == Kind::Session;
        let mut own = Vec::from_iter(cases);
        own.retain(|it| it.operation == *name || is_session && it.is_for_session());
        let what = if is_session { "the session".into() } else { format!("the operation {name}") };
        items.push((what.clone(), !own.is_empty()));
        for (port, _) in operation.inputs.iter().filter(|_| operation.kind != Kind::Export) {
            items.push((format!("the input {port} of {what}"), !own.is_empty()));
        }
        for (port, _) in operation.outputs.iter() {
            let expected =
                BTreeSet::from_iter(own.iter().filter_map(|it| it.expected.get(port)).map(digest));
            items.push((format!("the output {port} of {what}"), !expected.is_empty()));
            // An export needs no second expected value, because the review sees it change with each
            // edit.
            if expected.len() == 1 && operation.kind == Kind::Compute {
                items.push((format!("a second value of the output {port} of {what}"), false));
            }
        }
    }
    if manifest.session.is_some() {
        let rest = "whatever in the application's interface the recordings do not use";
        items.push((rest.into(), false));
    }
    let select =
        |wanted| items.iter().filter(|(_, it)| *it == wanted).map(|(it, _)| it.clone()).collect();
    (select(true), select(false))
}
