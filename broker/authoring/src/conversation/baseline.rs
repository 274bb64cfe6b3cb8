//! The reply of the conversation that writes a baseline. That conversation never sees the adapter, and
//! states no results: the worker finds those by running the original.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use stillmade_package::{Manifest, PortType};
use stillmade_protocol::{
    Name, RelativePath,
    json::Error as Fault,
    worker::{Baseline, Case, CaseOutput, Error, Object},
};
use stillmade_source::Files;
use stillmade_store::Store;

use super::case_files::{repository_file, store_file};
use crate::{
    original::{
        Procedure,
        gesture::{self, Gesture},
    },
    plan::{
        PortValue,
        schema::format,
        validate::{self, VALUES_BY_PORT},
    },
    review::baseline::check_cases,
    step::StepEvent,
};

const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BaselineDraft {
    #[schemars(length(max = 2048))]
    method: String,
    /// The inputs and operations for which no case can show anything.
    #[serde(default)]
    #[schemars(with = "Vec<format::Name>")]
    unprovable: Vec<Name>,
    #[expect(dead_code, reason = "the baseline keeps the procedure as it was written")]
    original: Procedure,
    #[serde(default)]
    cases: Vec<CaseDraft>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CaseDraft {
    #[schemars(with = "format::Name")]
    operation: Name,
    #[serde(default)]
    #[schemars(with = "Vec<PortValue>", length(max = 256), extend("format" = VALUES_BY_PORT))]
    inputs: Object,
    #[serde(default)]
    files: Vec<FileDraft>,
    #[serde(default)]
    inputs_from: Vec<ChainedInput>,
    #[serde(default)]
    edit: Vec<Gesture>,
    tolerance: Option<f64>,
}

/// A file of the repository, or with `text` a new file of that name.
#[derive(Deserialize, JsonSchema)]
struct FileDraft {
    #[schemars(with = "format::Name")]
    port: Name,
    #[schemars(with = "format::Path")]
    path: RelativePath,
    #[schemars(length(max = MAX_TEXT_BYTES))]
    text: Option<String>,
}

/// An input that is the original's output in an earlier case.
#[derive(Deserialize, JsonSchema)]
struct ChainedInput {
    #[schemars(with = "format::Name")]
    port: Name,
    case: u16,
    #[schemars(with = "format::Name")]
    output: Name,
}

/// Turns a reply into a baseline for the package with this manifest, and stores the baseline's files.
pub fn read(
    store: &Store,
    files: &Files,
    manifest: &Manifest,
    reply: Object,
) -> Result<StepEvent, Error> {
    let mut reply = reply.into();
    let outcome = match validate::read::<BaselineDraft>(&mut reply, "plan") {
        Ok(draft) if !draft.unprovable.is_empty() => {
            let Some(name) = draft.unprovable.iter().find(|it| !is_declared(manifest, it)) else {
                return Ok(StepEvent::FoundUnprovable(draft.unprovable));
            };
            let reason = format!("the interface has no input or operation with the id {name}");
            Err(vec![Fault::new("plan.unprovable", reason)])
        }
        Ok(draft) => {
            let original = reply["original"].as_object().cloned().unwrap_or_default();
            match draft.into_baseline(store, files, manifest, original) {
                Err(Error::InvalidRequest { field, reason }) => {
                    Err(vec![Fault::new(field, reason).within("plan")])
                }
                baseline => Ok(baseline?),
            }
        }
        Err(faults) => Err(faults),
    };
    Ok(StepEvent::BaselineProposed { reply, outcome })
}

fn is_declared(manifest: &Manifest, name: &Name) -> bool {
    manifest.operations().any(|(id, it)| id == name || it.inputs.get(name.as_str()).is_ok())
}

impl BaselineDraft {
    fn into_baseline(
        self,
        store: &Store,
        files: &Files,
        manifest: &Manifest,
        original: Object,
    ) -> Result<Baseline, Error> {
        Procedure::read(&original).map_err(|mut faults| faults.remove(0))?;
        let mut cases = Vec::new();
        for (index, case) in self.cases.into_iter().enumerate() {
            cases.push(case.into_case(store, files, manifest, &format!("cases[{index}]"))?);
        }
        let method =
            format!("A model that never saw the adapter says, unverified: {}", self.method);
        let baseline = Baseline { method, program: None, cases, original: Some(original) };
        check_cases(store, manifest, &baseline)?;
        Ok(baseline)
    }
}

impl CaseDraft {
    fn into_case(
        self,
        store: &Store,
        files: &Files,
        manifest: &Manifest,
        at: &str,
    ) -> Result<Case, Error> {
        let (_, operation) =
            manifest.operation(Some(&self.operation)).map_err(|it| it.within(at))?;
        let inputs = Some(self.inputs).filter(|it| !it.is_empty());
        let (operation_name, tolerance) = (Some(self.operation), self.tolerance);
        let mut case = Case { operation: operation_name, inputs, tolerance, ..Case::default() };
        for (index, FileDraft { port: name, path, text }) in self.files.into_iter().enumerate() {
            let invalid = |reason| Error::invalid(format!("{at}.files[{index}]"), reason);
            let port = operation.inputs.get(name.as_str()).map_err(|it| invalid(it.to_string()))?;
            let file = match text {
                Some(text) => store_file(store, port, path.as_str(), text.as_bytes())?,
                None => repository_file(store, files, port, path.as_str())?.map_err(invalid)?,
            };
            match port.kind {
                PortType::Sequence => {
                    let sequences = case.input_sequences.get_or_insert_default();
                    sequences.entry(name).or_default().files.push(file);
                }
                _ => drop(case.input_files.get_or_insert_default().insert(name, file)),
            }
        }
        for ChainedInput { port, case: number, output } in self.inputs_from {
            let origin = CaseOutput { case: number.into(), output };
            case.inputs_from.get_or_insert_default().insert(port, origin);
        }
        if !self.edit.is_empty() {
            let edit = gesture::record(&self.edit)
                .map_err(|it| Error::invalid(format!("{at}.edit"), it))?;
            case.recording = Some(store.content.put(json!(edit).to_string().as_bytes())?);
        }
        Ok(case)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_may_have_a_tolerance_and_reach_the_edge_of_the_screen() {
        let read = |x: u32| {
            let edit = json!([{"click": {"x": x, "y": 0}}, {"waitMilliseconds": 0}]);
            let mut case = json!({"operation": "export", "tolerance": 0.01, "edit": edit});
            validate::read::<CaseDraft>(&mut case, "").map(|it| it.tolerance)
        };
        assert_eq!(read(0).unwrap(), Some(0.01));
        let fault = read(70_000).unwrap_err().remove(0);
        assert_eq!(fault.to_string(), "edit[0].click.x: expected a whole number from 0 to 65535");
    }
}
