//! Counts the triangles in which two models differ, in whatever order the files store them.

use std::cmp::Ordering;

use anyhow::Result;
use stillmade_formats::media::Difference;

use super::{counted, larger, unlike};
use crate::{
    decoder::hash,
    mesh::{Look, Mesh},
};

/// Text formats round a coordinate to about six digits. Two coordinates are therefore the same if
/// they are closer than this part of the model's largest coordinate.
const TOLERANCE: f32 = 1e-5;

/// The second model is read only once the first has been reduced to hashes, to save memory.
pub fn compare(
    mut first: Mesh,
    read_second: impl FnOnce() -> Result<Mesh>,
    is_one_format: bool,
) -> Result<Difference> {
    let grid = Grid::of(&first);
    let shapes = grid.hashes(&first, &[]);
    let shaded =
        (is_one_format && !first.looks.is_empty()).then(|| grid.hashes(&first, &first.looks));
    (first.shapes, first.looks) = (Vec::new(), Vec::new());
    let mut second = read_second()?;
    if shapes.len() != second.shapes.len() {
        let count = first.triangles;
        return Ok(unlike(format!("it has {count} triangles, which is not the expected number")));
    }
    let geometry = compare_sets(shapes, grid.hashes(&second, &[]), "triangles");
    if !is_one_format {
        return Ok(geometry);
    }
    // How often a value is stored depends on how the file groups its faces.
    for values in [&mut first.appearance, &mut second.appearance] {
        values.sort_unstable();
        values.dedup();
    }
    let looks = shaded.map(|it| compare_sets(it, grid.hashes(&second, &second.looks), "looks"));
    let others = compare_sets(first.appearance, second.appearance, "values");
    let share = looks.into_iter().fold(others, larger).share;
    let description =
        "its colours, normals, materials, textures, animations or hidden parts differ".into();
    Ok(larger(geometry, Difference { share, description }))
}

fn compare_sets(mut a: Vec<u64>, mut b: Vec<u64>, things: &str) -> Difference {
    a.sort_unstable();
    b.sort_unstable();
    let (mut in_a, mut in_b, mut shared) = (0, 0, 0);
    while let (Some(from_a), Some(from_b)) = (a.get(in_a), b.get(in_b)) {
        let order = from_a.cmp(from_b);
        in_a += usize::from(order != Ordering::Greater);
        in_b += usize::from(order != Ordering::Less);
        shared += usize::from(order == Ordering::Equal);
    }
    let total = a.len().max(b.len());
    counted((total - shared) as u64, total as u64, things)
}

/// The coordinates that one model uses on each axis. Rounding to a regular grid would separate two
/// close numbers that lie on either side of a step, so coordinates are moved onto these instead.
struct Grid {
    axes: [Vec<f32>; 3],
    tolerance: f32,
}

impl Grid {
    fn of(mesh: &Mesh) -> Self {
        let points = mesh.shapes.as_flattened();
        let largest = points.as_flattened().iter().fold(0.0, |most, it| it.abs().max(most));
        let axes = [0, 1, 2].map(|axis| {
            let mut values = Vec::from_iter(points.iter().map(|point| point[axis]));
            values.sort_unstable_by(f32::total_cmp);
            values.dedup();
            values.shrink_to_fit();
            values
        });
        Self { axes, tolerance: TOLERANCE * largest }
    }

    /// Hashes each shape together with its looks, if any are given.
    fn hashes(&self, mesh: &Mesh, looks: &[[Look; 3]]) -> Vec<u64> {
        let hash_shape = |(index, shape): (usize, &[[f32; 3]; 3])| {
            let [a, b, c] = [0, 1, 2].map(|corner| {
                let cells = [0, 1, 2].map(|axis| self.cell(axis, shape[corner][axis]));
                (cells, looks.get(index).map(|it| it[corner]))
            });
            // A triangle may start at any corner, but the way round says which side is outside.
            hash([a, b, c].min([b, c, a]).min([c, a, b]))
        };
        mesh.shapes.iter().enumerate().map(hash_shape).collect()
    }

    fn cell(&self, axis: usize, value: f32) -> Option<i64> {
        let known = &self.axes[axis];
        let above = known.partition_point(|it| *it < value);
        let near = known[above.saturating_sub(1)..].iter().take(2);
        let distance = |it: &&f32| (**it - value).abs();
        let nearest = near.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        // Coordinates of the model itself that differ only by rounding share a cell too.
        (distance(&nearest) <= self.tolerance).then(|| (nearest / self.tolerance).round() as i64)
    }
}
