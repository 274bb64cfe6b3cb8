//! Cuts a face of a 3D model into triangles.

use earcut::{Earcut, utils3d::project3d_to_2d};

use crate::mesh::Point;

/// Returns the triangles as positions in `corners`. Each goes round the same way as the face does.
pub fn triangles(corners: &[Point]) -> Vec<[usize; 3]> {
    // Most programs cut a face into a fan, so a fan makes their triangles compare as equal.
    let fan = Vec::from_iter((2..corners.len()).map(|last| [0, last - 1, last]));
    if fan.len() <= 1 {
        return fan;
    }
    let (corners, mut flat) =
        (Vec::from_iter(corners.iter().map(|it| it.map(f64::from))), Vec::new());
    let has_area = project3d_to_2d(&corners, corners.len(), &mut flat);
    let is_reversed = |triangle: &[usize; 3]| {
        let [a, b, c] = triangle.map(|corner| flat[corner]);
        (b[0] - a[0]) * (c[1] - a[1]) < (b[1] - a[1]) * (c[0] - a[0])
    };
    if !has_area || !fan.iter().any(is_reversed) {
        return fan;
    }
    let mut cut = Vec::<usize>::new();
    Earcut::new().earcut(flat.iter().copied(), &[], &mut cut);
    let upright = |it @ &[a, b, c]: &[usize; 3]| if is_reversed(it) { [a, c, b] } else { *it };
    match cut.as_chunks().0 {
        // A twisted face crosses itself when it is flattened, and the library drops a part of it.
        [] | [_] => fan,
        triangles => triangles.iter().map(upright).collect(),
    }
}
