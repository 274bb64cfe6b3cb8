//! Seals the files of a tar or ZIP archive, under the same rules and limits as any other tree.

mod spool;
mod tar;
mod zip;

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    os::unix::fs::FileExt,
};

use flate2::bufread::MultiGzDecoder;
use stillmade_protocol::tree::{Inventory, Kind};

pub use self::spool::Top;
use self::spool::{Spool, bad_archive};
use crate::{error::Error, scratch::Scratch};

enum ArchiveFormat {
    Tar,
    TarGz,
    Zip,
    Other(&'static str),
}

/// Recognises an archive by its first bytes, whatever the file's name is.
pub fn is_archive(file: &File) -> io::Result<bool> {
    Ok(format_of(file)?.is_some())
}

pub fn seal(
    archive: File,
    top: Top,
    scratch: impl Into<Scratch>,
    contents: impl Write,
) -> Result<Inventory, Error> {
    let (mut spool, as_it_is) = (Spool::new(scratch.into())?, |it: &[u8], _| Some(it.into()));
    match format_of(&archive).map_err(Error::io("read the archive"))? {
        Some(ArchiveFormat::Tar) => tar::read(BufReader::new(archive), as_it_is, &mut spool)?,
        Some(ArchiveFormat::TarGz) => {
            tar::read(MultiGzDecoder::new(BufReader::new(archive)), as_it_is, &mut spool)?
        }
        Some(ArchiveFormat::Zip) => zip::read(archive, &mut spool)?,
        Some(ArchiveFormat::Other(name)) => {
            return Err(bad_archive(format!("it is compressed with {name}; decompress it first")));
        }
        None => return Err(bad_archive("its first bytes match none of those formats")),
    }
    spool.finish(top, contents)
}

/// Seals part of a system's files, whose links may lead anywhere. `place` gives the path of each
/// member of the tar archive, or leaves the member out. `extra` has further files, by their paths.
pub fn seal_system_files(
    archive: impl Read,
    place: impl Fn(&[u8], Kind) -> Option<Vec<u8>>,
    extra: &[(String, Vec<u8>)],
    scratch: Scratch,
    contents: impl Write,
) -> Result<Inventory, Error> {
    let mut spool = Spool::new(scratch)?;
    tar::read(archive, place, &mut spool)?;
    for (path, bytes) in extra {
        spool.add(path.as_bytes(), Kind::File, false, bytes.len() as u64, &bytes[..])?;
    }
    spool.finish(Top::System, contents)
}

fn format_of(file: &File) -> io::Result<Option<ArchiveFormat>> {
    let mut head = [0; 512];
    let length = file.read_at(&mut head, 0)?;
    Ok(match &head[..length] {
        [b'#', b' ', b'v', ..] => None,
        [0x1f, 0x8b, ..] => Some(ArchiveFormat::TarGz),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(ArchiveFormat::Zip),
        head if head.get(257..262) == Some(b"ustar") => Some(ArchiveFormat::Tar),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(ArchiveFormat::Other("xz")),
        [b'B', b'Z', b'h', ..] => Some(ArchiveFormat::Other("bzip2")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(ArchiveFormat::Other("zstd")),
        _ => None,
    })
}
