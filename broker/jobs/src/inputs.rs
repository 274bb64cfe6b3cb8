//! Resolves an operation's inputs, from what the host gives to what a grant approves and a job
//! sees.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::{FileSource, MountTree, transactions::results::retained};
use stillmade_package::{MAX_VALUES_BYTES, PortType, Ports};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, Label, Name, RelativePath, json,
    media::MediaType,
    worker::{Asset, Connection, Error, Object, Outcome},
};
use stillmade_receipt::canonical;
use stillmade_store::{AppliedInputs, Records};

use crate::{files::path, packages::Package, tools::inline_file};

const REQUEST_FILE: &str = "request.json";
const REQUEST_FORMAT_VERSION: u32 = 1;
/// StillMade's contract sets this limit for all PNG inputs of one job together.
const MAX_PNG_BYTES: u64 = 4 << 20;
const MAX_MEDIA_BYTES: u64 = 4 << 30;

pub(crate) struct RequestedInputs {
    pub values: Option<Object>,
    pub connections: Option<BTreeMap<String, Connection>>,
    /// The field of the request that holds the values and the connections, for error messages.
    pub parent: &'static str,
}

pub(crate) struct ResolvedInputs {
    pub applied: AppliedInputs,
    /// The values after connections and defaults are filled in, with each asset as the host gave
    /// it.
    pub validated: Object,
    pub media: Vec<(Name, Asset)>,
    /// For each video, the digest of the receipt of the job that made the video.
    receipts: BTreeMap<Name, Option<Digest>>,
}

impl ResolvedInputs {
    pub fn resolve(
        records: &Records,
        project: Option<&Label>,
        (operation, ports): (&Name, &Ports),
        RequestedInputs { values, connections, parent }: RequestedInputs,
    ) -> Result<Self, Error> {
        let refuse =
            |field: &str, error: json::Error| Error::from(error.within(field).within(parent));
        let mut values = values.unwrap_or_default();
        for (name, connection) in connections.unwrap_or_default() {
            let refuse_port = |reason| refuse("connections", json::Error::new(&name, reason));
            let wanted = ports.get(&name).map_err(|it| refuse_port(it.reason))?.kind;
            let (kind, value) = output_of(records, project, &connection, refuse_port)?;
            if !kind.feeds(wanted) {
                let reason = format!("the output is {kind}, and the input takes {wanted}");
                return Err(refuse_port(reason));
            }
            if values.insert(name.clone(), value).is_some() {
                return Err(refuse_port("the port also has a value".into()));
            }
        }
        let validated = ports.check(values).map_err(|error| refuse("inputs", error))?;

        let (mut values, mut media, mut receipts) =
            (validated.clone(), Vec::new(), BTreeMap::new());
        for (name, port) in ports.iter().filter(|(_, port)| port.kind.is_media()) {
            let Some(value) = values.get_mut(name.as_str()) else { continue };
            let refuse_port = |reason| refuse("inputs", json::Error::new(name, reason));
            let asset = asset_in(records, project, port.kind, value, refuse_port)?;
            *value = json!({"asset": asset.asset, "sha256": asset.sha256});
            if port.kind == PortType::Video {
                receipts.insert(name.clone(), records.receipts().digest_of_job(asset.execution)?);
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
        let applied = AppliedInputs {
            operation: operation.clone(),
            digest: Digest::of(text),
            inputs: values,
        };
        Ok(Self { applied, validated, media, receipts })
    }

    /// A job sees an asset's path in `/inputs`, and never the asset's ID.
    pub fn as_seen_by_job(&self) -> Object {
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

    /// Returns the tree for `/inputs`: the assets and `request.json`.
    pub fn tree(&self, restored_schema: Option<u32>) -> MountTree {
        let mut files = Vec::new();
        for (port, asset) in &self.media {
            let bytes = FileSource::Blob(asset.sha256.into());
            files.push((asset.file(file_name(port, asset)), bytes));
        }
        let request = canonical(&json!({
            "formatVersion": REQUEST_FORMAT_VERSION,
            "operation": self.applied.operation,
            "inputs": self.as_seen_by_job(),
            "restored": restored_schema.map(|version| json!({"schemaVersion": version})),
        }));
        files.push(inline_file(REQUEST_FILE, String::from_utf8(request).expect("JSON is UTF-8")));
        MountTree::Loose(files)
    }
}

fn file_name(port: &Name, asset: &Asset) -> RelativePath {
    path(format!("{port}.{}", asset.mime_type.extension()))
}

/// Returns the value of an earlier job's output, and the type that the earlier job declared for it.
fn output_of(
    records: &Records,
    project: Option<&Label>,
    Connection { execution, port }: &Connection,
    refuse: impl Fn(String) -> Error,
) -> Result<(PortType, Value), Error> {
    // Another project's job must look as if it did not exist.
    let bindings: Option<stillmade_receipt::Bindings> = records.jobs().bindings(*execution)?;
    if bindings.is_none_or(|it| it.project.as_ref() != project) {
        return Err(Error::not_found("job", execution));
    }
    let (bindings, mut end) = retained(records, *execution)?;
    if end.outcome != Outcome::Succeeded {
        return Err(refuse(format!("the job's outcome is {}, so it has no outputs", end.outcome)));
    }
    let Some(value) = end.outputs.remove(port.as_str()) else {
        let names: Vec<_> = end.outputs.keys().collect();
        let reason = format!("the job returned nothing at {port}; its outputs are {names:?}");
        return Err(refuse(reason));
    };
    // A desktop action gives its one asset to every port.
    let is_at_port = |asset: &&Asset| asset.port == *port || end.findings.desktop_receipt.is_some();
    if let Some(asset) = end.assets.iter().find(is_at_port) {
        return Ok((PortType::of_file(asset.mime_type), value));
    }
    let package = bindings.package.ok_or_else(|| Error::not_found("package of job", execution))?;
    let Package { manifest, .. } = Package::load(records, package)?;
    let (_, operation) = manifest.operation(bindings.operation.as_ref())?;
    Ok((operation.outputs.get(port.as_str())?.kind, value))
}

/// Finds the asset that a value names. The value may have more fields, so that a host can pass an
/// earlier job's output unchanged.
fn asset_in(
    records: &Records,
    project: Option<&Label>,
    kind: PortType,
    value: &Value,
    refuse: impl Fn(String) -> Error,
) -> Result<Asset, Error> {
    let Some(Ok(id)) = value["asset"].as_str().map(str::parse) else {
        return Err(refuse("its \"asset\" is not a UUID".into()));
    };
    let asset = records.assets().get(project, id)?.ok_or_else(|| Error::not_found("asset", id))?;
    if PortType::of_file(asset.mime_type) != kind {
        Err(refuse(format!("the asset is {}, not {kind}", asset.mime_type)))
    } else if value.get("sha256").is_some_and(|it| *it != json!(asset.sha256)) {
        Err(refuse(format!("the asset's sha256 is {}", asset.sha256)))
    } else {
        Ok(asset)
    }
}
