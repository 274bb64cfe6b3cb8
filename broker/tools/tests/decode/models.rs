//! A model keeps its shape in a conversion, and its shading counts in a comparison.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use stillmade_formats::media::MediaType::*;

use crate::support::*;

fn obj(statements: &str) -> File {
    let lists = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0\nvt 1 0\nvt 1 1\nvn 0 0 1\nvn 1 0 0\n";
    file(Obj, format!("{lists}{statements}"))
}

/// Makes a model of one triangle, in which `fields` replace the top-level fields. Accessor 1 has
/// the same three vectors as accessor 0, in another order.
fn gltf(fields: Value) -> File {
    let numbers = [0_f32, 0., 0., 1., 0., 0., 0., 1., 0., 0., 0., 0.];
    let data = STANDARD.encode(numbers.map(f32::to_le_bytes).as_flattened());
    let accessors = [0, 12].map(|offset| {
        json!({"bufferView": 0, "byteOffset": offset, "componentType": 5126, "count": 3,
            "type": "VEC3", "min": [0, 0, 0], "max": [1, 1, 0]})
    });
    let mut model = json!({
        "asset": {"version": "2.0"},
        "buffers": [{"byteLength": 48, "uri": format!("data:;base64,{data}")}],
        "bufferViews": [{"buffer": 0, "byteLength": 48}],
        "accessors": accessors,
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    });
    model.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    file(Gltf, model.to_string())
}

#[test]
fn a_concave_face_keeps_its_area_and_its_side() {
    let outline = [[2, 0], [2, 1], [1, 1], [1, 2], [0, 2], [0, 0]];
    for (axis, face, side) in
        (0..3).flat_map(|it| [(it, "1 2 3 4 5 6", 1.0), (it, "1 6 5 4 3 2", -1.0)])
    {
        let vertices = outline.map(|[u, v]| {
            let mut point = [0, u, v];
            point.rotate_right(axis);
            format!("v {} {} {}\n", point[0], point[1], point[2])
        });
        let stl = convert(&file(Obj, format!("{}f {face}\n", vertices.concat())), Stl);
        let mut area = 0.0;
        for triangle in stl_io::create_stl_reader(&mut std::io::Cursor::new(stl.bytes)).unwrap() {
            let [a, b, c] =
                triangle.unwrap().vertices.map(|it| [1, 2].map(|step| it[(axis + step) % 3]));
            let part = side * ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])) / 2.0;
            assert!(part >= 0.0, "a triangle is turned over");
            area += part;
        }
        assert_eq!(area, 3.0);
    }
}

#[test]
fn what_is_no_triangle_is_refused_as_stl() {
    for statements in ["l 1 2 3 4", "l 1 2 3", "f 1 2 3\np 4", "f 1 2 3\nf 1 4\n"] {
        assert_refused(try_convert(&obj(statements), Stl), "points or lines");
    }
    assert_refused(try_convert(&obj("f 1 2 3\ncurv 0 1 1 2 3 4"), Stl), "free-form");
    let instances = json!({"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 0}}});
    let model = gltf(json!({"nodes": [{"mesh": 0, "extensions": instances}]}));
    assert_refused(try_convert(&model, Stl), "EXT_mesh_gpu_instancing");
}

#[test]
fn a_cut_face_is_refused() {
    for last in ["f", "f 1", "f 1 3", "l 1", "f 1/1 3/3 4/", "f 1//1 3//1 4", "f 1 2 3 \\\n"] {
        assert_refused(decode(&obj(&format!("f 1 2 3\n{last}"))), "truncated");
    }
}

#[test]
fn the_shading_of_each_corner_counts() {
    for (a, b, expected) in [
        ("usemtl red\nf 1 2 3", "usemtl blue\nf 1 2 3", 1.0),
        ("f 1 3 4\nf 1//1 2//1 3//1", "f 1 3 4\nf 1//2 2//2 3//2", 0.5),
        ("f 1/1 2/2 3/3", "f 1/3 2/1 3/2", 1.0),
        ("f 1/1 2/2 3/3", "f 2/2 3/-1 1/1", 0.0),
    ] {
        assert_eq!(share(&obj(a), &obj(b)), expected, "{b}");
    }
    let [a, b] = [0, 1].map(|colours| {
        let attributes = json!({"POSITION": 0, "COLOR_0": colours});
        gltf(json!({"meshes": [{"primitives": [{"attributes": attributes}]}]}))
    });
    assert_eq!(share(&a, &b), 1.0);
}

#[test]
fn only_the_default_scene_is_shown_but_all_are_compared() {
    let with_hidden_node = |x: u32| {
        let nodes = json!([{"mesh": 0, "translation": [x, 0, 0]}, {"mesh": 0}]);
        gltf(json!({"nodes": nodes, "scenes": [{}, {"nodes": [0]}, {"nodes": [1]}], "scene": 2}))
    };
    assert_eq!(share(&convert(&with_hidden_node(5), Stl), &gltf(json!({}))), 0.0);
    assert!(share(&with_hidden_node(5), &with_hidden_node(6)) > 0.0);
}

#[test]
fn an_animation_may_point_at_any_property() {
    let [a, b] = ["/nodes/0/translation", "/nodes/0/scale"].map(|pointer| {
        let extensions = json!({"KHR_animation_pointer": {"pointer": pointer}});
        let channel = json!({"sampler": 0, "target": {"path": "pointer", "extensions": extensions}});
        gltf(json!({"animations": [{"channels": [channel], "samplers": [{"input": 0, "output": 0}]}]}))
    });
    assert_eq!(decode(&a).unwrap().triangles, Some(1));
    assert!(share(&a, &b) > 0.0);
}
