//! Writes a model's triangles as binary STL.

use std::{
    fs::File,
    io::{BufWriter, Write},
};

use anyhow::{Result, bail, ensure};
use stl_io::{Triangle, Vector};

use crate::mesh::{Mesh, Point};

pub fn write_stl(mesh: &Mesh, path: &str) -> Result<()> {
    if let Some(geometry) = mesh.left_out {
        bail!("it has {geometry}, which cannot be turned into triangles");
    }
    ensure!(!mesh.shapes.is_empty(), "it shows nothing");
    let has_only_triangles = mesh.triangles == mesh.shapes.len() as u64;
    ensure!(has_only_triangles, "it has points or lines, which STL cannot hold");
    let triangles = mesh.shapes.iter().map(|corners| Triangle {
        normal: Vector::new(normal(corners)),
        vertices: corners.map(Vector::new),
    });
    let mut file = BufWriter::new(File::create(path)?);
    stl_io::write_stl(&mut file, triangles)?;
    Ok(file.flush()?)
}

fn normal([a, b, c]: &[Point; 3]) -> Point {
    let [u, v] = [b, c].map(|end| [0, 1, 2].map(|axis| end[axis] - a[axis]));
    let cross = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| u[i] * v[j] - u[j] * v[i]);
    let length = cross.iter().map(|it| it * it).sum::<f32>().sqrt();
    cross.map(|it| if length > 0.0 { it / length } else { 0.0 })
}
