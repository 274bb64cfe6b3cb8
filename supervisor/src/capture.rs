//! Copies output files out of a frozen run. The job controls their names, types and contents, so
//! nothing about them is trusted.
//!
//! Finding the files and copying them are separate steps, so that the broker can reserve disk space
//! in between and skip files that it has already stored. No file stays open between the steps.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};
use stillmade_policy::OutputLimits;
use stillmade_protocol::{
    HashingWriter, RelativePath,
    supervisor::{Period, Refusal, Wanted},
    worker::OutputFile,
};

use crate::{
    disk::Unprivileged,
    error::{Context, Error, Result, storage},
};

/// Bounds the JSON length of all paths together, so that the longest allowed list fits in one
/// reply.
const MAX_PATH_TOTAL_BYTES: usize = 24 << 20;
const COPY_BUFFER_BYTES: usize = 256 << 10;

/// Lists and hashes the wanted files, if every one of them is acceptable.
pub fn find(work: &File, wanted: Vec<Wanted>, limits: OutputLimits) -> Result<Vec<OutputFile>> {
    let (mut accepted, mut inodes) = (Vec::new(), HashSet::new());
    let (mut total_bytes, mut path_bytes, mut output_files, mut folder_files) = (0, 0, 0, 0);
    // A folder's entries are added to the end of the queue. The profile's inode limit bounds their
    // number.
    let mut pending: VecDeque<_> = wanted.into_iter().map(|wanted| (wanted, false)).collect();
    while let Some((wanted, was_listed)) = pending.pop_front() {
        let Wanted { path, max_bytes, optional, folder, max_files, changed } = wanted;
        let refuse = |refusal| Err(Error::OutputRefused { path: path.clone(), refusal });
        let handle = match open(work, &path) {
            Ok(handle) => handle,
            Err(Errno::NOENT | Errno::NOTDIR) if optional == Some(true) => continue,
            Err(Errno::NOENT | Errno::NOTDIR) => return refuse(Refusal::Missing),
            Err(Errno::LOOP) => return refuse(Refusal::Link),
            Err(Errno::XDEV) => return refuse(Refusal::OutsideScratch),
            Err(error) => return Err(error).context(format!("open the output {path:?}")),
        };
        let metadata = handle.metadata().context(format!("inspect the output {path:?}"))?;
        if metadata.is_dir() && (was_listed || folder == Some(true)) {
            let entries = list(&handle, &path)?.into_iter();
            let entry = |path| (Wanted { max_bytes, max_files, ..Wanted::file(path) }, true);
            pending.extend(entries.map(entry));
            continue;
        }
        if !metadata.is_file() || folder == Some(true) {
            return refuse(Refusal::NotRegular);
        }
        if !inodes.insert(metadata.ino()) {
            return refuse(Refusal::Aliased);
        }
        // Use the change time, because it is the one timestamp that a file's owner cannot set.
        let changed_at = metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1000;
        match changed {
            Some(Period { start, .. }) if changed_at < start => {
                return refuse(Refusal::ChangedEarlier);
            }
            Some(Period { end, .. }) if changed_at > end => return refuse(Refusal::ChangedLater),
            _ => {}
        }
        let (count, most) = match max_files.filter(|_| was_listed) {
            Some(most) => (&mut folder_files, most.min(Wanted::MAX_FOLDER_FILES)),
            None => (&mut output_files, limits.files),
        };
        *count += 1;
        if *count > most {
            return refuse(Refusal::TooMany);
        }
        path_bytes += serde_json::to_string(&path).context("measure a path")?.len();
        if path_bytes > MAX_PATH_TOTAL_BYTES {
            return refuse(Refusal::BadName);
        }
        // A sparse file counts in full, since its copy would not be sparse.
        let room = limits.file_bytes.min(limits.total_bytes - total_bytes);
        if metadata.len() > max_bytes.map_or(room, |bytes| bytes.min(room)) {
            return refuse(Refusal::TooLarge);
        }
        total_bytes += metadata.len();
        let (length, executable) = (metadata.len(), metadata.mode() & 0o100 != 0);
        let sha256 = File::open(reopen_path(&handle))
            .and_then(|file| HashingWriter::new(io::sink()).copy(file, length))
            .context(format!("read the output {path:?}"))?;
        accepted.push(OutputFile { path, sha256, length, executable });
    }
    Ok(accepted)
}

/// Appends each file to the destination at the same index, and any further files to the last
/// destination. The files must have been found during the current freeze.
pub fn copy(work: &File, files: &[OutputFile], destinations: &[File]) -> Result<()> {
    let destinations = destinations.iter().chain(destinations.last().into_iter().cycle());
    for (OutputFile { path, length, .. }, destination) in files.iter().zip(destinations) {
        let copy = || {
            let handle = open(work, path)?;
            if !handle.metadata()?.is_file() {
                return Err(io::Error::other("it is no longer a regular file"));
            }
            let mut content = File::open(reopen_path(&handle))?.take(*length);
            let mut output = BufWriter::with_capacity(COPY_BUFFER_BYTES, Unprivileged(destination));
            io::copy(&mut content, &mut output)?;
            output.flush()
        };
        copy().map_err(|error| storage(format!("copy the output {path:?}"), error))?;
    }
    Ok(())
}

/// Gets a handle on `path` without following links or leaving the mount. `O_PATH` does not really
/// open the file, so a FIFO cannot block and a device cannot react.
fn open(work: &File, path: &RelativePath) -> rustix::io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    openat2(work, path.as_str(), flags, Mode::empty(), within).map(File::from)
}

/// Lists a folder by name only, so that each entry goes through [`open`] like any other output.
fn list(handle: &File, folder: &RelativePath) -> Result<Vec<RelativePath>> {
    let step = format!("list the output {folder:?}");
    let bad_name = || Error::OutputRefused { path: folder.clone(), refusal: Refusal::BadName };
    let mut paths = Vec::new();
    for entry in fs::read_dir(reopen_path(handle)).context(&step)? {
        let name = entry.context(&step)?.file_name().into_string().map_err(|_| bad_name())?;
        paths.push(format!("{folder}/{name}").parse().map_err(|_| bad_name())?);
    }
    paths.sort();
    Ok(paths)
}

fn reopen_path(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
