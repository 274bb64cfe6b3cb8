//! Makes up a picture of shapes on a gradient, and draws it as pixels or as SVG.

use fastrand::Rng;
use image::RgbImage;

pub const WIDTH: u32 = 160;
pub const HEIGHT: u32 = 120;
const SHAPES: usize = 9;
/// Noise moves a sample by at most this much. It gives filters and codecs something to change.
const NOISE_LEVELS: i16 = 4;

pub struct Scene {
    /// The colours of the four corners, row by row.
    corners: [[u8; 3]; 4],
    pub shapes: Vec<Shape>,
    noise_seed: u64,
}

pub struct Shape {
    is_round: bool,
    pub centre: [i32; 2],
    pub radii: [i32; 2],
    /// How far the shape moves from one frame to the next.
    speed: [i32; 2],
    pub colour: [u8; 3],
}

impl Scene {
    pub fn new(rng: &mut Rng) -> Self {
        let colour = |rng: &mut Rng| [(); 3].map(|()| rng.u8(..));
        let corners = [(); 4].map(|()| colour(rng));
        let shapes = Vec::from_iter((0..SHAPES).map(|index| Shape {
            is_round: index % 2 == 0,
            centre: [WIDTH, HEIGHT].map(|side| rng.i32(8..side as i32 - 8)),
            radii: [(); 2].map(|()| rng.i32(5..26)),
            speed: [rng.i32(1..4), rng.i32(-2..3)],
            colour: colour(rng),
        }));
        Self { corners, shapes, noise_seed: rng.u64(..) }
    }

    pub fn draw(&self, frame: u32) -> RgbImage {
        let mut noise = Rng::with_seed(self.noise_seed);
        RgbImage::from_fn(WIDTH, HEIGHT, |x, y| {
            let shape =
                self.shapes.iter().rfind(|it| it.covers([x as i32, y as i32], frame as i32));
            let colour = shape.map_or_else(|| self.background(x, y), |it| it.colour);
            let grain = noise.i16(-NOISE_LEVELS..=NOISE_LEVELS);
            colour.map(|level| (i16::from(level) + grain).clamp(0, 255) as u8).into()
        })
    }

    fn background(&self, x: u32, y: u32) -> [u8; 3] {
        let (left, up) = (WIDTH - x, HEIGHT - y);
        let weights = [left * up, x * up, left * y, x * y];
        [0, 1, 2].map(|channel| {
            let parts = self
                .corners
                .iter()
                .zip(weights)
                .map(|(it, weight)| u32::from(it[channel]) * weight);
            (parts.sum::<u32>() / (WIDTH * HEIGHT)) as u8
        })
    }

    /// The drawing has no text, so it looks the same whichever fonts a program has.
    pub fn svg(&self) -> String {
        let css = |[red, green, blue]: [u8; 3]| format!("#{red:02x}{green:02x}{blue:02x}");
        let [from, to, line, _] = self.corners.map(css);
        let shapes = String::from_iter(self.shapes.iter().map(|shape| {
            let ([x, y], [rx, ry], fill) = (shape.centre, shape.radii, css(shape.colour));
            let (left, top, width, height) = (x - rx, y - ry, 2 * rx, 2 * ry);
            let outline = match shape.is_round {
                true => format!(r#"ellipse cx="{x}" cy="{y}" rx="{rx}" ry="{ry}""#),
                false => format!(r#"rect x="{left}" y="{top}" width="{width}" height="{height}""#),
            };
            format!("  <{outline} fill=\"{fill}\"/>\n")
        }));
        let point = |index: usize| self.shapes[index].centre.map(|it| it.to_string()).join(" ");
        let [a, b, c, d] = [0, 1, 2, 3].map(point);
        format!(
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}">
  <defs>
    <linearGradient id="sky" x2="1" y2="1">
      <stop offset="0" stop-color="{from}"/>
      <stop offset="1" stop-color="{to}"/>
    </linearGradient>
  </defs>
  <rect width="{WIDTH}" height="{HEIGHT}" fill="url(#sky)"/>
{shapes}  <path d="M {a} C {b} {c} {d}" fill="none" stroke="{line}" stroke-width="3"/>
</svg>
"##
        )
    }
}

impl Shape {
    fn covers(&self, point: [i32; 2], frame: i32) -> bool {
        let [x, y] = [0, 1].map(|axis| {
            let distance = point[axis] - self.centre[axis] - frame * self.speed[axis];
            f64::from(distance) / f64::from(self.radii[axis])
        });
        if self.is_round { x * x + y * y <= 1.0 } else { x.abs().max(y.abs()) <= 1.0 }
    }
}
