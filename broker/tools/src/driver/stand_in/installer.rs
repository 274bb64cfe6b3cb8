//! Lets an install rule work although it was written for root on a real system. Paths outside the
//! job's scratch move into the install root, missing folders are made, and owners are dropped.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use stillmade_formats::build::stand_in::INSTALL_ROOT;

use super::{become_real, real_program};

/// The last operand of each is a destination.
const COPIERS: [&str; 4] = ["install", "cp", "mv", "ln"];
/// Every operand of each is changed.
const CHANGERS: [&str; 5] = ["mkdir", "touch", "rm", "rmdir", "chmod"];
/// An operand of these may be a file that was just installed.
const FINISHERS: [&str; 4] = ["strip", "ranlib", "gzip", "sed"];
/// These change owners, or caches of the whole system. Neither belongs in an install tree.
const SKIPPED: [&str; 13] = [
    "chown",
    "chgrp",
    "setcap",
    "ldconfig",
    "depmod",
    "mandb",
    "install-info",
    "update-desktop-database",
    "update-mime-database",
    "gtk-update-icon-cache",
    "xdg-desktop-menu",
    "xdg-icon-resource",
    "xdg-mime",
];
const WRITABLE: [&str; 6] = ["/work", "/tmp", "/var/tmp", "/home/job", "/dev", "/proc"];
const PREFIXES: [&str; 3] = ["app", "usr", "usr/local"];
const USUAL_FOLDERS: &str = "bin sbin games etc include lib/pkgconfig man/man1 share/applications \
    share/doc share/info share/man/man1 share/pixmaps";

pub fn names() -> Vec<String> {
    let real = COPIERS.iter().chain(&CHANGERS).chain(&FINISHERS);
    let present = real.filter(|name| real_program(name).is_ok());
    present.chain(&SKIPPED).map(ToString::to_string).collect()
}

/// Install rules take these folders for granted. Those that stay empty are not packed.
pub fn make_usual_folders(root: &Path) -> io::Result<()> {
    let within = |prefix| USUAL_FOLDERS.split(' ').map(move |it| root.join(prefix).join(it));
    PREFIXES.iter().flat_map(within).try_for_each(fs::create_dir_all)
}

pub fn run(name: &str, arguments: Vec<OsString>) -> Result<ExitCode> {
    match env::var_os(INSTALL_ROOT) {
        Some(_) if SKIPPED.contains(&name) => Ok(ExitCode::SUCCESS),
        Some(root) => become_real(name, &redirect(name, arguments, root.as_ref())),
        None => become_real(name, &arguments),
    }
}

/// The arguments of a call, sorted by what they are.
#[derive(Default)]
struct Call {
    options: Vec<OsString>,
    /// The letters of the short options.
    letters: String,
    /// The value of `-t`.
    target_folder: Option<PathBuf>,
    operands: Vec<PathBuf>,
}

impl Call {
    /// Reads the call of a copier or of `mkdir`, and leaves out the options that set an owner.
    fn read(name: &str, arguments: Vec<OsString>) -> Self {
        let (mut call, mut arguments) = (Self::default(), arguments.into_iter());
        while let Some(argument) = arguments.next() {
            let word = argument.to_str().unwrap_or_default();
            if word == "--" {
                call.operands.extend(arguments.by_ref().map(PathBuf::from));
                break;
            }
            let (flags, letter, value) = match word.strip_prefix("--") {
                Some(long) => {
                    let (long, value) = long.split_once('=').unwrap_or((long, ""));
                    match long {
                        "owner" | "group" | "mode" | "target-directory" => ("", &long[..1], value),
                        "directory" | "symbolic" | "recursive" => (&long[..1], "", ""),
                        "no-target-directory" => ("T", "", ""),
                        _ => {
                            call.options.push(argument);
                            continue;
                        }
                    }
                }
                None if word.len() > 1 && word.starts_with('-') => {
                    let with_value = if name == "install" { "ogmtS" } else { "mtS" };
                    match word.find(|it| with_value.contains(it)) {
                        Some(at) => (&word[1..at], &word[at..=at], &word[at + 1..]),
                        None => (&word[1..], "", ""),
                    }
                }
                None => {
                    call.operands.push(argument.into());
                    continue;
                }
            };
            call.letters += flags;
            call.options.extend((!flags.is_empty()).then(|| format!("-{flags}").into()));
            let mut value = || if value.is_empty() { arguments.next() } else { Some(value.into()) };
            match letter {
                "" => {}
                "o" | "g" => drop(value()),
                "t" => call.target_folder = value().map(PathBuf::from),
                _ => call.options.extend([format!("-{letter}").into()].into_iter().chain(value())),
            }
        }
        call
    }
}

