//! Resolves an operation's inputs, from what the host gives to what a grant approves and a job
//! sees.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stillmade_engine::{FileSource, MountTree, transactions::results::retained};
use stillmade_package::{Format, MAX_VALUES_BYTES, Port, PortType, Ports};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, Label, Name, RelativePath, json,
    media::MediaType,
    worker::{Asset, Connection, Error, Object, Outcome},
};
use stillmade_receipt::canonical;
use stillmade_store::{AppliedInputs, Records};

use crate::{decoder::convert::Conversion, files::path, packages::Package, tools::inline_file};

const REQUEST_FILE: &str = "request.json";
const REQUEST_FORMAT_VERSION: u32 = 1;
/// Below `/inputs`, this folder has a folder for each sequence.
const SEQUENCES_FOLDER: &str = "sequences";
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
    pub files: Vec<InputFile>,
}

/// An asset at an input port.
pub(crate) struct InputFile {
    pub port: Name,
    pub asset: Asset,
    /// The file's path below `/inputs`.
    path: RelativePath,
    /// The type that the job gets, if the port does not take the asset's own.
    converted_to: Option<MediaType>,
    /// For a video, the digest of the receipt of the job that made the video.
    receipt: Option<Option<Digest>>,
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
            let (kind, value) = output_of(records, project, &connection, wanted, refuse_port)?;
            if !kind.feeds(wanted) {
                let reason = format!("the output is {kind}, and the input takes {wanted}");
                return Err(refuse_port(reason));
            }
            if values.insert(name.clone(), value).is_some() {
                return Err(refuse_port("the port also has a value".into()));
            }
        }
        let validated = ports.check(values).map_err(|error| refuse("inputs", error))?;

        let (mut values, mut files) = (validated.clone(), Vec::new());
        for (name, port) in ports.iter().filter(|(_, port)| port.kind.is_media()) {
            let Some(value) = values.get_mut(name.as_str()) else { continue };
            let refuse_port = |reason| refuse("inputs", json::Error::new(name, reason));
            let mut references = Vec::new();
            for (index, item) in items_of(port.kind, value).iter().enumerate() {
                let asset = asset_in(records, project, port.kind, item, refuse_port)?;
                references.push(json!({"asset": asset.asset, "sha256": asset.sha256}));
                let receipt = (port.kind == PortType::Video)
                    .then(|| records.receipts().digest_of_job(asset.execution));
                let file = InputFile::new(name, port, index, asset).map_err(refuse_port)?;
                files.push(InputFile { receipt: receipt.transpose()?, ..file });
            }
            *value = match port.kind {
                PortType::Sequence => json!({"items": references}),
                _ => references.remove(0),
            };
        }
        let text = canonical(&values);
        for (what, bytes, most) in [
            ("the assets", files.iter().map(|it| it.asset.bytes).sum(), MAX_MEDIA_BYTES),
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
        Ok(Self { applied, validated, files })
    }

    pub fn assets(&self) -> impl Iterator<Item = &Asset> {
        self.files.iter().map(|it| &it.asset)
    }

    /// A job sees an asset's path in `/inputs`, and never the asset's ID.
    pub fn as_seen_by_job(&self) -> Object {
        let mut values = self.applied.inputs.clone();
        for files in self.files.chunk_by(|a, b| a.port == b.port) {
            let (value, mut seen) =
                (&mut values[files[0].port.as_str()], files.iter().map(InputFile::as_seen_by_job));
            *value = match files[0].path.folders().last() {
                Some(folder) => {
                    let path = format!("{}/{folder}", TreeMount::Inputs.path());
                    json!({"kind": PortType::Sequence, "path": path, "items": Value::from_iter(seen)})
                }
                None => seen.next().expect("a chunk is not empty"),
            };
        }
        values
    }

    pub fn conversions(&self) -> Vec<Conversion> {
        let convert = |InputFile { port, asset, path, converted_to, .. }: &InputFile| {
            let (port, path) = (port.clone(), path.clone());
            let Asset { sha256, bytes, mime_type: from, .. } = *asset;
            converted_to.map(|to| Conversion { port, sha256, bytes, from, to, path })
        };
        self.files.iter().filter_map(convert).collect()
    }

    /// Returns the tree for `/inputs`: `request.json`, and the assets that need no conversion.
    pub fn tree(&self, restored_schema: Option<u32>) -> MountTree {
        let unchanged = self.files.iter().filter(|it| it.converted_to.is_none());
        let locate = |it: &InputFile| {
            (it.asset.file(it.path.clone()), FileSource::Blob(it.asset.sha256.into()))
        };
        let mut files = Vec::from_iter(unchanged.map(locate));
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

impl InputFile {
    /// `index` is the asset's position in its sequence.
    fn new(name: &Name, port: &Port, index: usize, asset: Asset) -> Result<Self, String> {
        let own = Format::of(&asset);
        let converted_to = own.conversion_for(&asset.facts, &port.formats)?;
        let extension = converted_to.map_or(own.extension(), |it| it.extension());
        let path = path(match port.kind {
            PortType::Sequence => format!("{SEQUENCES_FOLDER}/{name}/{:06}.{extension}", index + 1),
            _ => format!("{name}.{extension}"),
        });
        Ok(Self { port: name.clone(), asset, path, converted_to, receipt: None })
    }

    /// A converted file does not exist yet, so only the facts of its source are known.
    fn as_seen_by_job(&self) -> Value {
        let mut value = self.asset.value();
        value.as_object_mut().map(|fields| fields.remove("asset"));
        if let Some(to) = self.converted_to {
            value = json!({"kind": to.kind(), "mimeType": to, "convertedFrom": value});
        }
        value["path"] = format!("{}/{}", TreeMount::Inputs.path(), self.path).into();
        self.receipt.iter().for_each(|it| value["receipt"] = json!(it));
        value
    }
}

/// Lists the values that each name one asset.
fn items_of(kind: PortType, value: &Value) -> &[Value] {
    match value["items"].as_array() {
        Some(items) if kind == PortType::Sequence => items,
        _ => std::slice::from_ref(value),
    }
}

/// Returns the value of an earlier job's output, and its type. Any output that came from a file can
/// also be had as a file, if that is `wanted`.
fn output_of(
    records: &Records,
    project: Option<&Label>,
    Connection { execution, port }: &Connection,
    wanted: PortType,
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
    match end.assets.iter().find(is_at_port) {
        Some(asset) if value["items"][0]["asset"] == json!(asset.asset) => {
            return Ok((PortType::Sequence, value));
        }
        Some(asset) if wanted == PortType::File => return Ok((wanted, asset.value())),
        Some(asset) if value == asset.value() && !PortType::of_file(asset.mime_type).is_media() => {
            return Ok((PortType::File, value));
        }
        Some(asset) => return Ok((PortType::of_file(asset.mime_type), value)),
        None => {}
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
    if !kind.takes(asset.mime_type) {
        Err(refuse(format!("the asset is {}, not {kind}", Format::of(&asset))))
    } else if value.get("sha256").is_some_and(|it| *it != json!(asset.sha256)) {
        Err(refuse(format!("the asset's sha256 is {}", asset.sha256)))
    } else {
        Ok(asset)
    }
}
