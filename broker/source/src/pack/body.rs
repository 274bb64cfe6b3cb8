//! Holds the contents of objects while deltas are applied. Large contents go to scratch files, so
//! that memory use stays bounded.

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io::{self, BufRead, BufReader, Seek, Write},
    os::unix::fs::FileExt,
    rc::Rc,
};

use crate::{error::Error, scratch::Scratch};

const MEMORY_BODY_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: u64 = 256 << 10;
const CACHE_BYTES: u64 = 48 << 20;
/// Roughly the cache's own overhead for one body.
const CACHE_SLOT_BYTES: u64 = 256;

/// Takes an object's content piece by piece.
pub type Sink<'a> = dyn FnMut(&[u8]) -> Result<(), Error> + 'a;

pub enum ObjectBody {
    Memory(Vec<u8>),
    Scratch { file: File, size: u64 },
}

impl ObjectBody {
    /// An empty body with room for `size` bytes.
    pub fn new(size: u64, scratch: &Scratch) -> Result<Self, Error> {
        if size <= MEMORY_BODY_BYTES {
            return Ok(Self::Memory(Vec::with_capacity(size as usize)));
        }
        let file = scratch.file().map_err(failed)?;
        scratch.allocate(&file, 0, size).map_err(failed)?;
        Ok(Self::Scratch { file, size: 0 })
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Scratch { size, .. } => *size,
        }
    }

    pub fn append(&mut self, more: &[u8]) -> Result<(), Error> {
        match self {
            Self::Memory(bytes) => bytes.extend_from_slice(more),
            Self::Scratch { file, size } => {
                file.write_all(more).map_err(failed)?;
                *size += more.len() as u64;
            }
        }
        Ok(())
    }

    /// Gives `sink` the bytes from `start` to `end`. The range must lie within the body.
    pub fn copy(&self, start: u64, end: u64, sink: &mut Sink) -> Result<(), Error> {
        let file = match self {
            Self::Memory(bytes) => return sink(&bytes[start as usize..end as usize]),
            Self::Scratch { file, .. } => file,
        };
        let mut buffer = vec![0; (end - start).min(CHUNK_BYTES) as usize];
        for offset in (start..end).step_by(CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..(end - offset).min(CHUNK_BYTES) as usize];
            file.read_exact_at(chunk, offset).map_err(failed)?;
            sink(chunk)?;
        }
        Ok(())
    }

    pub fn into_reader(self) -> Result<Box<dyn BufRead>, Error> {
        match self {
            Self::Memory(bytes) => Ok(Box::new(io::Cursor::new(bytes))),
            Self::Scratch { mut file, .. } => {
                file.rewind().map_err(failed)?;
                Ok(Box::new(BufReader::new(file)))
            }
        }
    }
}

/// The most recently built bodies, by entry number. The newest body is kept however large it is.
#[derive(Default)]
pub struct BodyCache {
    bodies: HashMap<usize, Rc<ObjectBody>>,
    order: VecDeque<usize>,
    bytes: u64,
}

impl BodyCache {
    pub fn get(&self, number: usize) -> Option<Rc<ObjectBody>> {
        self.bodies.get(&number).cloned()
    }

    pub fn insert(&mut self, number: usize, body: ObjectBody) -> Rc<ObjectBody> {
        self.bytes += body.size() + CACHE_SLOT_BYTES;
        while self.bytes > CACHE_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.bodies.remove(&oldest).map_or(0, |b| b.size() + CACHE_SLOT_BYTES);
        }
        self.order.push_back(number);
        self.bodies.entry(number).or_insert(Rc::new(body)).clone()
    }
}

pub fn failed(source: io::Error) -> Error {
    Error::Io { step: "use the scratch folder", source }
}
