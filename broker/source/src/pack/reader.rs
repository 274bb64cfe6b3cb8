//! Reads and inflates a pack's entries, and meters the work.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    os::unix::fs::FileExt,
};

use gix_pack::data;
use gix_zlib::{Decompress, FlushDecompress, Status};

use super::body::Sink;
use crate::{
    error::{Damage, Error},
    limits::Budget,
};

/// The input buffer is small, because deltas and path order make the reads jump around the file.
const INPUT_BYTES: usize = 16 << 10;
const OUTPUT_BYTES: usize = 256 << 10;
/// The longest entry header, a size and a SHA-256 ID, fits in this many bytes.
const ENTRY_HEADER_BYTES: u64 = 64;
/// Each entry costs this much of the work budget, however small the entry is.
const ENTRY_WORK_BYTES: u64 = 1024;

pub struct PackReader {
    input: BufReader<File>,
    position: u64,
    zlib: Decompress,
    output: Vec<u8>,
    pub work: Budget,
}

impl PackReader {
    pub fn new(mut file: File, work: Budget) -> Result<Self, Error> {
        let position = file.stream_position().map_err(failed)?;
        let input = BufReader::with_capacity(INPUT_BYTES, file);
        Ok(Self { input, position, zlib: Decompress::new(), output: vec![0; OUTPUT_BYTES], work })
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        self.input.get_ref().read_exact_at(bytes, offset).map_err(failed)
    }

    pub fn entry(&mut self, offset: u64, hash: gix_hash::Kind) -> Result<data::Entry, Error> {
        self.work.spend(ENTRY_WORK_BYTES)?;
        self.seek(offset)?;
        let mut input = (&mut self.input).take(ENTRY_HEADER_BYTES);
        let entry = data::Entry::from_read(&mut input, offset, hash.len_in_bytes());
        self.position += ENTRY_HEADER_BYTES - input.limit();
        entry.map_err(|error| match error.raw_os_error() {
            Some(_) => failed(error),
            None => Damage { fault: "an object's header is malformed", offset }.into(),
        })
    }

    /// Gives `sink` exactly the bytes that the entry declares, and returns where the entry ends.
    pub fn inflate(&mut self, entry: &data::Entry, sink: &mut Sink) -> Result<u64, Error> {
        let damage = |fault| Error::from(Damage { fault, offset: entry.pack_offset() });
        self.seek(entry.data_offset)?;
        self.zlib.reset();
        loop {
            let input = self.input.fill_buf().map_err(failed)?;
            let before = (self.zlib.total_in(), self.zlib.total_out());
            let status = self.zlib.decompress(input, &mut self.output, FlushDecompress::None);
            let (read, made) = (self.zlib.total_in() - before.0, self.zlib.total_out() - before.1);
            self.input.consume(read as usize);
            self.position += read;
            self.work.spend(read + made)?;
            let status = status.map_err(|_| damage("an object does not inflate"))?;
            let (total, ended) = (self.zlib.total_out(), status == Status::StreamEnd);
            if total > entry.decompressed_size || (ended && total < entry.decompressed_size) {
                return Err(damage("an object is not of its declared size"));
            }
            sink(&self.output[..made as usize])?;
            if ended {
                return Ok(self.position);
            } else if read + made == 0 {
                return Err(damage("an object is cut short"));
            }
        }
    }

    /// Seeks relative to the current position, because an absolute seek always discards the buffer.
    fn seek(&mut self, offset: u64) -> Result<(), Error> {
        self.input.seek_relative(offset as i64 - self.position as i64).map_err(failed)?;
        self.position = offset;
        Ok(())
    }
}

fn failed(source: io::Error) -> Error {
    Error::Io { step: "read the bundle", source }
}
