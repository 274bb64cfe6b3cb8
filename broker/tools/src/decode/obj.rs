//! Reads a Wavefront OBJ file. The material library that it names is another file, and is not read.

use std::fs;

use anyhow::{Context, Result, ensure};
use tobj::LoadOptions;

use crate::{
    decoder::{Content, Decoder, hash},
    mesh::{Mesh, Point},
};

pub const DECODER: Decoder = Decoder {
    decode: |_, path| Ok(mesh(path)?.facts()),
    has_signature: false,
    content: Content::Mesh(mesh),
};

fn mesh(path: &str) -> Result<Mesh> {
    let (text, mut mesh) = (read_text(path)?, Mesh::default());
    let arguments = |keyword: &'static str| {
        let lines = text.lines().filter_map(move |line| line.trim_start().strip_prefix(keyword));
        lines.filter(|rest| rest.starts_with([' ', '\t']))
    };
    mesh.vertices = arguments("v").count() as u64;
    ensure!(mesh.vertices > 0, "it has no vertex");
    let options = LoadOptions { triangulate: false, ..LoadOptions::default() };
    let (models, _) =
        tobj::load_obj_buf(&mut text.as_bytes(), &options, |_| Ok(Default::default()))
            .context("it is truncated or damaged")?;
    for model in models {
        add_faces(&mut mesh, &model.mesh)?;
    }
    if mesh.shapes.is_empty() {
        // The library keeps only the vertices of faces, and a cloud of points has no face.
        for vertex in arguments("v") {
            let numbers = Vec::from_iter(vertex.split_whitespace().map_while(|it| it.parse().ok()));
            mesh.add(&[*numbers.first_chunk().context("a vertex lacks a coordinate")?])?;
        }
    }
    Ok(mesh)
}

/// Names and comments may be in any encoding, and a backslash continues a line.
fn read_text(path: &str) -> Result<String> {
    let bytes = fs::read(path)?;
    ensure!(!bytes.contains(&0), "it has a NUL, so it is binary or UTF-16");
    let (mut text, mut is_continued) = (String::with_capacity(bytes.len()), false);
    for line in bytes.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|it| !it.is_empty()) {
        let line = String::from_utf8_lossy(line);
        let line = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().trim();
        // The library refuses these lines if they lack a name, as some exporters write them.
        if !is_continued && (line.starts_with("mtllib") || line.starts_with("usemtl")) {
            continue;
        }
        is_continued = line.ends_with('\\');
        text.push_str(line.trim_end_matches('\\'));
        text.push(if is_continued { ' ' } else { '\n' });
    }
    Ok(text)
}

fn add_faces(mesh: &mut Mesh, stored: &tobj::Mesh) -> Result<()> {
    let points: &[Point] = stored.positions.as_chunks().0;
    // The library leaves the list of corner counts empty if every face is a triangle.
    let mut counts = stored.face_arities.iter().map(|it| *it as usize);
    let mut indices = &stored.indices[..];
    while let Some((face, rest)) = indices.split_at_checked(counts.next().unwrap_or(3)) {
        let corners = Vec::from_iter(face.iter().map(|index| points[*index as usize]));
        match corners[..] {
            [_] | [_, _] => mesh.add(&corners)?,
            _ => {
                corners[1..].windows(2).try_for_each(|it| mesh.add(&[corners[0], it[0], it[1]]))?
            }
        }
        indices = rest;
    }
    let rounded =
        |numbers: &[f32]| hash(Vec::from_iter(numbers.iter().map(|it| (it * 1e4).round() as i64)));
    let mut appearance = Vec::from_iter(stored.vertex_color.chunks(3).map(rounded));
    appearance.extend(stored.texcoords.chunks(2).map(rounded));
    mesh.appearance.extend(appearance);
    Ok(())
}