fn redirect(name: &str, arguments: Vec<OsString>, root: &Path) -> Vec<OsString> {
    let in_root = |path: &Path| match path.strip_prefix("/") {
        Ok(_) if WRITABLE.iter().any(|it| path.starts_with(it)) => path.to_owned(),
        Ok(_) => [root.as_os_str(), path.as_os_str()].join("".as_ref()).into(),
        Err(_) => path.to_owned(),
    };
    let if_installed = |path: &Path| {
        let moved = in_root(path);
        if moved.is_file() || !path.exists() && moved.exists() { moved } else { path.to_owned() }
    };
    if FINISHERS.contains(&name) {
        return arguments.iter().map(|it| if_installed(it.as_ref()).into()).collect();
    } else if name != "mkdir" && CHANGERS.contains(&name) {
        return arguments.iter().map(|it| in_root(it.as_ref()).into()).collect();
    }
    let Call { mut options, letters, target_folder, mut operands } = Call::read(name, arguments);
    if name == "mkdir" || name == "install" && letters.contains('d') {
        operands = operands.iter().map(|it| in_root(it)).collect();
        // A plain `mkdir` elsewhere may be a lock, which must fail if the folder exists.
        if name == "mkdir" && operands.iter().any(|it| it.starts_with(root)) {
            options.push("-p".into());
        }
    } else {
        let last =
            (target_folder.is_none() && operands.len() > 1).then(|| operands.pop()).flatten();
        // A symbolic link's text is where the file will be when the program runs.
        if name != "ln" || !letters.contains('s') {
            operands = operands.iter().map(|it| if_installed(it)).collect();
        }
        if let Some(folder) = target_folder.map(|it| in_root(&it)) {
            make_folder(&folder, root);
            options.extend(["-t".into(), folder.into()]);
        } else if let Some(destination) = last.map(|it| in_root(&it)) {
            let may_be_folder = !letters.contains(['T', 'D', 'n']) && name != "ln";
            let is_folder = operands.len() > 1
                || destination.to_string_lossy().ends_with('/')
                || may_be_folder && !operands[0].is_dir() && is_system_folder(&destination, root);
            let folder = if is_folder { Some(&*destination) } else { destination.parent() };
            folder.inspect(|it| make_folder(it, root));
            operands.push(destination);
        }
    }
    options.into_iter().chain(["--".into()]).chain(operands.into_iter().map(Into::into)).collect()
}

fn make_folder(folder: &Path, root: &Path) {
    if folder.starts_with(root) {
        // If this fails, the real program says why.
        let _ = fs::create_dir_all(folder);
    }
}

/// `install FILE PATH` copies into `PATH` only if that is a folder, as it was on the author's system.
fn is_system_folder(destination: &Path, root: &Path) -> bool {
    const NAMES: &str = "bin sbin lib lib64 include apps mimetypes ladspa dssi lv2 vst pkgconfig \
        man1 man3 man5 man6 man7 man8 LC_MESSAGES";
    let Ok(path) = destination.strip_prefix(root) else { return false };
    let below_prefix = PREFIXES.iter().rev().find_map(|it| path.strip_prefix(it).ok());
    NAMES.split(' ').any(|it| path.ends_with(it))
        || Path::new("/").join(path).is_dir()
        || below_prefix.is_some_and(|it| Path::new("/usr").join(it).is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_move_into_the_root_and_owners_are_dropped() {
        let root = tempfile::tempdir().unwrap();
        let called = |line: &str| {
            let (name, rest) = line.split_once(' ').unwrap();
            let words = redirect(name, rest.split(' ').map(OsString::from).collect(), root.path());
            let line = words.join(" ".as_ref()).into_string().unwrap();
            line.replace(root.path().to_str().unwrap(), "ROOT")
        };
        assert_eq!(
            called("install -co root --group=bin -m755 a /opt/bin"),
            "-c -m 755 -- a ROOT/opt/bin"
        );
        assert!(root.path().join("opt/bin").is_dir());
        assert_eq!(called("cp /etc/passwd /app/x/b"), "-- /etc/passwd ROOT/app/x/b");
        assert!(root.path().join("app/x").is_dir() && !root.path().join("app/x/b").exists());
        assert_eq!(called("ln -sf /app/bin/a /app/bin/b"), "-sf -- /app/bin/a ROOT/app/bin/b");
        assert_eq!(called("mkdir /usr/share/a"), "-p -- ROOT/usr/share/a");
        assert_eq!(called("mkdir lock"), "-- lock");
        assert_eq!(called("chmod -x /usr/bin/a /work/a"), "-x ROOT/usr/bin/a /work/a");
    }
}
