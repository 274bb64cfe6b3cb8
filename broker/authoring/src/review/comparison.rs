//! Compares a package's results with its baseline, and with each other.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stillmade_jobs::decoder::compare;
use stillmade_protocol::{
    Name, json,
    media::{Comparison, FileKind},
    worker::{Conclusion, Error, Media, Revision},
};

use super::baseline::CheckedCase;
use crate::{
    port_values::{PortValue, PortValues, describe, outputs_of},
    test_project::{TestError, TestProject},
};

/// Two encoders, or two runs of one, seldom give the very same samples.
const SOUND_AND_VIDEO_TOLERANCE: f64 = 0.02;
/// Only the same content is the same under this tolerance.
pub const EXACT: Option<f64> = Some(0.0);

/// The first output at which a result is not what was expected.
pub struct Mismatch {
    pub port: Name,
    /// How the files differ, in words that give away nothing of the expected ones.
    how: Option<String>,
}

impl Mismatch {
    /// The model sees the finding, so the finding may quote the inputs and the package's result, but
    /// never the expected one.
    pub fn blame(self, when: &str, reference: &str, inputs: &str, found: &PortValues) -> TestError {
        let Self { port, how } = self;
        let how = how.map(|it| format!(": {it}")).unwrap_or_default();
        let found = found.get(&port).map_or("absent".into(), PortValue::describe);
        TestError::with_evidence(
            format!("{when}, the output {port} differs from {reference}{how}"),
            format!("for {inputs}, the package's output {port} was {found}"),
        )
    }
}

pub async fn expect_baseline(
    project: &mut TestProject,
    case: &CheckedCase,
    end: Option<&Conclusion>,
    revision: Option<&Revision>,
) -> Result<(), TestError> {
    let (found, when) =
        (end.map(outputs_of).unwrap_or_default(), format!("in case {}", case.number));
    let mut inputs = format!("the inputs {}", describe(&case.inputs));
    if let Some(recording) = &case.recording {
        let mut steps = json!(recording.steps);
        let objects = steps.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
        objects.for_each(|step| step.retain(|key, it| key != "wait" && !it.is_null()));
        steps.as_array_mut().into_iter().for_each(|all| all.retain(|it| *it != json!({})));
        inputs += &format!(" and the edit {}", json::shorten(steps));
    }
    if let Some(mismatch) = first_mismatch(project, &found, &case.expected, case.tolerance).await? {
        return Err(mismatch.blame(&when, "the baseline", &inputs, &found));
    }
    if let Some(revision) = revision.filter(|_| !case.documents.is_empty()) {
        let state = revision.saved.state;
        let state = project.client.store.with(move |store| store.content.state(state));
        let state = state.await.map_err(Error::from)?;
        let saved = BTreeMap::from_iter(state.files().map(|it| (it.path, it.sha256)));
        if let Some((path, _)) =
            case.documents.iter().find(|(path, it)| saved.get(*path) != Some(it))
        {
            let detail = format!("{when}, the document {path:?} differs from the baseline");
            return Err(TestError::with_evidence(detail, format!("the case had {inputs}")));
        }
    }
    Ok(())
}

/// Only the ports that have an expected value are compared.
pub async fn first_mismatch(
    project: &mut TestProject,
    found: &PortValues,
    expected: &PortValues,
    tolerance: Option<f64>,
) -> Result<Option<Mismatch>, Error> {
    for (port, expected) in expected {
        if let Err(how) = compare(project, [found.get(port), Some(expected)], tolerance).await? {
            return Ok(Some(Mismatch { port: port.clone(), how }));
        }
    }
    Ok(None)
}

/// Returns the ports at which two results differ.
pub async fn changed_ports(
    project: &mut TestProject,
    [first, second]: [&PortValues; 2],
    tolerance: Option<f64>,
) -> Result<Vec<Name>, Error> {
    let mut changed = Vec::new();
    for port in BTreeSet::from_iter(first.keys().chain(second.keys())) {
        let outcome = compare(project, [first.get(port), second.get(port)], tolerance).await?;
        changed.extend(outcome.is_err().then(|| port.clone()));
    }
    Ok(changed)
}

