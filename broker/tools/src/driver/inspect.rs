//! Checks a build's artifacts against the runtime that this runs in. No code of the build runs here.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use stillmade_formats::{
    build::{Binary, Inspected, Inspection, Need, Requirement},
    json::shorten,
};

use crate::{
    binary::{self, Elf},
    loader::Loader,
    pack::{self, PREFIX},
};

const ARTIFACTS: &str = "/inputs/artifacts";
/// A build lists here the files outside `/app` that its scripts need, one to a line.
const SYSTEM_FILES: &str = "/app/share/stillmade/system-files";
const MAX_SYSTEM_FILES_BYTES: u64 = 256 << 10;
const MAX_LISTED_BINARIES: usize = 256;
/// The list of binaries is cut to this size, so that the whole result fits the profile's limit.
const MAX_LISTED_BYTES: usize = 512 << 10;
const MAX_LISTED_MISSING: usize = 100;
const MAX_SYSTEM_FILES: usize = 2000;
/// The kernel reads no more than this of a script's first line.
const MAX_SHEBANG_BYTES: u64 = 256;

pub fn inspect(Inspection { data_files }: Inspection) -> Result<Inspected> {
    let absent = data_files.iter().filter(|path| !Path::new(PREFIX).join(path).exists());
    let mut missing = Vec::from_iter(absent.map(|path| Requirement::new(Need::DataFile, path)));

    let loose = pack::list(ARTIFACTS.as_ref())?.into_iter();
    let installed = pack::list(PREFIX.as_ref())?.into_values().map(|file| (file.clone(), file));
    let (mut found, mut used) = (Vec::new(), BTreeSet::new());
    for (shown, file) in loose.chain(installed).filter(|(_, file)| !file.is_symlink()) {
        let shown = shorten(shown.display());
        match binary::read(&file) {
            Ok(Some(elf)) => found.push((shown, file, elf)),
            Ok(None) => used.extend(script_interpreter(&file)),
            Err(error) => missing.push(Requirement::new(Need::SoundBinary, shown).with(error)),
        }
    }

    let usable = || found.iter().filter(|(.., elf)| elf.architecture == binary::own_architecture());
    let all: Vec<_> = usable().map(|(.., elf)| elf).collect();
    let mut loader = Loader::new();
    for (shown, file, elf) in &found {
        used.extend(loader.files_used_by(file, elf));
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
    used.extend(listed_system_files().unwrap_or_default().lines().map(PathBuf::from));
    let real =
        used.iter().filter_map(|it| it.canonicalize().ok()?.into_os_string().into_string().ok());
    let system_files = real.filter(|it| it.starts_with("/usr/")).take(MAX_SYSTEM_FILES).collect();

    let mut bytes = 0;
    let binaries =
        found.into_iter().take(MAX_LISTED_BINARIES).map(|(path, _, elf)| describe(path, elf));
    let fits = |binary: &Binary| {
        bytes += serde_json::to_vec(binary).map_or(0, |it| it.len());
        bytes <= MAX_LISTED_BYTES
    };
    Ok(Inspected { binaries: binaries.take_while(fits).collect(), missing, system_files })
}

fn listed_system_files() -> std::io::Result<String> {
    std::io::read_to_string(File::open(SYSTEM_FILES)?.take(MAX_SYSTEM_FILES_BYTES))
}

/// Returns the program that runs an executable script.
fn script_interpreter(file: &Path) -> Option<PathBuf> {
    let (file, mut start) = (File::open(file).ok()?, Vec::new());
    if file.metadata().ok()?.permissions().mode() & 0o100 == 0 {
        return None;
    }
    file.take(MAX_SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let program =
        words.find(|it| !it.ends_with("/env") && !it.starts_with('-') && !it.contains('='))?;
    Some(Path::new("/usr/bin").join(program))
}

fn describe(path: String, elf: Elf) -> Binary {
    let Elf { architecture, interpreter, soname, needs, needed_versions, .. } = elf;
    let versions = needed_versions.iter().map(|(library, it)| format!("{library} {it}")).collect();
    Binary { path, architecture, interpreter, soname, needs, versions }
}
