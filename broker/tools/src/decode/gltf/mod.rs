//! Reads a glTF 2 model, as JSON or as a binary GLB: its scene, every accessor and every image that
//! it holds.

mod accessor;
mod scene;

use std::{borrow::Cow, fs};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use gltf::{Document, Glb, buffer, image::Source};
use serde_json::Value;
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder, hash, head},
    embedded, json,
    mesh::Mesh,
};

/// With these extensions, a model has no geometry that can be read without them.
const COMPRESSIONS: [&str; 3] =
    ["KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"];
const INSTANCING: &str = "EXT_mesh_gpu_instancing";

pub const DECODER: Decoder = Decoder { decode, has_signature: false, content: Content::Mesh(mesh) };

type Buffers<'a> = [Cow<'a, [u8]>];

fn decode(claimed: MediaType, path: &str) -> Result<Facts> {
    let is_binary = head(path)?.starts_with(b"glTF");
    ensure!(is_binary == (claimed == MediaType::Glb), "it does not start as {claimed} does");
    Ok(mesh(path)?.facts())
}

fn mesh(path: &str) -> Result<Mesh> {
    let bytes = fs::read(path)?;
    let (json, binary) = split(&bytes)?;
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
    let mut json: Value =
        serde_json::from_slice(json).context("its JSON is truncated or damaged")?;
    let channels = items(&json["animations"]).flat_map(|it| items(&it["channels"]));
    let targets = Vec::from_iter(channels.map(|it| hash(json::hashes(&it["target"]))));
    adapt_to_library(&mut json);
    let document = validate(&json)?;
    let read = |buffer| read_buffer(buffer, binary.as_deref());
    let buffers = document.buffers().map(read).collect::<Result<Vec<_>>>()?;
    for stored in document.accessors() {
        accessor::read(&stored, &buffers)
            .with_context(|| format!("its accessor {}", stored.index()))?;
    }
    let mut mesh = scene::read(&document, &buffers)?;
    mesh.appearance.extend(targets);
    note_instances(&mut mesh, &json, &document, &buffers)?;
    for image in document.images() {
        let pixels = read_image(image.source(), &buffers);
        mesh.appearance.push(pixels.with_context(|| format!("its image {}", image.index()))?);
    }
    for material in items(&json["materials"]) {
        let fields = material.as_object().into_iter().flatten();
        let fields = fields.filter(|(key, _)| !matches!(key.as_str(), "name" | "extras"));
        mesh.appearance.extend(fields.map(|(key, value)| hash((key, json::hashes(value)))));
    }
    Ok(mesh)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The library refuses a scene without nodes, and an animation of anything but a node's transform
/// or weights. Both are valid.
fn adapt_to_library(json: &mut Value) {
    fn list<'a>(object: &'a mut Value, key: &str) -> Option<&'a mut Vec<Value>> {
        object.get_mut(key)?.as_array_mut()
    }
    for scene in list(json, "scenes").into_iter().flatten().filter_map(Value::as_object_mut) {
        scene.entry("nodes").or_insert(Value::Array(Vec::new()));
    }
    let animations = list(json, "animations").into_iter().flatten();
    for channels in animations.filter_map(|it| list(it, "channels")) {
        channels.retain(|it| !it["target"]["node"].is_null() && it["target"]["path"] != "pointer");
    }
}

/// A node may show many instances of its mesh. They are compared, but only the node is placed.
fn note_instances(
    mesh: &mut Mesh,
    json: &Value,
    document: &Document,
    buffers: &Buffers,
) -> Result<()> {
    let nodes = items(&json["nodes"]);
    let attributes = nodes.filter_map(|it| it["extensions"][INSTANCING]["attributes"].as_object());
    for (name, index) in attributes.flatten() {
        let accessor = index.as_u64().and_then(|it| document.accessors().nth(it as usize));
        let accessor = accessor.context("its instances name a missing accessor")?;
        mesh.appearance.push(hash((name, scene::hash_in_any_order(&accessor, buffers)?)));
        mesh.left_out = Some("instances of EXT_mesh_gpu_instancing");
    }
    Ok(())
}

