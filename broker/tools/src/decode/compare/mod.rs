//! Compares two files by what they hold, whatever their encoding.
//!
//! A description is read by the author of the first file, who must not learn the second. So it
//! states no size, count or value of the second file.

mod meshes;
mod pictures;
mod sounds;
mod videos;

use anyhow::{Context, Result, bail};
use stillmade_formats::media::{Difference, MediaType};

use crate::{
    decoder::{Content, Parts, TypedFile},
    svg,
};

const FIRST: &str = "the first file cannot be read";

pub fn compare(first: &TypedFile, second: &TypedFile) -> Result<Difference> {
    let (a, b) = (first.path.as_str(), second.path.as_str());
    match (first.content()?, second.content()?) {
        _ if first.media_type.kind() != second.media_type.kind() => {
            Ok(unlike(format!("it is {}, which is another kind of file", first.media_type)))
        }
        (Content::Frames(read_a), Content::Frames(read_b)) => {
            let drawn = pictures::compare(read_a(a).context(FIRST)?, hide_cause(read_b(b))?)?;
            Ok(larger(drawn, compare_undrawn(first, second)?))
        }
        (Content::Sound(_), Content::Sound(_)) => sounds::compare_files(first, second),
        (Content::Video, Content::Video) => videos::compare(first, second),
        (Content::Mesh(read_a), Content::Mesh(read_b)) => {
            let extension = |it: &TypedFile| it.media_type.extension().replace("glb", "gltf");
            let is_one_format = extension(first) == extension(second);
            meshes::compare(read_a(a).context(FIRST)?, || hide_cause(read_b(b)), is_one_format)
        }
        (Content::Parts(read_a), Content::Parts(read_b)) => {
            Ok(compare_parts(read_a(a).context(FIRST)?, hide_cause(read_b(b))?))
        }
        _ => bail!("{} cannot be compared with {}", first.media_type, second.media_type),
    }
}

/// Compares the elements of SVG files that their drawings do not show. A raster image has no such
/// elements, so it differs from an SVG that cannot be converted to it.
fn compare_undrawn(first: &TypedFile, second: &TypedFile) -> Result<Difference> {
    let only_losses = first.media_type != second.media_type;
    let read = |file: &TypedFile| {
        let hashes = match file.media_type {
            MediaType::Svg => svg::hash_undrawn(&file.path, only_losses)?,
            _ => Vec::new(),
        };
        anyhow::Ok(Parts { name: "elements that cannot be drawn", hashes })
    };
    Ok(compare_parts(read(first).context(FIRST)?, hide_cause(read(second))?))
}

/// An error can quote the second file, so its cause goes only to the log.
fn hide_cause<T>(second: Result<T>) -> Result<T> {
    second.or_else(|error| {
        eprintln!("{error:#}");
        bail!("the second file cannot be read")
    })
}

/// The difference of two files that cannot be laid side by side.
fn unlike(description: String) -> Difference {
    Difference { share: 1.0, description }
}

fn counted(different: u64, total: u64, things: &str) -> Difference {
    let share = different as f64 / total.max(1) as f64;
    Difference { share, description: format!("{different} of its {total} {things} differ") }
}

fn larger(first: Difference, second: Difference) -> Difference {
    if second.share > first.share { second } else { first }
}

fn compare_parts(Parts { name, hashes }: Parts, second: Parts) -> Difference {
    if hashes.len() != second.hashes.len() {
        return unlike(format!("it has {} {name}, which is not the expected number", hashes.len()));
    }
    let different = hashes.iter().zip(second.hashes).filter(|(a, b)| *a != b).count();
    counted(different as u64, hashes.len() as u64, name)
}

/// Measures how far two signals are apart, relative to the stronger one.
#[derive(Default)]
struct SignalError {
    squared_error: f64,
    energies: [f64; 2],
}

impl SignalError {
    fn add(&mut self, a: f64, b: f64) {
        // Infinities and NaNs are replaced, so that they differ from every sample but their like.
        let [a, b] = [a, b].map(|it| if it.is_nan() { 1e6 } else { it.clamp(-1e6, 1e6) });
        self.squared_error += (a - b) * (a - b);
        self.energies = [self.energies[0] + a * a, self.energies[1] + b * b];
    }

    /// Forgives a difference in level of up to the given factor.
    fn forgive_gain(&mut self, factor: f64) {
        let [a, b] = self.energies;
        let product = (a + b - self.squared_error) / 2.0;
        let gain = (product / b.max(f64::MIN_POSITIVE)).clamp(1.0 / factor, factor);
        let remaining = a - 2.0 * gain * product + gain * gain * b;
        self.squared_error = self.squared_error.min(remaining.max(0.0));
    }

    /// `least_energy` keeps faint noise from counting as a large change of silence or of black.
    fn difference(&self, least_energy: f64, things: &str) -> Difference {
        let energy =
            self.energies[0].max(self.energies[1]).max(least_energy).max(f64::MIN_POSITIVE);
        let share = (self.squared_error / energy).sqrt().min(1.0);
        Difference {
            share,
            description: format!("its {things} have a relative error of {share:.4}"),
        }
    }
}
