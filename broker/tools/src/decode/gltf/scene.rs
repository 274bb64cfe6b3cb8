//! Places the meshes of a glTF model where the nodes of its default scene put them.

use anyhow::{Context, Result, ensure};
use gltf::{Accessor, Document, Primitive, Semantic, mesh::Mode};

use super::{Buffers, accessor};
use crate::{
    decoder::hash,
    mesh::{Look, Mesh, Point, hash_rounded},
};

/// A list of columns.
type Matrix = [[f32; 4]; 4];

const IDENTITY: Matrix = [[1., 0., 0., 0.], [0., 1., 0., 0.], [0., 0., 1., 0.], [0., 0., 0., 1.]];

/// The matrices of the nodes that use one mesh.
#[derive(Clone, Default)]
struct Placements {
    shown: Vec<Matrix>,
    /// These nodes are in another scene, or in none.
    hidden: Vec<Matrix>,
}

pub fn read(document: &Document, buffers: &Buffers) -> Result<Mesh> {
    let mut mesh = Mesh::default();
    let mut appearance = Vec::<Accessor>::new();
    for (stored, Placements { mut shown, hidden }) in document.meshes().zip(placements(document)?) {
        if shown.is_empty() && document.scenes().len() == 0 {
            // A file may be a library of meshes, with no scene.
            shown.push(IDENTITY);
        }
        let numbers = hidden.iter().map(|it| it.as_flattened().iter().map(|it| f64::from(*it)));
        mesh.appearance.extend(numbers.map(|it| hash((stored.index(), hash_rounded(it)))));
        for primitive in stored.primitives() {
            add_primitive(&mut mesh, &primitive, &shown, buffers)
                .with_context(|| format!("its mesh {}", stored.index()))?;
            appearance.extend(primitive.morph_targets().filter_map(|it| it.positions()));
            if shown.is_empty() {
                mesh.appearance.push(hash(primitive.material().index()));
                appearance.extend(primitive.attributes().map(|(_, accessor)| accessor));
                appearance.extend(primitive.indices());
            }
        }
    }
    let samplers = document.animations().flat_map(|it| Vec::from_iter(it.samplers()));
    appearance.extend(samplers.flat_map(|it| [it.input(), it.output()]));
    for accessor in appearance {
        mesh.appearance.push(hash_in_any_order(&accessor, buffers)?);
    }
    Ok(mesh)
}

/// The order of the vertices is not content, so the elements' hashes are added up.
pub fn hash_in_any_order(accessor: &Accessor, buffers: &Buffers) -> Result<u64> {
    Ok(element_hashes(accessor, buffers)?.into_iter().fold(0, u64::wrapping_add))
}

fn element_hashes(accessor: &Accessor, buffers: &Buffers) -> Result<Vec<u64>> {
    let numbers = accessor::read(accessor, buffers)?;
    let elements = numbers.chunks(accessor.dimensions().multiplicity());
    Ok(elements.map(|it| hash_rounded(it.iter().copied())).collect())
}

/// Returns the look of each of a primitive's vertices.
fn looks(primitive: &Primitive, vertices: usize, buffers: &Buffers) -> Result<Vec<Look>> {
    let mut looks = vec![hash(primitive.material().index()) as Look; vertices];
    for (name, accessor) in primitive.attributes().filter(|(it, _)| *it != Semantic::Positions) {
        for (look, element) in looks.iter_mut().zip(element_hashes(&accessor, buffers)?) {
            *look = look.wrapping_add(hash((&name, element)) as Look);
        }
    }
    Ok(looks)
}

/// Returns the placements of each mesh.
fn placements(document: &Document) -> Result<Vec<Placements>> {
    let scene = document.default_scene().or(document.scenes().find(|it| it.nodes().len() > 0));
    let mut is_in_scene = vec![scene.is_none(); document.nodes().len()];
    scene.iter().flat_map(|it| it.nodes()).for_each(|node| is_in_scene[node.index()] = true);
    let mut has_parent = vec![false; document.nodes().len()];
    for child in document.nodes().flat_map(|node| Vec::from_iter(node.children())) {
        let had_parent = std::mem::replace(&mut has_parent[child.index()], true);
        ensure!(!had_parent, "its node {} has two parents", child.index());
    }
    let roots = document.nodes().filter(|node| !has_parent[node.index()]);
    let mut pending = Vec::from_iter(roots.map(|node| (node, IDENTITY, false)));
    let (mut placements, mut visited) = (vec![Placements::default(); document.meshes().len()], 0);
    while let Some((node, parent, is_parent_shown)) = pending.pop() {
        let is_shown = is_parent_shown || is_in_scene[node.index()];
        let matrix = node.transform().matrix().map(|column| apply(&parent, column));
        if let Some(mesh) = node.mesh() {
            let Placements { shown, hidden } = &mut placements[mesh.index()];
            if is_shown { shown } else { hidden }.push(matrix);
        }
        pending.extend(node.children().map(|child| (child, matrix, is_shown)));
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
    let looks = looks(primitive, points.len(), buffers)?;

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
                let vertex = indices[place % count] as usize;
                let [x, y, z] = points[vertex];
                let [x, y, z, _] = apply(matrix, [x, y, z, 1.0]);
                ([x, y, z], looks[vertex])
            });
            if corners == 3 && is_mirroring(matrix) {
                placed.swap(1, 2);
            }
            mesh.add_shaded(&placed[..corners])?;
        }
    }
    Ok(())
}
