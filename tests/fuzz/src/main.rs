//! libFuzzer's entry. `PARSER` names the parser, and `CORPUS` is a folder for its seeds.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use stillmade_fuzz::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("PARSER").expect("PARSER is set");
    PARSERS.iter().find(|parser| parser.name == name).expect("PARSER names one")
});

fn sow() {
    let corpus = env::var_os("CORPUS").expect("CORPUS is set");
    for (index, seed) in (PARSER.seeds)().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).expect("it is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (PARSER.check)(input);
});
