//! The decoded form of every 3D model.

use anyhow::{Result, ensure};
use stillmade_formats::media::Facts;

/// A shape takes 36 bytes.
pub const MAX_SHAPES: usize = 10_000_000;

pub type Point = [f32; 3];

#[derive(Default)]
pub struct Mesh {
    /// The triangles, lines and points, where the scene places them. A line or a point repeats its
    /// last corner.
    pub shapes: Vec<[Point; 3]>,
    pub triangles: u64,
    /// How many vertices the file stores.
    pub vertices: u64,
    /// Hashes of what is not geometry, such as colours, textures and animations. Each format has
    /// its own, so they can be compared only within one format.
    pub appearance: Vec<u64>,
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

    pub fn facts(self) -> Facts {
        Facts { vertices: Some(self.vertices), triangles: Some(self.triangles), ..Facts::default() }
    }
}
