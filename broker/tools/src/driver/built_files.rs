//! Finds the programs and libraries that a build made, for a project that installs none.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use elf::{ElfStream, abi, endian::AnyEndian};

use crate::pack::{list, source_date};

/// Build systems keep their trial programs and helpers in these folders, and projects their tests and examples.
const PASSED_OVER: [&str; 12] = [
    "CMakeFiles",
    "meson-private",
    ".sconf_temp",
    ".conf_check_",
    "conftest",
    "target/release/build/",
    "target/release/deps/",
    "example/",
    "examples/",
    "test/",
    "tests/",
    "testsuite/",
];

/// Maps each file's place in an install tree to the file. Of two files with one name, the one that
/// is nearer to the top of its folder is taken.
pub fn find(folders: &[&str]) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let (mut found, mut archives, source_date) = (BTreeMap::new(), BTreeMap::new(), source_date()?);
    for folder in folders {
        let mut files = Vec::from_iter(list(folder.as_ref())?);
        files.sort_by_key(|(path, _)| path.iter().count());
        for (path, file) in files {
            let (Some(name), Ok(metadata)) = (path.file_name(), fs::metadata(&file)) else {
                continue;
            };
            let text = format!("/{}", path.display());
            let is_passed_over = PASSED_OVER.iter().any(|it| text.contains(&format!("/{it}")));
            // The source's own files all have one date, and whatever the build wrote is later.
            if is_passed_over || !metadata.is_file() || metadata.mtime() <= source_date as i64 {
                continue;
            }
            let (files, place) = match place_of(&file) {
                Some(place) => (&mut found, place),
                None if text.ends_with(".a") => (&mut archives, "lib"),
                None => continue,
            };
            // A link to a neighbour stays a link, as from a library's name to its version.
            let is_to_neighbour = fs::read_link(&file).is_ok_and(|it| it.iter().count() == 1);
            let file = if is_to_neighbour { file } else { file.canonicalize()? };
            files.entry(Path::new(place).join(name)).or_insert(file);
        }
    }
    // Beside a program, a static library is only a step on the way.
    Ok(if found.is_empty() { archives } else { found })
}

/// Whether the file at `path` in an install tree is a program or a library.
pub fn is_code(path: &Path, file: &Path) -> bool {
    path.starts_with("bin") || path.extension() == Some("a".as_ref()) || place_of(file).is_some()
}

fn place_of(file: &Path) -> Option<&'static str> {
    let elf = ElfStream::<AnyEndian, _>::open_stream(File::open(file).ok()?).ok()?;
    let has_interpreter = elf.segments().iter().any(|it| it.p_type == abi::PT_INTERP);
    match elf.ehdr.e_type {
        abi::ET_EXEC => Some("bin"),
        abi::ET_DYN => Some(if has_interpreter { "bin" } else { "lib" }),
        _ => None,
    }
}
