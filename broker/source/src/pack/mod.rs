//! Reads an untrusted Git pack, identifying each object only by the hash of its content.
//!
//! `gix-pack` reads the headers. Its indexer and decoder are not used, because they hold whole
//! objects in memory, do not limit their work, and stop at the first damage, before the damaged
//! path can be named.

mod body;
mod delta;
mod index;
mod reader;

use std::{collections::BTreeMap, rc::Rc};

use gix_hash::ObjectId;
use gix_object::Kind;

use crate::{
    error::{Damage, Error},
    limits::Budget,
    scratch::Scratch,
};
use body::{BodyCache, ObjectBody, Sink};
use reader::PackReader;

#[derive(Clone, Copy)]
pub struct IndexedObject {
    number: u32,
    /// The limit on an object's size fits in 32 bits, which keeps the index small.
    pub size: u32,
    pub kind: Kind,
}

struct PackEntry {
    offset: u64,
    /// If this entry is a delta whose base has been found, the base's entry number.
    base: Option<u32>,
}

pub struct Pack {
    reader: PackReader,
    hash: gix_hash::Kind,
    scratch: Scratch,
    entries: Vec<PackEntry>,
    cache: BodyCache,
    pub objects: BTreeMap<ObjectId, IndexedObject>,
    /// The first object that could not be read.
    pub damage: Option<Damage>,
}

impl Pack {
    /// Empties this pack's cache, and returns the work budget for the next pack's
    /// [`Pack::take_over`]. The packs of one source thus share one budget and one cache's worth of
    /// memory.
    pub fn hand_over(&mut self) -> Budget {
        self.cache = BodyCache::default();
        self.reader.work.clone()
    }

    pub fn take_over(&mut self, work: Budget) {
        self.reader.work = work;
    }

    pub fn copy(&mut self, object: IndexedObject, sink: &mut Sink) -> Result<(), Error> {
        let number = object.number as usize;
        if self.entries[number].base.is_some() {
            let body = self.load(number)?;
            self.reader.work.spend(body.size())?;
            return body.copy(0, body.size(), sink);
        }
        let entry = self.reader.entry(self.entries[number].offset, self.hash)?;
        self.reader.inflate(&entry, sink).map(drop)
    }

    /// Rebuilds an entry, from the nearest of its bases that is cached or stored whole.
    fn load(&mut self, mut number: usize) -> Result<Rc<ObjectBody>, Error> {
        let mut deltas = Vec::new();
        let mut body = loop {
            if let Some(body) = self.cache.get(number) {
                break body;
            }
            let Some(base) = self.entries[number].base else {
                let body = self.inflate(number)?;
                break self.cache.insert(number, body);
            };
            deltas.push(number);
            number = base as usize;
        };
        for number in deltas.into_iter().rev() {
            let (delta, offset) = (self.inflate(number)?, self.entries[number].offset);
            let result = delta::apply(&body, delta, offset, &self.scratch, &mut self.reader.work)?;
            body = self.cache.insert(number, result);
        }
        Ok(body)
    }

    fn inflate(&mut self, number: usize) -> Result<ObjectBody, Error> {
        let entry = self.reader.entry(self.entries[number].offset, self.hash)?;
        let mut body = ObjectBody::new(entry.decompressed_size, &self.scratch)?;
        self.reader.inflate(&entry, &mut |bytes| body.append(bytes))?;
        Ok(body)
    }
}