/// Returns an output that should have changed, and is not among the `changed` ports. Every file must
/// change, but one changed port is enough for the other outputs.
pub fn fixed_port<'a>(outputs: &'a PortValues, changed: &[Name]) -> Option<&'a Name> {
    let is_fixed = |(port, value): &(&Name, &PortValue)| {
        changed.is_empty() || matches!(value, PortValue::Files(_)) && !changed.contains(port)
    };
    outputs.iter().find(is_fixed).map(|(port, _)| port)
}

/// The inner error means that the values differ, and may say how.
async fn compare(
    project: &mut TestProject,
    values: [Option<&PortValue>; 2],
    tolerance: Option<f64>,
) -> Result<Result<(), Option<String>>, Error> {
    Ok(match values {
        [Some(PortValue::Plain(found)), Some(PortValue::Plain(expected))] => {
            if is_near(found, expected, tolerance.unwrap_or(0.0)) { Ok(()) } else { Err(None) }
        }
        [Some(PortValue::Files(found)), Some(PortValue::Files(expected))] => {
            match difference(project, found, expected, tolerance).await? {
                None => Ok(()),
                how => Err(how),
            }
        }
        _ => Err(Some("it is absent".into())),
    })
}

/// Describes how two lists of files differ, or returns `None` if they match within the tolerance.
async fn difference(
    project: &mut TestProject,
    found: &[Media],
    expected: &[Media],
    tolerance: Option<f64>,
) -> Result<Option<String>, Error> {
    if found.len() != expected.len() {
        return Ok(Some(format!("it has {} files, which is another number", found.len())));
    }
    let pairs = found.iter().zip(expected).filter(|(a, b)| a.blob != b.blob);
    let pairs = Vec::from_iter(pairs.map(|(a, b)| [a.clone(), b.clone()]));
    let kinds = |pair: &[Media; 2]| pair.each_ref().map(|it| it.mime_type.kind());
    let has_only_bytes = |[first, second]: [FileKind; 2]| {
        first != second || matches!(first, FileKind::File | FileKind::Text | FileKind::Json)
    };
    if pairs.iter().map(kinds).any(has_only_bytes) {
        return Ok(Some("its bytes differ".into()));
    }
    let Some([kind, _]) = pairs.first().map(kinds) else { return Ok(None) };
    let is_lossy = matches!(kind, FileKind::Audio | FileKind::Video);
    let tolerance = tolerance.unwrap_or(if is_lossy { SOUND_AND_VIDEO_TOLERANCE } else { 0.0 });
    let end =
        project.run_decoder(move |store, config, it| compare::plan(store, config, it, &pairs));
    let Conclusion { mut outputs, failure, .. } = end.await?;
    let answer = outputs.remove(compare::PORT).and_then(|it| serde_json::from_value(it).ok());
    let comparisons: Vec<Comparison> =
        answer.unwrap_or_else(|| vec![Err(failure.unwrap_or_default().message)]);
    for comparison in comparisons {
        let refuse = |it| Error::invalid("baseline", format!("two files cannot be compared: {it}"));
        let difference = comparison.map_err(refuse)?;
        if difference.share > tolerance {
            return Ok(Some(difference.description));
        }
    }
    Ok(None)
}

/// A number may differ by the fraction `tolerance` of the expected number. An expected text may have
/// CRLF line ends.
fn is_near(found: &Value, expected: &Value, tolerance: f64) -> bool {
    let near = |found, expected| is_near(found, expected, tolerance);
    if let (Some(found), Some(expected)) = (found.as_f64(), expected.as_f64()) {
        return (found - expected).abs() <= tolerance * expected.abs();
    }
    match (found, expected) {
        (Value::String(found), Value::String(expected)) => {
            found == expected || *found == expected.replace("\r\n", "\n")
        }
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| near(a, b))
        }
        (Value::Object(found), Value::Object(expected)) => {
            found.len() == expected.len()
                && found.iter().all(|(key, a)| expected.get(key).is_some_and(|b| near(a, b)))
        }
        _ => found == expected,
    }
}

#[test]
fn only_numbers_and_line_ends_have_any_leeway() {
    assert!(is_near(&json!({"a": [3, "x\n"]}), &json!({"a": [3.0, "x\r\n"]}), 0.0));
    assert!(is_near(&json!(101), &json!(100), 0.01) && !is_near(&json!(102), &json!(100), 0.01));
    for (found, expected) in
        [(json!([1]), json!([1, 1])), (json!({"a": 1}), json!({"b": 1})), (json!("1"), json!(1))]
    {
        assert!(!is_near(&found, &expected, 0.1));
    }
}
