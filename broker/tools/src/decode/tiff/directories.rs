//! Walks a TIFF's directories before the library does, for two reasons. The library does not read
//! every field, so it misses a cut in one. It also refuses a page with a palette, so this presents
//! such a page as grey, and the palette is applied afterwards.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, ensure};

use crate::frame;

const PHOTOMETRIC_TAG: u64 = 262;
const PALETTE: u64 = 3;
const BLACK_IS_ZERO: u8 = 1;
/// The size of one value of each field type, by the type's number.
const TYPE_BYTES: [u64; 19] = [0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8];
const TRUNCATED: &str = "it is truncated: a directory reaches past the end of the file";

pub struct PatchedFile {
    file: BufReader<File>,
    position: u64,
    pub length: u64,
    /// The offsets of the bytes that say that a page has a palette.
    palette_marks: BTreeSet<u64>,
}

impl PatchedFile {
    pub fn open(path: &str) -> Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let palette_marks = walk(&file, length)?;
        Ok(Self { file: BufReader::new(file), position: 0, length, palette_marks })
    }
}

fn walk(file: &File, length: u64) -> Result<BTreeSet<u64>> {
    let mut order = [0];
    file.read_exact_at(&mut order, 0)?;
    let is_big_endian = order == *b"M";
    let number = |offset: u64, bytes: u64| -> Result<u64> {
        let field = &mut [0; 8][..bytes as usize];
        file.read_exact_at(field, offset).ok().context(TRUNCATED)?;
        if !is_big_endian {
            field.reverse();
        }
        Ok(field.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    };
    let (count_bytes, offset_bytes) = if number(2, 2)? == 43 { (8, 8) } else { (2, 4) };
    let (mut marks, mut seen) = (BTreeSet::new(), BTreeSet::new());
    let mut directory = number(offset_bytes, offset_bytes)?;
    while directory != 0 {
        ensure!(seen.insert(directory), "its pages form a circle");
        frame::check_count(seen.len() as u64)?;
        let (fields, mut field) = (number(directory, count_bytes)?, directory + count_bytes);
        for _ in 0..fields {
            let unit = TYPE_BYTES.get(number(field + 2, 2)? as usize).copied().unwrap_or(0);
            let bytes = number(field + 4, offset_bytes)?.saturating_mul(unit);
            let value = field + 4 + offset_bytes;
            let end = number(value, offset_bytes)?.saturating_add(bytes);
            ensure!(bytes <= offset_bytes || end <= length, TRUNCATED);
            if number(field, 2)? == PHOTOMETRIC_TAG && unit > 0 && number(value, unit)? == PALETTE {
                marks.insert(if is_big_endian { value + unit - 1 } else { value });
            }
            field = value + offset_bytes;
        }
        directory = number(field, offset_bytes)?;
    }
    Ok(marks)
}

impl Read for PatchedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, length) = (self.position, self.file.read(buffer)?);
        self.position += length as u64;
        for mark in self.palette_marks.range(start..self.position) {
            buffer[(mark - start) as usize] = BLACK_IS_ZERO;
        }
        Ok(length)
    }
}

impl Seek for PatchedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}
