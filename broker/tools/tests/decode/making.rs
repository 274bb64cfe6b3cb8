//! A seed always gives the same file, and another seed gives other content.

use stillmade_formats::media::MediaType;

use crate::support::*;

fn check_seeds(is_built_in: bool) {
    for media_type in MediaType::all() {
        let Some(packages) = media_type.packages_to_make() else { continue };
        if is_built_in != (packages.is_empty() && media_type.packages_to_compare().is_empty()) {
            continue;
        }
        let first = make(media_type, 1);
        assert!(first.bytes == make(media_type, 1).bytes, "{media_type}");
        assert!(first.bytes.len() < 400_000, "{media_type}");
        let found = share(&first, &make(media_type, 2));
        assert!(found > 0.2, "{media_type}: {found}");
    }
}

#[test]
fn each_seed_gives_its_own_file() {
    check_seeds(true);
}

#[test]
#[ignore = "needs FFmpeg, Poppler and librsvg"]
fn each_seed_gives_its_own_encoded_or_drawn_file() {
    check_seeds(false);
}

#[test]
fn one_seed_gives_one_solid_in_every_format() {
    for media_type in [MediaType::Obj, MediaType::Gltf, MediaType::Glb] {
        assert_eq!(share(&make(media_type, 7), &make(MediaType::Stl, 7)), 0.0);
    }
}
