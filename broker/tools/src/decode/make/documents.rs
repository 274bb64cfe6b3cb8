//! Makes up text, JSON, tables and PDF documents.

use fastrand::Rng;
use serde_json::json;

use super::pictures::{HEIGHT, Scene, WIDTH};

const LINES: usize = 12;
const PAGES: usize = 2;

fn word(rng: &mut Rng) -> String {
    let pick = |rng: &mut Rng, letters: &[u8]| char::from(letters[rng.usize(..letters.len())]);
    (0..rng.u8(2..5)).flat_map(|_| [pick(rng, b"bdfgklmnprstvz"), pick(rng, b"aeiou")]).collect()
}

fn words(rng: &mut Rng, count: usize) -> String {
    Vec::from_iter((0..count).map(|_| word(rng))).join(" ")
}

pub fn text(rng: &mut Rng) -> String {
    (0..LINES).map(|_| format!("{} café {}.\n", words(rng, 5), rng.u16(..))).collect()
}

pub fn json(rng: &mut Rng) -> String {
    let item = |_| json!({"name": word(rng), "count": rng.u16(..1000), "ready": rng.bool()});
    let items = Vec::from_iter((0..LINES).map(item));
    json!({"title": words(rng, 3), "items": items}).to_string()
}

pub fn table(rng: &mut Rng) -> String {
    let row = |_| {
        let (count, price) = (rng.u16(..1000), f64::from(rng.u16(..)) / 100.0);
        format!("{},{count},{price:.2},\"{}, café\"\n", word(rng), words(rng, 2))
    };
    format!("name,count,price,note\n{}", String::from_iter((0..LINES).map(row)))
}

pub fn pdf(rng: &mut Rng) -> String {
    // The first three objects are shared. Each page then has two: itself and its content.
    let kids = String::from_iter((0..PAGES).map(|page| format!("{} 0 R ", 4 + 2 * page)));
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {PAGES} >>"),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for _ in 0..PAGES {
        let (content, next) = (page(rng), objects.len() + 2);
        objects.push(format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {WIDTH} {}] /Contents {next} 0 R \
             /Resources << /Font << /F 3 0 R >> >> >>",
            HEIGHT + 60
        ));
        objects.push(format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()));
    }
    let (mut file, mut index) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(&objects) {
        index += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (size, start) = (objects.len() + 1, file.len());
    let trailer = format!("trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n");
    format!("{file}xref\n0 {size}\n{index}{trailer}")
}

fn page(rng: &mut Rng) -> String {
    let shapes = String::from_iter(Scene::new(rng).shapes.iter().map(|shape| {
        let ([x, y], [rx, ry]) = (shape.centre, shape.radii);
        let [red, green, blue] = shape.colour.map(|level| f64::from(level) / 255.0);
        format!(
            "{red:.3} {green:.3} {blue:.3} rg {} {} {} {} re f\n",
            x - rx,
            y - ry,
            2 * rx,
            2 * ry
        )
    }));
    let [title, line] = [2, 3].map(|count| words(rng, count));
    format!(
        "{shapes}0 g BT /F 12 Tf 8 {} Td ({title}) Tj /F 9 Tf 0 -14 Td ({line}) Tj ET",
        HEIGHT + 42
    )
}
