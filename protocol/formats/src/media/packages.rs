//! Says which Debian packages the decoder needs for each task. Most tasks need none, because their
//! libraries are linked into the decoder.

use super::{
    FFMPEG, FileKind,
    MediaType::{self, *},
};

type Packages = &'static [&'static str];

/// Liberation has the metrics of Arial, Times and Courier, and DejaVu covers many more scripts.
const SVG_RENDERER: Packages = &["fonts-dejavu-core", "fonts-liberation", "librsvg2-bin"];
/// A PDF need not embed the standard fonts, nor the character maps of East Asian scripts.
const PDF_RENDERER: Packages = &["fonts-urw-base35", "poppler-data", "poppler-utils"];

impl MediaType {
    /// The Debian packages whose programs the decoder calls to read this type.
    pub fn packages_to_read(self) -> Packages {
        if self.is_video() || matches!(self, Avif | Ogg) { &[FFMPEG] } else { &[] }
    }

    /// The Debian packages that the decoder needs to compare two files of this type. Two files of
    /// different types need the packages of both.
    pub fn packages_to_compare(self) -> Packages {
        match self {
            Svg => SVG_RENDERER,
            Pdf => PDF_RENDERER,
            _ => self.packages_to_read(),
        }
    }

    /// The Debian packages that the decoder needs to convert a file of this type, or `None` if it
    /// cannot make that conversion. A package may be named twice.
    pub fn packages_to_convert(
        self,
        target: Self,
    ) -> Option<impl Iterator<Item = &'static &'static str>> {
        let is_possible = match self.kind() {
            FileKind::Image | FileKind::Document => target.is_raster(),
            FileKind::Audio | FileKind::Video => target.kind() == self.kind(),
            FileKind::Model => target == Stl,
            FileKind::Font => matches!((self, target), (Woff | Woff2, Ttf | Otf)),
            _ => false,
        };
        is_possible.then(|| self.packages_to_compare().iter().chain(target.packages_to_write()))
    }

    /// The Debian packages that the decoder needs to make up a file of this type, or `None` if it
    /// cannot make one.
    pub fn packages_to_make(self) -> Option<Packages> {
        let is_possible = !matches!(self.kind(), FileKind::Font | FileKind::File);
        is_possible.then(|| self.packages_to_write())
    }

    fn packages_to_write(self) -> Packages {
        if matches!(self, Flac | Mp3) { &[FFMPEG] } else { self.packages_to_read() }
    }
}