type Chunks<'a> = (Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

/// Returns the JSON, and a GLB's binary chunk.
fn split(bytes: &[u8]) -> Result<Chunks<'_>> {
    if !bytes.starts_with(b"glTF") {
        return Ok((bytes.into(), None));
    }
    let declared = bytes.as_chunks().0.get(2).context("it is truncated in its header")?;
    let (held, declared) = (bytes.len(), u32::from_le_bytes(*declared) as usize);
    ensure!(held >= declared, "it is truncated after {held} of its {declared} bytes");
    ensure!(declared >= 20, "it declares a length of only {declared} bytes");
    let Glb { json, bin, .. } = Glb::from_slice(&bytes[..declared])?;
    Ok((json, bin))
}

fn validate(json: &Value) -> Result<Document> {
    let version = json["asset"]["version"].as_str().context("it is JSON, but not glTF")?;
    ensure!(version.starts_with("2."), "it is glTF {version}; only version 2 is supported");
    let mut root: gltf::json::Root =
        serde::Deserialize::deserialize(json).context("it is not valid glTF")?;
    // The library refuses every required extension, though most only change how a model is shaded.
    let required = std::mem::take(&mut root.extensions_required);
    if let Some(name) = required.iter().find(|it| COMPRESSIONS.contains(&it.as_str())) {
        bail!("it is compressed with {name}, which is not supported");
    }
    // A texture may name its image only in an extension. Images are read from their own list.
    let images = root.images.len();
    for texture in
        root.textures.iter_mut().filter(|it| images > 0 && it.source.value() >= u32::MAX as usize)
    {
        texture.source = gltf::json::Index::new(0);
    }
    // The library indexes these without a check.
    let mut attributes =
        root.meshes.iter().flat_map(|it| &it.primitives).flat_map(|it| it.attributes.values());
    ensure!(
        attributes.all(|it| it.value() < root.accessors.len()),
        "a mesh names a missing accessor"
    );
    let has_source = |it: &gltf::json::Image| {
        if it.buffer_view.is_some() { it.mime_type.is_some() } else { it.uri.is_some() }
    };
    ensure!(root.images.iter().all(has_source), "an image lacks its data or its type");
    Ok(Document::from_json(root)?)
}

fn read_buffer<'a>(buffer: buffer::Buffer, binary: Option<&'a [u8]>) -> Result<Cow<'a, [u8]>> {
    let bytes: Cow<[u8]> = match buffer.source() {
        buffer::Source::Bin => binary.context("its binary chunk is missing")?.into(),
        buffer::Source::Uri(uri) => data_of(uri)?
            .with_context(|| format!("it needs the file {uri:?}; save it as one GLB file"))?
            .into(),
    };
    let (held, declared) = (bytes.len(), buffer.length());
    ensure!(held >= declared, "a buffer is truncated after {held} of its {declared} bytes");
    Ok(bytes)
}

/// Returns `None` if the URI names another file.
fn data_of(uri: &str) -> Result<Option<Vec<u8>>> {
    let Some(rest) = uri.strip_prefix("data:") else { return Ok(None) };
    let (_, data) = rest.split_once(";base64,").context("a data URI is not in Base64")?;
    Ok(Some(STANDARD_NO_PAD.decode(data.trim_end_matches('=')).context("a data URI is damaged")?))
}

/// Returns a hash of the image's pixels, or of its name if it is another file.
fn read_image(source: Source, buffers: &Buffers) -> Result<u64> {
    let bytes = match source {
        Source::View { view, .. } => accessor::view_bytes(&view, buffers)?.to_vec(),
        Source::Uri { uri, .. } => match data_of(uri)? {
            Some(bytes) => bytes,
            None => return Ok(hash(uri)),
        },
    };
    // Extensions allow textures in the formats of graphics cards.
    let Some(mut frames) = embedded::frames(&bytes)? else { return Ok(hash(bytes)) };
    Ok(hash(frames.next().context("it has no frame")??.into_image()?.into_rgba8().as_raw()))
}
