//! Libraries move their headers into folders of their own, which an old build does not name. If a
//! compiler lacks a header that just one such folder has, it runs again with that folder.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::Result;

use super::{FOLDER, end_like, real_program};

const HEADERS: &str = "/usr/include";
/// The headers in these folders have common names, and are always included with their folder.
const SYSTEM_FOLDERS: [&str; 6] = ["linux", "asm-generic", "sys", "net", "netinet", "python3"];

pub fn compile(name: &str, arguments: &[OsString]) -> Result<ExitCode> {
    // The folders are noted in a file, so that later calls need no failed attempt.
    let notes = Path::new(FOLDER).join("header-folders.txt");
    let noted = fs::read_to_string(&notes).unwrap_or_default();
    let mut folders = Vec::from_iter(noted.lines().map(PathBuf::from));
    loop {
        let mut compiler = Command::new(real_program(name)?);
        compiler.args(folders.iter().flat_map(|it| [Path::new("-idirafter"), it])).args(arguments);
        let ended = compiler.stdin(Stdio::inherit()).stdout(Stdio::inherit()).output()?;
        let errors = String::from_utf8_lossy(&ended.stderr);
        match missing_header(&errors).and_then(only_folder_with).filter(|it| !folders.contains(it))
        {
            Some(folder) => {
                let line = format!("{}\n", folder.display());
                File::options()
                    .append(true)
                    .create(true)
                    .open(&notes)?
                    .write_all(line.as_bytes())?;
                folders.push(folder);
            }
            None => {
                io::stderr().write_all(&ended.stderr)?;
                return Ok(end_like(ended.status));
            }
        }
    }
}

fn missing_header(errors: &str) -> Option<&str> {
    let (_, rest) = errors.split_once(": fatal error: ")?;
    rest.lines().next()?.strip_suffix(": No such file or directory")
}

fn only_folder_with(header: &str) -> Option<PathBuf> {
    let is_a_librarys = |folder: &PathBuf| {
        let name = folder.file_name().and_then(|it| it.to_str()).unwrap_or_default();
        !name.ends_with("-linux-gnu")
            && !SYSTEM_FOLDERS.contains(&name.split('.').next().unwrap_or(name))
    };
    let all = fs::read_dir(HEADERS).ok()?.filter_map(|it| Some(it.ok()?.path()));
    let mut holders = all.filter(is_a_librarys).filter(|it| it.join(header).is_file());
    holders.next().filter(|_| holders.next().is_none())
}
