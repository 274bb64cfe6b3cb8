//! An operation's inputs: what the host gives, what a grant approves, and what the job sees.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::{FileSource, MountTree, ledger::retained};
use stillmade_package::{MAX_VALUES_BYTES, PortType, Ports};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, Label, Name, RelativePath, json,
    media::MediaType,
    worker::{Asset, Connection, Error, Object, Outcome, OutputFile},
};
use stillmade_receipt::canonical;
use stillmade_store::{Applied, Records, Store};

use crate::{packages::Package, path};

const REQUEST_FILE: &str = "request.json";
const REQUEST_FORMAT_VERSION: u32 = 1;
/// All of one job's PNG images together, as StillMade's contract has it.
const MAX_PNG_BYTES: u64 = 4 << 20;
const MAX_MEDIA_BYTES: u64 = 4 << 30;

pub(crate) struct Given {
    pub values: Option<Object>,
    pub connections: Option<BTreeMap<String, Connection>>,
    /// The request's field that holds both.
    pub parent: &'static str,
}

pub(crate) struct Inputs {
    pub applied: Applied,
    /// With connections and defaults, and each asset as it was given.
    pub validated: Object,
    pub media: Vec<(Name, Asset)>,
    /// For each video: the digest of the receipt of the job that made it.
    receipts: BTreeMap<Name, Option<Digest>>,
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
        let validated = ports.check(values).map_err(|error| refuse("inputs", error))?;

        let (mut values, mut media, mut receipts) =
            (validated.clone(), Vec::new(), BTreeMap::new());
        for (name, port) in ports.iter().filter(|(_, port)| port.kind.is_media()) {
            let Some(value) = values.get_mut(name.as_str()) else { continue };
            let asset = asset_in(records, project, port.kind, value)?;
            let asset = asset.map_err(|reason| refuse("inputs", json::Error::new(name, reason)))?;
            *value = json!({"asset": asset.asset, "sha256": asset.sha256});
            if port.kind == PortType::Video {
                receipts.insert(name.clone(), records.receipt_digest(asset.execution)?);
            }
            media.push((name.clone(), asset));
        }
        let (text, assets) = (canonical(&values), media.iter().map(|(_, asset)| asset));
        let pngs = assets.clone().filter(|it| it.mime_type == MediaType::Png);
        for (what, bytes, most) in [
            ("the PNG images", pngs.map(|it| it.bytes).sum(), MAX_PNG_BYTES),
            ("the assets", assets.map(|it| it.bytes).sum(), MAX_MEDIA_BYTES),
            ("the values", text.len() as u64, MAX_VALUES_BYTES),
        ] {
            if bytes > most {
                let reason = format!("{what} have {bytes} bytes together; the limit is {most}");
                return Err(refuse("inputs", json::Error::new("", reason)));
            }
        }
        let applied =
            Applied { operation: operation.clone(), digest: Digest::of(text), inputs: values };
        Ok(Self { applied, validated, media, receipts })
    }

    /// The values as a job sees them. No asset's ID is among them.
    pub fn as_seen(&self) -> Object {
        let mut values = self.applied.inputs.clone();
        for (port, asset) in &self.media {
            let mut value = asset.value();
            value.as_object_mut().map(|fields| fields.remove("asset"));
            value["path"] =
                format!("{}/{}", TreeMount::Inputs.path(), file_name(port, asset)).into();
            self.receipts.get(port).iter().for_each(|it| value["receipt"] = json!(it));
            values[port.as_str()] = value;
        }
        values
    }

    /// What `/inputs` holds.
    pub fn tree(&self, restored_schema: Option<u32>) -> MountTree {
        let mut files = Vec::new();
        for (port, asset) in &self.media {
            let bytes = FileSource::Blob(asset.sha256.into());
            files.push((asset.file(file_name(port, asset)), bytes));
        }
        let request = canonical(&json!({
            "formatVersion": REQUEST_FORMAT_VERSION,
            "operation": self.applied.operation,
            "inputs": self.as_seen(),
            "restored": restored_schema.map(|version| json!({"schemaVersion": version})),
        }));
        let (sha256, length) = (Digest::of(&request), request.len() as u64);
        let file = OutputFile { path: path(REQUEST_FILE), sha256, length, executable: false };
        files.push((file, FileSource::Inline(String::from_utf8(request).expect("JSON is UTF-8"))));
        MountTree::Loose(files)
    }
}

fn file_name(port: &Name, asset: &Asset) -> RelativePath {
    path(format!("{port}.{}", asset.mime_type.extension()))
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
    // A desktop action gives its one asset to every port.
    let is_it = |asset: &&Asset| asset.port == *port || end.findings.desktop_receipt.is_some();
    if let Some(asset) = end.assets.iter().find(is_it) {
        return Ok(Ok((PortType::of_file(asset.mime_type), value)));
    }
    let package = bindings.package.ok_or_else(|| Error::not_found("package of job", execution))?;
    let Package { manifest, .. } = Package::load(records, package)?;
    let (_, operation) = manifest.operation(bindings.operation.as_ref())?;
    Ok(Ok((operation.outputs.get(port.as_str())?.kind, value)))
}

/// An output's value will do as it is. The inner error is why the value names no such asset.
fn asset_in(
    records: &Records,
    project: Option<&Label>,
    kind: PortType,
    value: &Value,
) -> Result<Result<Asset, String>, Error> {
    let Some(Ok(id)) = value["asset"].as_str().map(str::parse) else {
        return Ok(Err("its \"asset\" is not a UUID".into()));
    };
    let asset = records.asset(project, id)?.ok_or_else(|| Error::not_found("asset", id))?;
    Ok(if PortType::of_file(asset.mime_type) != kind {
        Err(format!("the asset is {}, not {kind}", asset.mime_type))
    } else if value.get("sha256").is_some_and(|it| *it != json!(asset.sha256)) {
        Err(format!("the asset's sha256 is {}", asset.sha256))
    } else {
        Ok(asset)
    })
}
