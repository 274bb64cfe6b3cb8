//! Reads every triangle of a binary or an ASCII STL file.

use std::{fs, io::Cursor};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    decoder::{Content, Decoder},
    mesh::Mesh,
};

const HEADER_BYTES: usize = 80;
const TRIANGLE_BYTES: usize = 50;

pub const DECODER: Decoder = Decoder {
    decode: |_, path| Ok(mesh(path)?.facts()),
    has_signature: false,
    content: Content::Mesh(mesh),
};

/// The library takes any file that starts with "solid" for ASCII, though many binary ones do. It
/// also reads only one solid, whose name must be UTF-8. So it is given each solid with a plain
/// header.
fn mesh(path: &str) -> Result<Mesh> {
    let (mut bytes, mut mesh) = (fs::read(path)?, Mesh::default());
    // The count of triangles has a zero or another low byte, in any file within the limit.
    if bytes.iter().take(HEADER_BYTES + 4).any(|byte| *byte < b'\t') {
        let count = bytes.get(HEADER_BYTES..).and_then(|it| it.first_chunk());
        let declared =
            u32::from_le_bytes(*count.context("it is truncated in its header")?) as usize;
        let held = (bytes.len() - HEADER_BYTES - 4) / TRIANGLE_BYTES;
        ensure!(held >= declared, "it is truncated after {held} of its {declared} triangles");
        ensure!(held == declared, "it holds {held} triangles, but declares {declared}");
        bytes[..HEADER_BYTES].fill(b'\n');
        add_solid(&mut mesh, &bytes)?;
    } else {
        bytes.make_ascii_lowercase();
        add_ascii_solids(&mut mesh, &bytes)?;
    }
    mesh.vertices = 3 * mesh.triangles;
    Ok(mesh)
}

fn add_ascii_solids(mesh: &mut Mesh, text: &[u8]) -> Result<()> {
    let (mut solid, mut has_solid) = (None::<Vec<u8>>, false);
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    for line in text.split(|byte| matches!(byte, b'\r' | b'\n')).map(<[u8]>::trim_ascii) {
        match &mut solid {
            None if line.starts_with(b"solid") => solid = Some(Vec::new()),
            None if has_solid || line.is_empty() => {}
            None => bail!("it is not STL: it is text that does not start with \"solid\""),
            Some(facet) if line.starts_with(b"endsolid") || line.starts_with(b"end solid") => {
                ensure!(facet.is_empty(), "its last facet is not complete");
                (solid, has_solid) = (None, true);
            }
            Some(_) if line.is_empty() => {}
            // Passing on each facet as it ends keeps the file from being in memory twice.
            Some(facet) if line == b"endfacet" => {
                add_solid(mesh, &[b"solid \n", &facet[..], b"endfacet\nendsolid"].concat())?;
                facet.clear();
            }
            // Programs write "nan" as the normal of a triangle that has no area.
            Some(facet) if line.starts_with(b"facet normal") => {
                facet.extend(b"facet normal 0 0 0\n")
            }
            Some(facet) => facet.extend(line.iter().chain(b"\n")),
        }
    }
    ensure!(solid.is_none() && has_solid, "it is truncated: it does not end with \"endsolid\"");
    Ok(())
}

fn add_solid(mesh: &mut Mesh, bytes: &[u8]) -> Result<()> {
    for triangle in stl_io::create_stl_reader(&mut Cursor::new(bytes))? {
        let triangle =
            triangle.with_context(|| format!("its facet {} is damaged", mesh.triangles))?;
        mesh.add(&triangle.vertices.map(|vertex| vertex.0))?;
    }
    Ok(())
}
