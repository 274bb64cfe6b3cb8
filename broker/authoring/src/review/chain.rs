//! Feeds the original's output in one case to a later case. Some inputs, such as a file to decompress,
//! can be had in no other way.

use serde_json::Value;
use stillmade_package::{Manifest, Port};
use stillmade_protocol::{
    media::MediaType,
    worker::{CaseOutput, Error, Media},
};
use stillmade_store::Store;

use super::baseline::{CheckedCase, read_files};
use crate::{
    conversation::case_files::{claim, store_file},
    port_values::PortValue,
};

/// Checks that `origin` names an output of one of the `earlier` cases.
pub fn check(
    manifest: &Manifest,
    earlier: &[CheckedCase],
    origin: &CaseOutput,
) -> Result<(), String> {
    let found = earlier.iter().find(|it| it.number as u64 == origin.case && !it.is_for_session());
    let case = found.ok_or_else(|| {
        format!("case {}, counted from 1, is no earlier case of a compute operation", origin.case)
    })?;
    let (_, operation) = manifest.operation(Some(&case.operation)).map_err(|it| it.to_string())?;
    operation.outputs.get(origin.output.as_str()).map(drop).map_err(|it| it.to_string())
}

/// Turns a result into a value for the input `port`. The inner error says why it does not fit.
pub fn input(
    store: &Store,
    port: &Port,
    result: Option<PortValue>,
) -> Result<Result<PortValue, String>, Error> {
    let files = match result {
        None => return Ok(Err("the original gave no such output in that case".into())),
        Some(PortValue::Plain(Value::String(text))) if port.kind.is_media() => {
            vec![store_file(store, port, "", text.as_bytes())?]
        }
        Some(PortValue::Plain(value)) => {
            return Ok(port.check(&value).map(|_| PortValue::Plain(value)));
        }
        Some(PortValue::Files(files)) => {
            files.into_iter().map(|it| retyped(store, port, it)).collect::<Result<_, _>>()?
        }
    };
    Ok(read_files(store, port, &files))
}

/// An output of the type `file` is not decoded, and may yet be in a format that the port takes.
fn retyped(store: &Store, port: &Port, file: Media) -> Result<Media, Error> {
    if file.mime_type != MediaType::Other {
        return Ok(file);
    }
    let (content, _) =
        store.content.blob(file.blob)?.ok_or_else(|| Error::not_found("blob", file.blob))?;
    let name = format!("file.{}", file.extension.as_deref().unwrap_or_default());
    claim(port, &name, file.blob, content)
}
