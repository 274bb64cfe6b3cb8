//! What must hold of each parser, whatever its input. `tests/fuzz/run` gives these to libFuzzer,
//! and `cargo test` to a few thousand seeded mutations.
//!
//! A check panics where a rule is broken, and otherwise returns whether the input was accepted.

mod adapter;
mod bundle;
mod display;
mod framing;
mod manifest;
mod plan;
mod supervisor;

pub struct Parser {
    pub name: &'static str,
    pub check: fn(&[u8]) -> bool,
    /// Fixtures, each of which is accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! parsers {
    ($($name:ident),*) => {
        [$(Parser { name: stringify!($name), check: $name::check, seeds: $name::seeds }),*]
    };
}

pub static PARSERS: [Parser; 7] =
    parsers![framing, supervisor, manifest, bundle, adapter, display, plan];

fn assert_stays_below(path: &str) {
    let is_plain = |name| !matches!(name, "" | "." | "..") && !name.contains('\0');
    assert!(path.split('/').all(is_plain), "{path:?} was accepted as a path");
}

fn to_bytes(value: serde_json::Value) -> Vec<u8> {
    value.to_string().into_bytes()
}
