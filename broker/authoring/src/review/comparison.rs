//! Compares a package's results with its baseline, and with each other.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::Submission;
use stillmade_jobs::compare;
use stillmade_package::PortType;
use stillmade_protocol::{
    json,
    media::Difference,
    worker::{Conclusion, Error, Identities, Media, Revision},
};

use super::baseline::CheckedCase;
use crate::test_project::{TestError, TestProject};

/// The model sees the finding, so the finding may quote the package's result but never the expected
/// one.
pub async fn expect_baseline(
    project: &mut TestProject,
    checked: &CheckedCase,
    end: Option<&Conclusion>,
    revision: Option<&Revision>,
) -> Result<(), TestError> {
    let (case, tolerance) = (&checked.case, checked.case.tolerance.unwrap_or(0.0));
    let differs =
        |what: String| format!("in case {}, {what} differs from the baseline", checked.number);
    for (port, expected) in case.outputs.iter().flatten() {
        let found = end.and_then(|it| it.outputs.get(port));
        if !found.is_some_and(|it| is_near(it, expected, tolerance)) {
            let [inputs, found] = [json!(case.inputs), json!(found)].map(json::shorten);
            let evidence = format!("for the inputs {inputs}, it was {found}");
            return Err(TestError::with_evidence(differs(format!("the output {port}")), evidence));
        }
    }
    for (port, expected) in case.output_files.iter().flatten() {
        let how = match end.and_then(|it| file_at(it, port.as_str())) {
            Some(found) => difference(project, [found, *expected], tolerance).await?,
            None => Some("it is absent".into()),
        };
        if let Some(how) = how {
            let what = differs(format!("the output {port}"));
            return Err(TestError::package(format!("{what}: {how}")));
        }
    }
    if let Some((expected, revision)) = case.documents.as_ref().zip(revision) {
        let state = revision.saved.state;
        let state = project.client.store.with(move |store| store.content.state(state));
        let state = state.await.map_err(Error::from)?;
        let saved = BTreeMap::from_iter(state.files().map(|it| (it.path, it.sha256)));
        if let Some(path) = expected.keys().find(|path| saved.get(*path) != expected.get(*path)) {
            return Err(TestError::package(differs(format!("the document {path:?}"))));
        }
    }
    Ok(())
}

/// Returns the ports at which two results differ.
pub async fn changed_ports(
    project: &mut TestProject,
    [first, second]: [&Conclusion; 2],
    tolerance: f64,
) -> Result<Vec<String>, Error> {
    let added = second.outputs.keys().filter(|it| !first.outputs.contains_key(*it));
    let mut changed = Vec::from_iter(added.cloned());
    for (port, value) in &first.outputs {
        let differs = match file_at(first, port).zip(file_at(second, port)) {
            Some(files) => difference(project, files.into(), tolerance).await?.is_some(),
            None => !second.outputs.get(port).is_some_and(|other| is_near(value, other, tolerance)),
        };
        changed.extend(differs.then(|| port.clone()));
    }
    Ok(changed)
}

/// Returns an output that should have changed, and is not among the `changed` ports. Every file must
/// change, but one changed port is enough for the other outputs.
pub fn fixed_port<'a>(end: &'a Conclusion, changed: &[String]) -> Option<&'a String> {
    let is_fixed_file = |port: &String| file_at(end, port).is_some() && !changed.contains(port);
    end.outputs.keys().find(|port| changed.is_empty() || is_fixed_file(port))
}

/// Returns the image, audio or video at an output port.
pub fn file_at(end: &Conclusion, port: &str) -> Option<Media> {
    let mut media = end.assets.iter().filter(|it| PortType::of_file(it.mime_type).is_media());
    let asset = media.find(|it| it.port.as_str() == port)?;
    Some(Media { blob: asset.sha256, mime_type: asset.mime_type })
}

/// Describes how two files differ, or returns `None` if they match within `tolerance`.
async fn difference(
    project: &mut TestProject,
    files: [Media; 2],
    tolerance: f64,
) -> Result<Option<String>, Error> {
    if files[0].blob == files[1].blob {
        return Ok(None);
    }
    if PortType::of_file(files[0].mime_type) != PortType::Image {
        return Ok(Some("its bytes are others".into()));
    }
    let (client, runtime) = (&project.client, project.runtime);
    let plan = client.store.with(move |store| compare::plan(store, runtime, files)).await?;
    let mut submission = Submission::new(None, json!({"compare": files}).to_string())?;
    submission.project = Some(project.id.clone());
    let ended = client.enqueue(submission, Identities::default(), plan).await?.finish().await?;
    project.receipts.push(ended.receipt);
    let found = ended.conclusion.outputs.get(compare::PORT);
    let Some(found) = found.and_then(|it| serde_json::from_value(it.clone()).ok()) else {
        let reason = format!("two images cannot be compared: {}", ended.evidence());
        return Err(Error::invalid("baseline", reason));
    };
    let Difference { same_size, pixels, different, .. } = found;
    if !same_size {
        return Ok(Some("it has another size".into()));
    }
    let is_too_many = different as f64 > tolerance * pixels as f64;
    Ok(is_too_many.then(|| format!("{different} of its {pixels} pixels are others")))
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
