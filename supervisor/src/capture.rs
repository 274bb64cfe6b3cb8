//! Copies files out of a frozen run. The job chose everything about them.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File},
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

use crate::error::{Context, Error, Result, storage};

/// Appends nothing unless every file is acceptable. The last destination takes all that are left.
pub fn copy(
    work: &File,
    wanted: Vec<Wanted>,
    limits: OutputLimits,
    destinations: &[File],
) -> Result<Vec<OutputFile>> {
    let (mut accepted, mut inodes, mut total_bytes) = (Vec::new(), HashSet::new(), 0);
    // A folder's entries join the end. The profile's cap on inodes bounds how many there are.
    let mut pending: VecDeque<_> = wanted.into_iter().map(|wanted| (wanted, false)).collect();
    while let Some((wanted, was_listed)) = pending.pop_front() {
        let Wanted { path, max_bytes, optional, folder, changed } = wanted;
        let refuse = |refusal| Err(Error::OutputRefused { path: path.clone(), refusal });
        // `O_PATH` opens nothing for real, so a FIFO cannot block and a device cannot act.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let handle = match openat2(work, path.as_str(), flags, Mode::empty(), within) {
            Ok(handle) => File::from(handle),
            Err(Errno::NOENT | Errno::NOTDIR) if optional == Some(true) => continue,
            Err(Errno::NOENT | Errno::NOTDIR) => return refuse(Refusal::Missing),
            Err(Errno::LOOP) => return refuse(Refusal::Link),
            Err(Errno::XDEV) => return refuse(Refusal::OutsideScratch),
            Err(error) => return Err(error).context(format!("open the output {path:?}")),
        };
        let metadata = handle.metadata().context(format!("inspect the output {path:?}"))?;
        if metadata.is_dir() && (was_listed || folder == Some(true)) {
            let entries = list(&handle, &path)?.into_iter();
            pending.extend(entries.map(|path| (Wanted { max_bytes, ..Wanted::file(path) }, true)));
            continue;
        }
        if !metadata.is_file() || folder == Some(true) {
            return refuse(Refusal::NotRegular);
        }
        if !inodes.insert(metadata.ino()) {
            return refuse(Refusal::Aliased);
        }
        // Unlike the other times of a file, its owner cannot set this one.
        let changed_at = metadata.ctime() * 1_000_000 + metadata.ctime_nsec() / 1000;
        match changed {
            Some(Period { start, .. }) if changed_at < start => {
                return refuse(Refusal::ChangedEarlier);
            }
            Some(Period { end, .. }) if changed_at > end => return refuse(Refusal::ChangedLater),
            _ => {}
        }
        if accepted.len() as u64 == limits.files {
            return refuse(Refusal::TooMany);
        }
        // A sparse file counts in full, since its copy would not be sparse.
        let room = limits.file_bytes.min(limits.total_bytes - total_bytes);
        if metadata.len() > max_bytes.map_or(room, |bytes| bytes.min(room)) {
            return refuse(Refusal::TooLarge);
        }
        total_bytes += metadata.len();
        accepted.push((path, handle, metadata));
    }

    let mut captured = Vec::new();
    let destinations = destinations.iter().chain(destinations.last().into_iter().cycle());
    for ((path, handle, metadata), destination) in accepted.into_iter().zip(destinations) {
        let (length, executable) = (metadata.len(), metadata.mode() & 0o100 != 0);
        let sha256 = File::open(reopen_path(&handle))
            .and_then(|file| HashingWriter::new(destination).copy(file, length))
            .map_err(|error| storage(format!("copy the output {path:?}"), error))?;
        captured.push(OutputFile { path, sha256, length, executable });
    }
    Ok(captured)
}

/// Takes only names. Each is then opened from the top, like any other wanted path.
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
