//! Places the meshes of a glTF model where its nodes put them.

use anyhow::{Context, Result, ensure};
use gltf::{Accessor, Document, Primitive, Semantic, mesh::Mode};

use super::{Buffers, accessor};
use crate::{
    decoder::hash,
    mesh::{Mesh, Point},
};

/// A list of columns.
type Matrix = [[f32; 4]; 4];

const IDENTITY: Matrix = [[1., 0., 0., 0.], [0., 1., 0., 0.], [0., 0., 1., 0.], [0., 0., 0., 1.]];

pub fn read(document: &Document, buffers: &Buffers) -> Result<Mesh> {
    let mut mesh = Mesh::default();
    let mut placements = placements(document)?;
    let mut appearance = Vec::<Accessor>::new();
    for (stored, matrices) in document.meshes().zip(&mut placements) {
        if matrices.is_empty() {
            // A file may be a library of meshes, with no scene.
            matrices.push(IDENTITY);
        }
        for primitive in stored.primitives() {
            add_primitive(&mut mesh, &primitive, matrices, buffers)
                .with_context(|| format!("its mesh {}", stored.index()))?;
            mesh.appearance.push(hash(primitive.material().index()));
            let others = primitive.attributes().filter(|(it, _)| *it != Semantic::Positions);
            appearance.extend(others.map(|(_, accessor)| accessor));
            appearance.extend(primitive.morph_targets().filter_map(|it| it.positions()));
        }
    }
    let samplers = document.animations().flat_map(|it| Vec::from_iter(it.samplers()));
    appearance.extend(samplers.flat_map(|it| [it.input(), it.output()]));
    for accessor in appearance {
        // The order of the vertices is not content, so the elements' hashes are added up.
        let numbers = accessor::read(&accessor, buffers)?;
        let elements = numbers.chunks(accessor.dimensions().multiplicity());
        let rounded =
            |it: &[f64]| it.iter().fold(0, |all, it| hash((all, (it * 1e4).round() as i64)));
        mesh.appearance.push(elements.map(rounded).fold(0, u64::wrapping_add));
    }
    Ok(mesh)
}

/// Returns, for each mesh, the matrix of each node that shows it.
fn placements(document: &Document) -> Result<Vec<Vec<Matrix>>> {
    let mut has_parent = vec![false; document.nodes().len()];
    for child in document.nodes().flat_map(|node| Vec::from_iter(node.children())) {
        let had_parent = std::mem::replace(&mut has_parent[child.index()], true);
        ensure!(!had_parent, "its node {} has two parents", child.index());
    }
    let roots = document.nodes().filter(|node| !has_parent[node.index()]);
    let mut pending = Vec::from_iter(roots.map(|node| (node, IDENTITY)));
    let (mut placements, mut visited) = (vec![Vec::new(); document.meshes().len()], 0);
    while let Some((node, parent)) = pending.pop() {
        let matrix = node.transform().matrix().map(|column| apply(&parent, column));
        if let Some(mesh) = node.mesh() {
            placements[mesh.index()].push(matrix);
        }
        pending.extend(node.children().map(|child| (child, matrix)));
        visited += 1;
    }
    ensure!(visited == has_parent.len(), "its nodes form a circle");
    Ok(placements)
}

fn apply(matrix: &Matrix, vector: [f32; 4]) -> [f32; 4] {
    [0, 1, 2, 3].map(|row| (0..4).map(|column| matrix[column][row] * vector[column]).sum())
}

fn is_mirroring([a, b, c, _]: &Matrix) -> bool {
    let minor = |first: usize, second: usize| b[first] * c[second] - b[second] * c[first];
    a[0] * minor(1, 2) + a[1] * minor(2, 0) + a[2] * minor(0, 1) < 0.0
}

fn add_primitive(
    mesh: &mut Mesh,
    primitive: &Primitive,
    matrices: &[Matrix],
    buffers: &Buffers,
) -> Result<()> {
    let Some(positions) = primitive.get(&Semantic::Positions) else { return Ok(()) };
    ensure!(positions.dimensions().multiplicity() == 3, "a position is not three numbers");
    let numbers = accessor::read(&positions, buffers)?;
    let points: Vec<Point> = numbers.as_chunks().0.iter().map(|it| it.map(|x| x as f32)).collect();
    drop(numbers);
    let indices: Vec<u32> = match primitive.indices() {
        Some(indices) => accessor::read(&indices, buffers)?.iter().map(|it| *it as u32).collect(),
        None => (0..points.len() as u32).collect(),
    };
    let is_in_range = indices.iter().all(|it| (*it as usize) < points.len());
    ensure!(is_in_range, "an index names a vertex that does not exist");
    mesh.vertices += points.len() as u64;

    let (count, mode) = (indices.len(), primitive.mode());
    let (shapes, corners) = match mode {
        Mode::Points => (count, 1),
        Mode::Lines => (count / 2, 2),
        Mode::LineLoop => (count, 2),
        Mode::LineStrip => (count.saturating_sub(1), 2),
        Mode::Triangles => (count / 3, 3),
        Mode::TriangleStrip | Mode::TriangleFan => (count.saturating_sub(2), 3),
    };
    for matrix in matrices {
        for shape in 0..shapes {
            let places = match mode {
                Mode::TriangleStrip => [shape, shape + 1 + shape % 2, shape + 2 - shape % 2],
                Mode::TriangleFan => [0, shape + 1, shape + 2],
                Mode::LineLoop | Mode::LineStrip => [shape, shape + 1, shape],
                _ => [0, 1, 2].map(|corner| shape * corners + corner),
            };
            let mut placed = places.map(|place| {
                let [x, y, z] = points[indices[place % count] as usize];
                let [x, y, z, _] = apply(matrix, [x, y, z, 1.0]);
                [x, y, z]
            });
            if corners == 3 && is_mirroring(matrix) {
                placed.swap(1, 2);
            }
            mesh.add(&placed[..corners])?;
        }
    }
    Ok(())
}
