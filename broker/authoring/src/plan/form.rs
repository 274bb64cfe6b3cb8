//! The keys of a plan, and what each may hold. `docs/plans.md` says what they mean.

use stillmade_protocol::{Digest, Name, RelativePath, media::MediaType};

use super::shape::Shape::{self, *};

const MAX_PROSE_BYTES: usize = 4096;
const MAX_CODE_BYTES: usize = 256 << 10;

const NAME: Shape = Text(|it| it.parse::<Name>().map(drop).map_err(|it| it.to_string()));
const NAMES: Shape = List(&NAME, 64);
pub const PATH: Shape =
    Text(|it| it.parse::<RelativePath>().map(drop).map_err(|it| it.to_string()));
/// A file of the source may have any name. One that the plan makes up may not look like a pattern.
const LITERAL_PATH: Shape =
    Text(|it| match it.contains(['*', '?', '[', '{', '$']) || it.starts_with('~') {
        true => Err("a path is literal, with no pattern or variable".into()),
        false => it.parse::<RelativePath>().map(drop).map_err(|it| it.to_string()),
    });
pub const PROSE: Shape = Text(|it| within(it, MAX_PROSE_BYTES));
const CODE: Shape = Text(|it| within(it, MAX_CODE_BYTES));
const PAIRS: Shape = List(&Record(&[("name", PROSE), ("value", PROSE)]), 64);
const CITATION: Shape = Record(&[("path", PATH), ("quote", PROSE)]);
pub const CITATIONS: Shape = List(&CITATION, 32);
const PORT_TYPES: &[&str] =
    &["text", "integer", "number", "boolean", "json", "image", "audio", "video"];
const PORTS: Shape = List(
    &Record(&[
        ("id", NAME),
        ("type", Choice(PORT_TYPES)),
        ("optional", Flag),
        ("description", Maybe(&PROSE)),
    ]),
    64,
);
const MIME_TYPE: Shape = Text(|it| it.parse::<MediaType>().map(drop).map_err(|it| it.to_string()));
const SHA256: Shape = Text(|it| it.parse::<Digest>().map(drop).map_err(|it| it.to_string()));

const BUILD: Shape = Record(&[
    ("subdir", Maybe(&PATH)),
    ("system", Maybe(&Choice(&["cmake", "meson"]))),
    ("generator", Maybe(&Choice(&["ninja", "make"]))),
    ("definitions", PAIRS),
    ("without", List(&PROSE, 64)),
    ("dependencies", NAMES),
    ("data", NAMES),
    (
        "edits",
        List(&Record(&[("path", PATH), ("sha256", SHA256), ("find", CODE), ("replace", CODE)]), 64),
    ),
]);

const LAUNCH: Shape = Record(&[
    ("command", List(&PROSE, 64)),
    ("environment", PAIRS),
    ("adapter", Maybe(&LITERAL_PATH)),
    ("loading", Maybe(&Choice(&["entrypoint", "hook", "startupFile"]))),
    ("hook", Maybe(&CITATION)),
]);

const OPERATION: Shape = Record(&[
    ("id", NAME),
    (
        "files",
        List(&Record(&[("port", NAME), ("path", LITERAL_PATH), ("mimeType", MIME_TYPE)]), 64),
    ),
]);

pub const PLAN: Shape = Record(&[
    ("name", NAME),
    ("summary", PROSE),
    ("kind", Choice(&["compute", "interactive"])),
    ("citations", CITATIONS),
    ("features", List(&Record(&[("id", NAME), ("description", PROSE), ("operations", NAMES)]), 64)),
    ("runtime", NAME),
    ("packages", List(&PROSE, 64)),
    ("build", BUILD),
    ("artifacts", List(&LITERAL_PATH, 64)),
    ("inputs", PORTS),
    ("outputs", PORTS),
    ("operations", List(&OPERATION, 32)),
    ("documentPaths", List(&LITERAL_PATH, 8)),
    ("assets", Maybe(&LITERAL_PATH)),
    ("stateGuidance", Maybe(&PROSE)),
    ("launch", LAUNCH),
    ("files", List(&Record(&[("path", LITERAL_PATH), ("text", CODE)]), 32)),
    ("testInput", Values),
]);

fn within(text: &str, most: usize) -> Result<(), String> {
    if text.len() <= most { Ok(()) } else { Err(format!("it has more than {most} bytes")) }
}
