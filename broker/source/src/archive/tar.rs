//! Reads the entries of a tar archive into a [`Spool`], the temporary file that holds them until
//! the whole archive has been checked.

use std::{
    cell::Cell,
    io::{self, Read},
};

use stillmade_protocol::tree::Kind;
use tar::{Archive, EntryType};

use super::spool::{Spool, bad_archive};
use crate::error::Error;

/// The `tar` crate keeps long names and extended headers in memory however long they are, so the
/// input is limited while a header is read.
const MAX_HEADER_BYTES: u64 = 64 << 10;

/// A reader that fails once it has read more than `allowance` bytes. The allowance is in a `Cell`
/// so that [`read`] can renew it while the `tar` crate owns the reader.
struct LimitedReader<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(read as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(read)
    }
}

/// `place` gives each member's path in the tree, or leaves the member out.
pub fn read(
    input: impl Read,
    place: impl Fn(&[u8], Kind) -> Option<Vec<u8>>,
    spool: &mut Spool,
) -> Result<(), Error> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(LimitedReader { input, allowance: &allowance });
    for entry in archive.entries().map_err(bad_archive)? {
        let mut entry = entry.map_err(bad_archive)?;
        // Every entry counts toward the limit on files and folders, even an entry that is skipped.
        spool.entries.spend(1)?;
        let (name, length) = (entry.path_bytes().into_owned(), entry.size());
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let entry_type = entry.header().entry_type();
        let kind = if entry_type == EntryType::Symlink { Kind::Link } else { Kind::File };
        let Some(name) = place(&name, kind) else {
            allowance.set(length.saturating_add(MAX_HEADER_BYTES));
            io::copy(&mut entry, &mut io::sink()).map_err(bad_archive)?;
            continue;
        };
        match entry_type {
            // A sealed tree lists only files and links, and their paths imply the folders.
            EntryType::Directory | EntryType::XGlobalHeader => {}
            EntryType::Regular | EntryType::Continuous => {
                let executable = entry.header().mode().map_err(bad_archive)? & 0o100 != 0;
                // `Spool::add` refuses a length that is over the limit before it reads any content.
                allowance.set(length);
                spool.add(&name, Kind::File, executable, length, entry)?;
            }
            EntryType::Symlink => {
                spool.add(&name, Kind::Link, false, target.len() as u64, &target[..])?
            }
            EntryType::Link => {
                spool.add_hard_link(&name, &place(&target, kind).unwrap_or(target))?
            }
            _ => return Err(Error::bad_path(name, "is no file, folder or link")),
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    // Read past the archive's padding, because gzip's checksum comes after it. The last allowance
    // still applies, so an archive cannot make this read go on without end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(bad_archive)
}
