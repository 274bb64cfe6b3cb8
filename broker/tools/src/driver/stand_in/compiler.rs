//! Adds a workaround's options to each call of a compiler. Variables such as `CFLAGS` would not do,
//! because many build files ignore them, or lose their own options to them.

use std::{env, ffi::OsString, path::Path, process::ExitCode};

use anyhow::Result;
use stillmade_formats::build::stand_in::{
    C_OPTIONS, CXX_OPTIONS, FINDS_HEADERS, LENIENT, LINK_OPTIONS,
};

use super::{become_real, moved_headers, with_triplet};

const CXX_ENDINGS: [&str; 6] = [".cc", ".cpp", ".cxx", ".c++", ".C", ".CPP"];
const HEADER_ENDINGS: [&str; 5] = [".h", ".hh", ".hpp", ".hxx", "-header"];
const WITHOUT_LINKING: [&str; 7] = ["-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"];
/// Signs of the small programs by which a build system tests the machine. They declare standard
/// functions wrongly on purpose, so they must not see the standard headers.
const PROBES: [&str; 6] =
    ["conftest", "CMakeScratch", "CMakeTmp", "CheckFunctionExists", "meson-private", "conf_check_"];
/// The starts of options that GCC has dropped, or that choose a processor of 32 bits.
const RETIRED_OPTIONS: &str = "-fforce-mem -fwritable-strings -fvtable-gc -fhandle-exceptions \
    -fguiding-decls -fno-for-scope -malign- -mcpu= -m32 -m386 -m486 -mpentium -march=i -march=pentium \
    -march=k6 -march=athlon -mtune=i -mtune=pentium -mtune=athlon -mpreferred-stack-boundary";
/// Earlier versions of GCC passed these on to the linker.
const LINKER_OPTIONS: [&str; 5] =
    ["--as-needed", "--export-dynamic", "--no-as-needed", "--no-undefined", "--warn-common"];

pub fn names() -> Vec<String> {
    let plain = ["cc", "gcc", "c++", "g++"].map(String::from);
    plain.into_iter().chain(["gcc", "g++"].map(with_triplet)).collect()
}

pub fn is_wanted() -> bool {
    C_OPTIONS.iter().chain(&CXX_OPTIONS).any(|variable| env::var_os(variable).is_some())
}

pub fn run(name: &str, arguments: Vec<OsString>) -> Result<ExitCode> {
    let folder = env::current_dir().unwrap_or_default();
    let options = |variable: &str| env::var(variable).unwrap_or_default();
    let arguments = with_options(name, arguments, &folder, options);
    // Standard input could not be read a second time.
    match env::var_os(FINDS_HEADERS).is_some() && !arguments.contains(&"-".into()) {
        true => moved_headers::compile(name, &arguments),
        false => become_real(name, &arguments),
    }
}

fn with_options(
    name: &str,
    mut arguments: Vec<OsString>,
    folder: &Path,
    options: impl Fn(&str) -> String,
) -> Vec<OsString> {
    let words = Vec::from_iter(arguments.iter().map(|it| it.to_string_lossy().into_owned()));
    let has = |word: &str| words.iter().any(|it| it == word);
    let has_ending = |endings: &[&str]| {
        let mut inputs = words.iter().filter(|it| !it.starts_with('-'));
        inputs.any(|it| endings.iter().any(|ending| it.ends_with(ending)))
    };
    // A question such as `--version` has no input, and a linker option would turn it into a link.
    if words.iter().all(|it| it.starts_with('-') && it != "-") {
        return arguments;
    }
    let is_cxx = name.ends_with("++") || has("c++") || has_ending(&CXX_ENDINGS);
    let [first, last] = if is_cxx { CXX_OPTIONS } else { C_OPTIONS }.map(&options);
    let only_precompiles =
        has_ending(&HEADER_ENDINGS) && !has_ending(&[".c", ".o"]) && !has_ending(&CXX_ENDINGS);
    let links = !WITHOUT_LINKING.iter().any(|it| has(it)) && !only_precompiles;
    let link_options = if links { options(LINK_OPTIONS) } else { String::new() };
    let names_probe = |text: &str| PROBES.iter().any(|it| text.contains(it));
    let is_probe = words.iter().any(|it| names_probe(it)) || names_probe(&folder.to_string_lossy());
    let added = |options: &str| {
        let fits = |it: &&str| match it {
            _ if it.starts_with("-Wl,") => links,
            // Projects also run the preprocessor over text that is not C.
            _ if it.starts_with("-include") => !is_probe && !has("-E"),
            _ => !is_probe || !it.starts_with("-idirafter"),
        };
        Vec::from_iter(options.split_whitespace().filter(fits).map(OsString::from))
    };
    if !options(LENIENT).is_empty() {
        arguments = arguments.into_iter().filter_map(made_lenient).collect();
    }
    [added(&first), arguments, added(&last), added(&link_options)].concat()
}

/// Drops or rewrites an option of the project's own that would stop today's compiler.
fn made_lenient(argument: OsString) -> Option<OsString> {
    match argument.to_str().unwrap_or_default() {
        "-Wl" | "-pedantic-errors" => None,
        // `-Wno-error` undoes a plain `-Werror`, but not one that names a warning.
        it if it.starts_with("-Werror") => None,
        it if RETIRED_OPTIONS.split(' ').any(|start| it.starts_with(start)) => None,
        it if LINKER_OPTIONS.contains(&it) => Some(format!("-Wl,{it}").into()),
        _ => Some(argument),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn called(line: &str) -> String {
        let options = |variable: &str| match variable {
            _ if variable == C_OPTIONS[0] => "-c-first -Wl,first".into(),
            _ if variable == C_OPTIONS[1] => "-Wno-error -includeall.h".into(),
            _ if variable == CXX_OPTIONS[1] => "-cxx-last".into(),
            _ if variable == LINK_OPTIONS => "-lm".into(),
            _ if variable == LENIENT => "1".into(),
            _ => String::new(),
        };
        let (name, rest) = line.split_once(' ').unwrap();
        let words = rest.split(' ').map(OsString::from).collect();
        with_options(name, words, "/".as_ref(), options).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_options_fit_the_language_and_the_task() {
        assert_eq!(called("cc -Werror=x -c a.c"), "-c-first -c a.c -Wno-error -includeall.h");
        assert_eq!(called("cc conftest.c"), "-c-first -Wl,first conftest.c -Wno-error -lm");
        assert_eq!(called("gcc -Werror -c a.cpp"), "-c a.cpp -cxx-last");
        assert_eq!(called("g++ all.h -o all.gch"), "all.h -o all.gch -cxx-last");
        assert_eq!(called("cc -v"), "-v");
        assert_eq!(
            called("cc -Wl -march=i686 --no-undefined -E a.c"),
            "-c-first -Wl,--no-undefined -E a.c -Wno-error"
        );
    }
}
