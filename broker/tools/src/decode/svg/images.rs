//! Reads the images that an SVG document holds as data URIs.

use anyhow::{Context, Result};
use data_url::DataUrl;
use roxmltree::{Document, Node};
use stillmade_formats::media::MediaType;

use super::{link, parse, text_of};
use crate::embedded;

pub struct Image {
    /// The type that the URI declares, such as "image/png".
    pub declared: String,
    pub bytes: Vec<u8>,
}

impl Image {
    /// Returns `None` unless the element is an image with a data URI.
    pub fn of(node: Node) -> Option<Result<Self>> {
        let uri = link(node).filter(|_| matches!(node.tag_name().name(), "image" | "feImage"))?;
        let uri = DataUrl::process(uri).ok()?;
        let declared = format!("{}/{}", uri.mime_type().type_, uri.mime_type().subtype);
        let decoded = uri.decode_to_vec().context("its Base64 is damaged");
        Some(decoded.map(|(bytes, _)| Self { declared, bytes }))
    }

    /// Whether the image is a drawing that is not compressed.
    pub fn is_plain_svg(&self) -> bool {
        self.declared.parse() == Ok(MediaType::Svg) && !self.bytes.starts_with(b"\x1F\x8B")
    }

    fn check(&self) -> Result<()> {
        if self.is_plain_svg() {
            return check_all(&parse(&text_of(&self.bytes)?)?);
        }
        for frame in embedded::frames(&self.bytes)?.into_iter().flatten() {
            frame?.bands.try_for_each(|band| band.map(drop))?;
        }
        Ok(())
    }
}

/// librsvg silently leaves out an image that it cannot decode, so every image is decoded here.
pub fn check_all(document: &Document) -> Result<()> {
    let mut images = document.descendants().filter_map(Image::of);
    images.try_for_each(|image| image?.check()).context("an embedded image cannot be read")
}
