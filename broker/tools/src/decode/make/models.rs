//! Makes up a closed, lumpy solid, and writes it in the formats of models.

use std::f32::consts::{PI, TAU};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::mesh::{Mesh, Point};

const RINGS: u32 = 5;
const RING_POINTS: u32 = 8;

pub struct Solid {
    points: Vec<Point>,
    faces: Vec<[u32; 3]>,
}

impl Solid {
    /// The points are a globe's: its north pole, the rings from north to south, and its south pole.
    pub fn new(rng: &mut Rng) -> Self {
        let mut point = |ring: u32, step: u32| {
            let (sine, height) = (PI * ring as f32 / (RINGS + 1) as f32).sin_cos();
            let (y, x) = (TAU * step as f32 / RING_POINTS as f32).sin_cos();
            let radius = 8.0 + 4.0 * rng.f32();
            // Multiples of 1/64 are exact both as floats and in six decimal places.
            [sine * x, sine * y, height].map(|it| (it * radius * 64.0).round() / 64.0)
        };
        let (mut points, mut faces) = (vec![point(0, 0)], Vec::new());
        let index = |ring: u32, step: u32| 1 + (ring - 1) * RING_POINTS + step % RING_POINTS;
        for ring in 1..=RINGS {
            for step in 0..RING_POINTS {
                points.push(point(ring, step));
                let (here, next) = (index(ring, step), index(ring, step + 1));
                let (below, below_next) = (index(ring + 1, step), index(ring + 1, step + 1));
                faces.extend((ring == 1).then_some([0, here, next]));
                match ring {
                    RINGS => faces.push([here, index(RINGS + 1, 0), next]),
                    _ => faces.extend([[here, below, below_next], [here, below_next, next]]),
                }
            }
        }
        points.push(point(RINGS + 1, 0));
        Self { points, faces }
    }

    pub fn mesh(&self) -> Result<Mesh> {
        let mut mesh = Mesh::default();
        for face in &self.faces {
            mesh.add(&face.map(|index| self.points[index as usize]))?;
        }
        Ok(mesh)
    }

    pub fn obj(&self) -> String {
        let points = self.points.iter().map(|[x, y, z]| format!("v {x:.6} {y:.6} {z:.6}\n"));
        let faces = self.faces.iter().map(|[a, b, c]| format!("f {} {} {}\n", a + 1, b + 1, c + 1));
        points.chain(faces).collect()
    }

    pub fn gltf(&self) -> String {
        let (mut json, buffer) = self.gltf_parts();
        let uri = format!("data:application/octet-stream;base64,{}", STANDARD.encode(buffer));
        json["buffers"][0]["uri"] = uri.into();
        json.to_string()
    }

    pub fn glb(&self) -> Vec<u8> {
        let (json, buffer) = self.gltf_parts();
        let mut json = json.to_string().into_bytes();
        json.resize(json.len().next_multiple_of(4), b' ');
        let number = |value: usize| (value as u32).to_le_bytes();
        let header = [*b"glTF", number(2), number(28 + json.len() + buffer.len())];
        let (text, binary) = ([number(json.len()), *b"JSON"], [number(buffer.len()), *b"BIN\0"]);
        [header.as_flattened(), text.as_flattened(), &json, binary.as_flattened(), &buffer].concat()
    }

    fn gltf_parts(&self) -> (Value, Vec<u8>) {
        const FLOAT: u32 = 5126;
        const UNSIGNED_INT: u32 = 5125;
        let mut buffer =
            Vec::from_iter(self.points.as_flattened().iter().flat_map(|it| it.to_le_bytes()));
        let point_bytes = buffer.len();
        buffer.extend(self.faces.as_flattened().iter().flat_map(|it| it.to_le_bytes()));
        let [least, most] = [f32::min, f32::max].map(|pick| {
            [0, 1, 2].map(|axis| self.points.iter().map(|point| point[axis]).fold(0.0, pick))
        });
        let json = json!({
            "asset": {"version": "2.0"},
            "scene": 0,
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1}]}],
            "buffers": [{"byteLength": buffer.len()}],
            "bufferViews": [
                {"buffer": 0, "byteLength": point_bytes},
                {"buffer": 0, "byteOffset": point_bytes, "byteLength": buffer.len() - point_bytes},
            ],
            "accessors": [
                {"bufferView": 0, "componentType": FLOAT, "type": "VEC3", "count": self.points.len(),
                 "min": least, "max": most},
                {"bufferView": 1, "componentType": UNSIGNED_INT, "type": "SCALAR",
                 "count": 3 * self.faces.len()},
            ],
        });
        (json, buffer)
    }
}
