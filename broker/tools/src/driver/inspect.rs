//! Checks a build's artifacts against the runtime that this runs in. No code of the build runs here.

use std::path::Path;

use anyhow::Result;
use stillmade_formats::{
    build::{Binary, Inspected, Inspection, Need, Requirement},
    json::shorten,
};

use crate::{
    binary::{self, Elf},
    loader::Loader,
    pack::{self, PREFIX},
    suppliers,
};

const ARTIFACTS: &str = "/inputs/artifacts";
const MAX_LISTED_BINARIES: usize = 256;
/// The list of binaries is cut to this size, so that the whole result fits the profile's limit.
const MAX_LISTED_BYTES: usize = 512 << 10;
const MAX_LISTED_MISSING: usize = 100;

pub fn inspect(Inspection { mut missing, data_files }: Inspection) -> Result<Inspected> {
    let absent = data_files.iter().filter(|path| !Path::new(PREFIX).join(path).exists());
    missing.extend(absent.map(|path| Requirement::new(Need::DataFile, path)));

    let loose = pack::list(ARTIFACTS.as_ref())?.into_iter();
    let installed = pack::list(PREFIX.as_ref())?.into_values().map(|file| (file.clone(), file));
    let mut found = Vec::new();
    for (shown, file) in loose.chain(installed).filter(|(_, file)| !file.is_symlink()) {
        let shown = shorten(shown.display());
        match binary::read(&file) {
            Ok(elf) => found.extend(elf.map(|elf| (shown, file, elf))),
            Err(error) => missing.push(Requirement::new(Need::SoundBinary, shown).with(error)),
        }
    }

    let usable = || found.iter().filter(|(.., elf)| elf.architecture == binary::own_architecture());
    let all: Vec<_> = usable().map(|(.., elf)| elf).collect();
    let mut loader = Loader::new();
    for (shown, file, elf) in &found {
        // A plug-in can rely on libraries that its application has loaded, and an artifact outside
        // the install tree has no final path yet.
        let is_on_its_own = elf.interpreter.is_some() && file.starts_with(PREFIX);
        missing.extend(loader.check(file, shown, elf, if is_on_its_own { &[] } else { &all }));
        let unreachable = if is_on_its_own { loader.unreachable(file, elf) } else { Vec::new() };
        // A library that exists nowhere is reported when the library that needs it is checked.
        for (library, name) in unreachable {
            let detail =
                format!("{} needs it, and the loader does not look where it is", library.display());
            let library = Requirement::new(Need::Library, &name).with(detail);
            if all.iter().any(|it| it.soname.as_ref() == Some(&name)) && !missing.contains(&library)
            {
                missing.push(library);
            }
        }
    }
    missing.truncate(MAX_LISTED_MISSING);
    suppliers::suggest(&mut missing);

    let mut bytes = 0;
    let binaries =
        found.into_iter().take(MAX_LISTED_BINARIES).map(|(path, _, elf)| describe(path, elf));
    let fits = |binary: &Binary| {
        bytes += serde_json::to_vec(binary).map_or(0, |it| it.len());
        bytes <= MAX_LISTED_BYTES
    };
    Ok(Inspected { binaries: binaries.take_while(fits).collect(), missing })
}

fn describe(path: String, elf: Elf) -> Binary {
    let Elf { architecture, interpreter, soname, needs, needed_versions, .. } = elf;
    let versions = needed_versions.iter().map(|(library, it)| format!("{library} {it}")).collect();
    Binary { path, architecture, interpreter, soname, needs, versions }
}
