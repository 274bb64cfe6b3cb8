//! Finds out what an MP4 or a MOV says of its own length. FFmpeg does not compare that with what it
//! finds, so it has no complaint about a file that is cut between two frames or two fragments.

use std::{fs::File, io, iter, ops::Range, os::unix::fs::FileExt};

/// Even a day of video in fragments of one frame has fewer boxes.
const MAX_BOXES: usize = 1 << 24;
/// Some cameras append notes of their own, so only these boxes must be as long as they declare.
const VIDEO_BOXES: [&[u8; 4]; 5] = [b"moov", b"mdat", b"moof", b"sidx", b"styp"];

pub struct Mp4 {
    file: File,
    length: u64,
}

struct Mp4Box {
    kind: [u8; 4],
    /// The range that the box declares, which may reach past the end of the file.
    content: Range<u64>,
}

impl Mp4 {
    pub fn open(path: &str) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { length: file.metadata()?.len(), file })
    }

    /// Returns how far the boxes and the fragment indexes reach past the end of the file.
    pub fn missing_bytes(&self) -> u64 {
        let boxes = self.boxes(0..self.length).filter(|it| VIDEO_BOXES.contains(&&it.kind));
        let ends = boxes.map(|it| match &it.kind {
            b"sidx" => self.end_of_fragments(&it).unwrap_or(it.content.end),
            _ => it.content.end,
        });
        ends.max().unwrap_or(0).saturating_sub(self.length)
    }

    /// Returns how long all fragments last together, if the header says so.
    pub fn declared_seconds(&self) -> Option<f64> {
        let movie = self.find(0..self.length, b"moov")?;
        let header = self.find(movie.clone(), b"mvhd")?.start;
        let ticks_per_second = self.number(header + 4 + 2 * self.field_bytes(header)?, 4)?;
        let extension = self.find(self.find(movie, b"mvex")?, b"mehd")?.start;
        let ticks = self.number(extension + 4, self.field_bytes(extension)?)?;
        // A live recording has every bit set, for a duration that is not known.
        let is_known = ticks_per_second > 0 && ticks != u64::from(u32::MAX) && ticks != u64::MAX;
        is_known.then(|| ticks as f64 / ticks_per_second as f64)
    }

    /// Returns the first byte of one of a still image's properties.
    pub fn image_property(&self, kind: &[u8; 4]) -> Option<u64> {
        let metadata = self.find(0..self.length, b"meta")?;
        // The box starts with its version and flags.
        let properties = self.find(metadata.start + 4..metadata.end, b"iprp")?;
        self.number(self.find(self.find(properties, b"ipco")?, kind)?.start, 1)
    }

    /// A `sidx` box lists the sizes of fragments that lie one after another, at an offset behind it.
    fn end_of_fragments(&self, index: &Mp4Box) -> Option<u64> {
        const ENTRY_BYTES: u64 = 12;
        const SIZE_BITS: u64 = 0x7FFF_FFFF;
        let field_bytes = self.field_bytes(index.content.start)?;
        let offset_at = index.content.start + 12 + field_bytes;
        let count_at = offset_at + field_bytes + 2;
        let first = index.content.end.saturating_add(self.number(offset_at, field_bytes)?);
        let entries = (count_at + 2..index.content.end).step_by(ENTRY_BYTES as usize);
        entries.take(self.number(count_at, 2)? as usize).try_fold(first, |end, entry| {
            Some(end.saturating_add(self.number(entry, 4)? & SIZE_BITS))
        })
    }

    /// A box's first byte is its version, which decides how wide its times and offsets are.
    fn field_bytes(&self, content: u64) -> Option<u64> {
        Some(if self.number(content, 1)? == 0 { 4 } else { 8 })
    }

    fn find(&self, within: Range<u64>, kind: &[u8; 4]) -> Option<Range<u64>> {
        self.boxes(within).find(|it| it.kind == *kind).map(|it| it.content)
    }

    fn boxes(&self, within: Range<u64>) -> impl Iterator<Item = Mp4Box> {
        let box_at = move |offset| if offset < within.end { self.box_at(offset) } else { None };
        iter::successors(box_at(within.start), move |last| box_at(last.content.end)).take(MAX_BOXES)
    }

    /// A box of size 0 reaches to the end of the file. Such a box cannot show a cut, so it is
    /// ignored.
    fn box_at(&self, offset: u64) -> Option<Mp4Box> {
        let header = self.number(offset, 8)?;
        let (header_bytes, size) = match header >> 32 {
            1 => (16, self.number(offset + 8, 8)?),
            size => (8, size),
        };
        let content = offset + header_bytes..offset.saturating_add(size);
        (size >= header_bytes).then(|| Mp4Box { kind: (header as u32).to_be_bytes(), content })
    }

    /// Reads a big-endian number of up to eight bytes.
    fn number(&self, offset: u64, bytes: u64) -> Option<u64> {
        let mut number = [0; 8];
        self.file.read_exact_at(&mut number[8 - bytes as usize..], offset).ok()?;
        Some(u64::from_be_bytes(number))
    }
}
