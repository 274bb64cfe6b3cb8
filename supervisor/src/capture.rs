//! Copies files out of a frozen run. The job chose everything about them but their names.

use std::{
    collections::HashSet,
    fs::File,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};
use stillmade_policy::OutputLimits;
use stillmade_protocol::{
    HashingWriter,
    supervisor::{Refusal, Wanted},
    worker::OutputFile,
};

use crate::error::{Context, Error, Result};

/// Appends nothing unless every file is acceptable.
pub fn copy(
    work: &File,
    wanted: Vec<Wanted>,
    limits: OutputLimits,
    destination: &File,
) -> Result<Vec<OutputFile>> {
    let (mut accepted, mut inodes, mut total_bytes) = (Vec::new(), HashSet::new(), 0);
    for Wanted { path, max_bytes, optional } in wanted {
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
        if !metadata.is_file() {
            return refuse(Refusal::NotRegular);
        }
        if !inodes.insert(metadata.ino()) {
            return refuse(Refusal::Aliased);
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
    for (path, handle, metadata) in accepted {
        let (length, executable) = (metadata.len(), metadata.mode() & 0o100 != 0);
        let sha256 = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))
            .and_then(|file| HashingWriter::new(destination).copy(file, length))
            .context(format!("copy the output {path:?}"))?;
        captured.push(OutputFile { path, sha256, length, executable });
    }
    Ok(captured)
}
