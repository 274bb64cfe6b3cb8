//! The decoded form of every 3D model.

use anyhow::{Result, ensure};
use stillmade_formats::media::Facts;

use crate::decoder::hash;

/// A shape takes 36 bytes, and its looks take 12.
pub const MAX_SHAPES: usize = 10_000_000;

pub type Point = [f32; 3];
/// A hash of what shades a corner: its material, colour, normal and texture coordinates.
pub type Look = u32;

#[derive(Default)]
pub struct Mesh {
    /// The triangles, lines and points, where the scene places them. A line or a point repeats its
    /// last corner.
    pub shapes: Vec<[Point; 3]>,
    /// The looks of each shape's corners. The list is empty if the format has no looks.
    pub looks: Vec<[Look; 3]>,
    pub triangles: u64,
    /// How many vertices the file stores.
    pub vertices: u64,
    /// Hashes of all other content, such as textures and animations. Each format has its own
    /// hashes and looks, so they can be compared only within one format.
    pub appearance: Vec<u64>,
    /// Names geometry that the file shows but that `shapes` lacks, such as "curves".
    pub left_out: Option<&'static str>,
}

impl Mesh {
    /// Adds a point, a line or a triangle.
    pub fn add(&mut self, corners: &[Point]) -> Result<()> {
        ensure!(self.shapes.len() < MAX_SHAPES, "it has more than {MAX_SHAPES} triangles");
        let is_finite = corners.as_flattened().iter().all(|it| it.is_finite());
        ensure!(is_finite, "a vertex has a coordinate that is not a finite number");
        self.triangles += u64::from(corners.len() == 3);
        self.shapes.push([0, 1, 2].map(|index| corners[index.min(corners.len() - 1)]));
        Ok(())
    }

    /// Does what [`Self::add`] does, for a format that has looks.
    pub fn add_shaded(&mut self, corners: &[(Point, Look)]) -> Result<()> {
        let padded = [0, 1, 2].map(|index| corners[index.min(corners.len() - 1)]);
        self.add(&padded.map(|(point, _)| point)[..corners.len()])?;
        self.looks.push(padded.map(|(_, look)| look));
        Ok(())
    }

    pub fn facts(self) -> Facts {
        Facts { vertices: Some(self.vertices), triangles: Some(self.triangles), ..Facts::default() }
    }
}

/// Hashes numbers to four decimals, so that a writer's rounding seldom counts.
pub fn hash_rounded(numbers: impl IntoIterator<Item = f64>) -> u64 {
    numbers.into_iter().fold(0, |all, number| hash((all, (number * 1e4).round() as i64)))
}
