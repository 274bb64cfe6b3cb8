//! Finds the parts of an SVG document that librsvg silently leaves out.

use std::collections::{BTreeMap, HashMap};

use roxmltree::{Document, Node};
use stillmade_formats::media::MediaType;

use super::{images::Image, link, parse, states_size, text_of};
use crate::decoder::hash;

const UNDRAWN_TEXT: [&str; 3] = ["foreignObject", "flowRoot", "textPath"];
/// A still picture is complete without these elements.
const BEHAVIOUR: [&str; 5] = ["animate", "animateMotion", "animateTransform", "set", "script"];
/// Whether librsvg draws any other type depends on its version and on how it was built.
const DRAWN_IMAGES: [MediaType; 3] = [MediaType::Png, MediaType::Jpeg, MediaType::Gif];

/// Says why a drawing would lack the element, if it would.
pub fn loss(node: Node) -> Option<String> {
    let name = node.tag_name().name();
    let outside = link(node).filter(|it| !it.starts_with('#') && !it.starts_with("data:"));
    match (name, outside) {
        ("image" | "use" | "feImage", Some(file)) => Some(format!("it needs the file {file:?}")),
        _ if UNDRAWN_TEXT.contains(&name) && !has_fallback(node) => {
            Some(format!("its {name} element cannot be drawn; turn its text into paths"))
        }
        // Such a drawing has no edges, so any size would crop it or stretch it.
        ("svg", _) if node == node.document().root_element() && !states_size(node) => {
            Some("it states no size; give it a width and a height, or a viewBox".into())
        }
        _ => image_loss(&Image::of(node)?.ok()?),
    }
}

/// A switch draws the first child whose requirements are met, even if that child draws nothing.
fn has_fallback(node: Node) -> bool {
    let has_requirement = |it: Node| it.attributes().any(|it| it.name().starts_with("required"));
    node.parent().is_some_and(|it| it.tag_name().name() == "switch")
        && has_requirement(node)
        && node.next_siblings().skip(1).any(|it| it.is_element() && !has_requirement(it))
}

fn image_loss(image: &Image) -> Option<String> {
    if image.is_plain_svg() {
        let text = text_of(&image.bytes).ok()?;
        let loss = parse(&text).ok()?.descendants().find_map(loss)?;
        return Some(format!("an embedded drawing cannot be drawn: {loss}"));
    }
    let declared = &image.declared;
    match MediaType::of_content(&image.bytes).filter(|it| DRAWN_IMAGES.contains(it)) {
        Some(found) if found.to_string() == *declared => None,
        Some(found) => Some(format!("an embedded image is {found}, but is declared as {declared}")),
        None => Some(format!("its embedded {declared} cannot be drawn; embed a PNG or a JPEG")),
    }
}

pub fn hashes(document: &Document, only_losses: bool) -> Vec<u64> {
    let is_undrawn = |node: &Node| {
        let name = node.tag_name().name();
        loss(*node).is_some()
            || !only_losses && (UNDRAWN_TEXT.contains(&name) || BEHAVIOUR.contains(&name))
    };
    let by_id =
        HashMap::from_iter(document.descendants().filter_map(|it| Some((it.attribute("id")?, it))));
    let hash_element = |element: Node| {
        // The ancestors place and style an element. The root's size is compared in the drawing.
        let ancestors = element.ancestors().skip(1).filter(|it| it.parent_element().is_some());
        let nodes = ancestors.chain(element.descendants());
        hash(Vec::from_iter(nodes.filter_map(|it| hash_node(it, &by_id))))
    };
    document.descendants().filter(is_undrawn).map(hash_element).collect()
}

/// Comments, white space and the order of attributes are not content. Neither are IDs, which many
/// programs make up anew, so a link to an ID counts as the element that has the ID.
fn hash_node(node: Node, by_id: &HashMap<&str, Node>) -> Option<u64> {
    if !node.is_element() {
        let words = Vec::from_iter(node.text().filter(|_| node.is_text())?.split_whitespace());
        return (!words.is_empty()).then(|| hash(words));
    }
    let hash_tag = |element: Node| {
        let attributes = element.attributes().map(|it| (it.name(), it.value()));
        let content = attributes
            .filter(|(name, value)| *name != "id" && !(*name == "href" && value.starts_with('#')));
        hash((element.tag_name().name(), BTreeMap::from_iter(content)))
    };
    let target = link(node).and_then(|it| by_id.get(it.strip_prefix('#')?));
    Some(hash((hash_tag(node), target.copied().map(hash_tag))))
}
