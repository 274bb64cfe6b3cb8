//! Reads a Wavefront OBJ file. The material library that it names is another file, and is not read.
//!
//! The tobj crate drops points, takes a polyline for a face and accepts a face that is cut, so this
//! module reads the statements itself.

use std::{fs, str::SplitWhitespace};

use anyhow::{Context, Result, ensure};

use crate::{
    decoder::{Content, Decoder, hash},
    mesh::{Look, Mesh, Point, hash_rounded},
    polygon,
};

const DAMAGED: &str = "it is truncated or damaged";

pub const DECODER: Decoder = Decoder {
    decode: |_, path| Ok(mesh(path)?.facts()),
    has_signature: false,
    content: Content::Mesh(mesh),
};

/// What the corners of faces, lines and points refer to.
#[derive(Default)]
struct Lists {
    /// Each vertex has a position, and the hash of its colour.
    vertices: List<(Point, Look)>,
    texture_points: List<Look>,
    normals: List<Look>,
}

#[derive(Default)]
struct List<T> {
    items: Vec<T>,
    /// How many items come before the current statement. A negative index counts back from there.
    passed: usize,
}

fn mesh(path: &str) -> Result<Mesh> {
    let text = read_text(path)?;
    // A face may come before its vertices, so those are read first.
    let mut lists = Lists::read(&text).context(DAMAGED)?;
    ensure!(!lists.vertices.items.is_empty(), "it has no vertex");
    check_last_line(&text)?;
    let mut mesh = Mesh { vertices: lists.vertices.items.len() as u64, ..Mesh::default() };
    let mut material = hash([""; 0]);
    for (keyword, words) in statements(&text) {
        match keyword {
            "v" => lists.vertices.passed += 1,
            "vt" => lists.texture_points.passed += 1,
            "vn" => lists.normals.passed += 1,
            "usemtl" => material = hash(Vec::from_iter(words)),
            "f" | "l" | "p" => {
                add_element(&mut mesh, keyword, &lists.corners(words, material).context(DAMAGED)?)?
            }
            "cstype" | "deg" | "curv" | "curv2" | "surf" | "parm" | "trim" | "hole" | "vp" => {
                mesh.left_out = Some("free-form curves or surfaces");
                mesh.appearance.push(hash((keyword, Vec::from_iter(words))));
            }
            _ => {}
        }
    }
    if mesh.shapes.is_empty() {
        // A cloud of points may have nothing but vertices.
        add_element(&mut mesh, "p", &lists.vertices.items)?;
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
        is_continued = line.ends_with('\\');
        text.push_str(line.trim_end_matches('\\'));
        text.push(if is_continued { ' ' } else { '\n' });
    }
    ensure!(!is_continued, "it is truncated: its last line ends in a backslash");
    if !matches!(bytes.last(), Some(b'\r' | b'\n')) {
        text.pop();
    }
    Ok(text)
}

/// Returns the keyword and the other words of each statement.
fn statements(text: &str) -> impl Iterator<Item = (&str, SplitWhitespace<'_>)> {
    text.lines().map(str::split_whitespace).filter_map(|mut words| Some((words.next()?, words)))
}

/// Old exporters write a loose edge as a face of two corners. So too few corners show a cut only in
/// a line that has no end.
fn check_last_line(text: &str) -> Result<()> {
    let unended = text.rsplit('\n').next().unwrap_or_default();
    let is_cut = statements(unended)
        .any(|(keyword, words)| matches!((keyword, words.count()), ("f", ..3) | ("l", ..2)));
    ensure!(!is_cut, "it is truncated: its last face or line lacks a corner");
    Ok(())
}

fn add_element(mesh: &mut Mesh, keyword: &str, corners: &[(Point, Look)]) -> Result<()> {
    match (keyword, corners.len()) {
        ("p", _) | (_, 1) => corners.chunks(1).try_for_each(|point| mesh.add_shaded(point)),
        ("l", _) | (_, 2) => corners.windows(2).try_for_each(|line| mesh.add_shaded(line)),
        _ => polygon::triangles(&Vec::from_iter(corners.iter().map(|(point, _)| *point)))
            .into_iter()
            .try_for_each(|triangle| mesh.add_shaded(&triangle.map(|corner| corners[corner]))),
    }
}

impl Lists {
    fn read(text: &str) -> Result<Self> {
        let mut lists = Self::default();
        let look = |numbers: &[f32]| hash_rounded(numbers.iter().map(|it| f64::from(*it))) as Look;
        for (keyword, words) in statements(text).filter(|it| matches!(it.0, "v" | "vt" | "vn")) {
            let numbers = Vec::from_iter(words.map_while(|it| it.parse::<f32>().ok()));
            let needed = if keyword == "vt" { 1 } else { 3 };
            ensure!(numbers.len() >= needed, "a {keyword:?} statement lacks a coordinate");
            let point = [0, 1, 2].map(|axis| numbers.get(axis).copied().unwrap_or(0.0));
            let colour = numbers.get(3..6).unwrap_or_default();
            match keyword {
                "v" => lists.vertices.items.push((point, look(colour))),
                "vt" => lists.texture_points.items.push(look(&point)),
                _ => lists.normals.items.push(look(&point)),
            }
        }
        Ok(lists)
    }

    /// Reads words such as `1`, `1/2`, `1//3` or `1/2/3`.
    fn corners(&self, words: SplitWhitespace, material: u64) -> Result<Vec<(Point, Look)>> {
        let (mut corners, mut first_form) = (Vec::new(), None);
        for word in words {
            let mut parts = word.split('/');
            let indices = [(); 3].map(|()| parts.next().unwrap_or_default());
            let form = indices.map(str::is_empty);
            ensure!(
                form == *first_form.get_or_insert(form),
                "the corner {word:?} is unlike the first of its face"
            );
            let (point, colour) =
                self.vertices.get(indices[0])?.context("a corner has no vertex")?;
            let (texture, normal) =
                (self.texture_points.get(indices[1])?, self.normals.get(indices[2])?);
            corners.push((point, hash((material, colour, texture, normal)) as Look));
        }
        ensure!(!corners.is_empty(), "a face has no corner");
        Ok(corners)
    }
}

impl<T: Copy> List<T> {
    /// Some exporters write 0 for no item, or refer to a list that they then leave out.
    fn get(&self, index: &str) -> Result<Option<T>> {
        if matches!(index, "" | "0") || self.items.is_empty() {
            return Ok(None);
        }
        let position = index.parse().ok().and_then(|number: isize| match number {
            1.. => Some(number as usize - 1),
            _ => self.passed.checked_add_signed(number),
        });
        let item = position.and_then(|it| self.items.get(it));
        Ok(Some(*item.with_context(|| format!("the index {index:?} refers to nothing"))?))
    }
}
