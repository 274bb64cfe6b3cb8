//! An operation's inputs: what the host gives, what a grant approves, and what the job sees.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_lifecycle::{Bytes, Tree, ledger::retained};
use stillmade_package::{MAX_VALUES_BYTES, PortType, Ports};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, Label, Name, json,
    media::MediaType,
    worker::{Asset, Connection, Error, Object, Outcome, OutputFile},
};
use stillmade_receipt::canonical;
use stillmade_store::{Applied, Records, Store};

use crate::{packages::Package, path};

const REQUEST_FILE: &str = "request.json";
const REQUEST_FORMAT_VERSION: u32 = 1;
/// All of one job's images together.
const MAX_IMAGE_BYTES: u64 = 4 << 20;

pub(crate) struct Given {
    pub values: Option<Object>,
    pub connections: Option<BTreeMap<String, Connection>>,
    /// The request's field that holds both.
    pub parent: &'static str,
}

pub(crate) struct Inputs {
    pub applied: Applied,
    pub images: Vec<(Name, Asset)>,
}

impl Inputs {
    pub fn resolve(
        records: &Records,
        project: Option<&Label>,
        (operation, ports): (&Name, &Ports),
        Given { values, connections, parent }: Given,
    ) -> Result<Self, Error> {
        let refuse =
            |field: &str, error: json::Error| Error::from(error.within(field).within(parent));
        let mut values = values.unwrap_or_default();
        for (name, connection) in connections.unwrap_or_default() {
            let refuse_it = |reason| refuse("connections", json::Error::new(&name, reason));
            let wanted = ports.get(&name).map_err(|it| refuse_it(it.reason))?.kind;
            let (kind, value) = output_of(records, project, &connection)?.map_err(refuse_it)?;
            if !kind.feeds(wanted) {
                return Err(refuse_it(format!(
                    "the output is {kind}, and the input takes {wanted}"
                )));
            }
            if values.insert(name.clone(), value).is_some() {
                return Err(refuse_it("the port also has a value".into()));
            }
        }
        let mut values = ports.check(values).map_err(|error| refuse("inputs", error))?;

        let mut images = Vec::new();
        for (name, _) in ports.iter().filter(|(_, port)| port.kind == PortType::Image) {
            let Some(value) = values.get_mut(name.as_str()) else { continue };
            let asset = image(records, project, value)?;
            let asset = asset.map_err(|reason| refuse("inputs", json::Error::new(name, reason)))?;
            *value = json!({"asset": asset.asset, "sha256": asset.sha256});
            images.push((name.clone(), asset));
        }
        let text = canonical(&values);
        for (what, bytes, most) in [
            ("the images", images.iter().map(|(_, it)| it.bytes).sum(), MAX_IMAGE_BYTES),
            ("the values", text.len() as u64, MAX_VALUES_BYTES),
        ] {
            if bytes > most {
                let reason = format!("{what} have {bytes} bytes together; the limit is {most}");
                return Err(refuse("inputs", json::Error::new("", reason)));
            }
        }
        let applied =
            Applied { operation: operation.clone(), digest: Digest::of(text), inputs: values };
        Ok(Self { applied, images })
    }

    /// What `/inputs` holds. No asset's ID is in it.
    pub fn tree(&self, store: &Store, restored_schema: Option<u32>) -> Tree {
        let (mut values, mut files) = (self.applied.inputs.clone(), Vec::new());
        for (port, Asset { mime_type, width, height, bytes, sha256, .. }) in &self.images {
            let name = format!("{port}.png");
            values[port.as_str()] = json!({
                "kind": "image", "path": format!("{}/{name}", TreeMount::Inputs.path()),
                "mimeType": mime_type, "width": width, "height": height,
                "bytes": bytes, "sha256": sha256,
            });
            let file =
                OutputFile { path: path(name), sha256: *sha256, length: *bytes, executable: false };
            files.push((file, Bytes::At(store.content.blob_path(*sha256))));
        }
        let request = canonical(&json!({
            "formatVersion": REQUEST_FORMAT_VERSION,
            "operation": self.applied.operation,
            "inputs": values,
            "restored": restored_schema.map(|version| json!({"schemaVersion": version})),
        }));
        let (sha256, length) = (Digest::of(&request), request.len() as u64);
        let file = OutputFile { path: path(REQUEST_FILE), sha256, length, executable: false };
        files.push((file, Bytes::Inline(String::from_utf8(request).expect("JSON is UTF-8"))));
        Tree::Loose(files)
    }
}

/// With the type that its producer declared. The inner error is why it cannot be an input.
fn output_of(
    records: &Records,
    project: Option<&Label>,
    Connection { execution, port }: &Connection,
) -> Result<Result<(PortType, Value), String>, Error> {
    // Another project's job is as absent as one that never was.
    let bindings: Option<stillmade_receipt::Bindings> = records.bindings(*execution)?;
    if bindings.is_none_or(|it| it.project.as_ref() != project) {
        return Err(Error::not_found("job", execution));
    }
    let (bindings, mut end) = retained(records, *execution)?;
    if end.outcome != Outcome::Succeeded {
        return Ok(Err(format!("the job's outcome is {}, so it has no outputs", end.outcome)));
    }
    let Some(value) = end.outputs.remove(port.as_str()) else {
        let names: Vec<_> = end.outputs.keys().collect();
        return Ok(Err(format!("the job returned nothing at {port}; its outputs are {names:?}")));
    };
    if let Some(asset) = end.assets.iter().find(|asset| asset.port == *port) {
        return Ok(Ok((PortType::of_file(asset.mime_type), value)));
    }
    let package = bindings.package.ok_or_else(|| Error::not_found("package of job", execution))?;
    let Package { manifest, .. } = Package::load(records, package)?;
    let (_, operation) = manifest.operation(bindings.operation.as_ref())?;
    Ok(Ok((operation.outputs.get(port.as_str())?.kind, value)))
}

/// An output's value will do as it is. The inner error is why the value names no image.
fn image(
    records: &Records,
    project: Option<&Label>,
    value: &Value,
) -> Result<Result<Asset, String>, Error> {
    let Some(Ok(id)) = value["asset"].as_str().map(str::parse) else {
        return Ok(Err("its \"asset\" is not a UUID".into()));
    };
    let asset = records.asset(project, id)?.ok_or_else(|| Error::not_found("asset", id))?;
    Ok(if asset.mime_type != MediaType::Png {
        Err(format!("the asset is {}, not an image", asset.mime_type))
    } else if value.get("sha256").is_some_and(|it| *it != json!(asset.sha256)) {
        Err(format!("the asset's sha256 is {}", asset.sha256))
    } else {
        Ok(asset)
    })
}
