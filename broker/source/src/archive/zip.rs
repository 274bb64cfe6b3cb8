//! Reads the entries of a ZIP archive into a spool.

use std::{fs::File, io::Read};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};
use stillmade_protocol::tree::Kind;

use super::spool::{Spool, bad_archive};
use crate::{
    error::Error,
    limits::{Budget, MAX_BUNDLE_BYTES},
};

pub fn read(file: File, spool: &mut Spool) -> Result<(), Error> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer).map_err(bad_archive)?;
    let mut records = archive.entries(&mut buffer);
    // Limit the total, because entries can share their compressed bytes and so multiply the work.
    let mut compressed = Budget::new(MAX_BUNDLE_BYTES, "compressed bytes");
    while let Some(record) = records.next_entry().map_err(bad_archive)? {
        spool.entries.spend(1)?;
        compressed.spend(record.compressed_size_hint())?;
        if record.is_dir() {
            continue;
        }
        let entry = archive.get_entry(record.wayfinder()).map_err(bad_archive)?;
        let content: Box<dyn Read> = match record.compression_method() {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            _ => return Err(bad_archive("a file is encrypted, or not compressed with Deflate")),
        };
        let (mode, length) = (record.mode(), record.uncompressed_size_hint());
        let kind = if mode.is_symlink() { Kind::Link } else { Kind::File };
        let executable = mode.permissions() & 0o100 != 0;
        // Some Windows tools write backslashes as path separators.
        let name = Vec::from_iter(
            record.file_path().as_bytes().iter().map(|it| if *it == b'\\' { b'/' } else { *it }),
        );
        spool.add(&name, kind, executable, length, entry.verifying_reader(content))?;
    }
    Ok(())
}
