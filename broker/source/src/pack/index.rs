//! Indexes a pack by hashing every object: first the objects that are stored whole, then the
//! deltas.

use std::{collections::BTreeSet, fs::File, ops::Range};

use gix_hash::{Hasher, ObjectId};
use gix_object::Kind;
use gix_pack::data::{self, entry::Header};

use super::{IndexedObject, Pack, PackEntry, reader::PackReader};
use crate::{
    error::{Damage, Error},
    limits::{self, Budget, MAX_DELTA_DEPTH, MAX_OBJECT_BYTES, MAX_OBJECTS},
    scratch::Scratch,
};

/// How many bytes to search for intact objects after a damaged entry.
const SEARCH_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: usize = 256 << 10;

/// How a delta names its base.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DeltaBase {
    Entry(u32),
    Id(ObjectId),
}

/// The deltas that are not hashed yet, each as its base and its entry number.
type UnhashedDeltas = BTreeSet<(DeltaBase, u32)>;

impl Pack {
    /// Indexes the pack at `range` of `file`. A damaged object is recorded instead of returned as
    /// an error, so that the caller can find out which path it belongs to. The second value reports
    /// a wrong object count, length or checksum.
    pub fn index(
        file: File,
        range: Range<u64>,
        hash: gix_hash::Kind,
        scratch: &Scratch,
        work: Budget,
    ) -> Result<(Self, Option<Damage>), Error> {
        let first = range.start + data::header::SIZE as u64;
        let end = range.end.saturating_sub(hash.len_in_bytes() as u64);
        if end < first {
            return Err(Damage { fault: "the pack is cut short", offset: range.end }.into());
        }
        let reader = PackReader::new(file, work)?;
        let mut header = [0; data::header::SIZE];
        reader.read_at(range.start, &mut header)?;
        let (_, count) = data::header::decode(&header)
            .map_err(|_| Damage { fault: "the pack's header is malformed", offset: range.start })?;
        limits::check(count.into(), MAX_OBJECTS, "objects")?;

        let (entries, cache, objects) = Default::default();
        let scratch = scratch.clone();
        let mut pack = Self { reader, hash, scratch, entries, cache, objects, damage: None };
        let mut waiting = UnhashedDeltas::new();
        let scanned = pack.scan(first..end, &mut waiting)?;
        pack.resolve(waiting)?;
        let fault = if scanned != end || pack.entries.len() != count as usize {
            Some("the pack does not hold the objects that it declares")
        } else {
            (!pack.has_checksum(range.start..end)?).then_some("the pack's checksum is wrong")
        };
        Ok((pack, fault.map(|fault| Damage { fault, offset: end })))
    }

    /// Returns where the last entry ends.
    fn scan(&mut self, range: Range<u64>, waiting: &mut UnhashedDeltas) -> Result<u64, Error> {
        let (mut offset, mut searched) = (range.start, 0);
        while offset < range.end && searched < SEARCH_BYTES {
            limits::check(self.entries.len() as u64 + 1, MAX_OBJECTS, "objects")?;
            let result = self.scan_entry(offset, waiting);
            // Entries have no start marker, so after damage any byte may begin the next entry.
            let next = self.note_damage(result)?;
            searched += u64::from(next.is_none());
            offset = next.unwrap_or(offset + 1);
        }
        Ok(offset)
    }

    fn scan_entry(&mut self, offset: u64, waiting: &mut UnhashedDeltas) -> Result<u64, Error> {
        let entry = self.reader.entry(offset, self.hash)?;
        let (number, size) = (self.entries.len() as u32, entry.decompressed_size);
        match self.damage {
            Some(damage) if size > MAX_OBJECT_BYTES => return Err(damage.into()),
            _ => limits::check(size, MAX_OBJECT_BYTES, "bytes in one object")?,
        }
        let mut whole = entry.header.as_kind().map(|kind| (kind, self.hasher(kind, size)));
        let end = self.reader.inflate(&entry, &mut |bytes| {
            whole.iter_mut().for_each(|(_, hasher)| hasher.update(bytes));
            Ok(())
        })?;
        if let Some((kind, hasher)) = whole {
            self.record(hasher, IndexedObject { number, size: size as u32, kind }, offset)?;
        }
        let base = match entry.header {
            Header::RefDelta { base_id } => Some(DeltaBase::Id(base_id)),
            Header::OfsDelta { base_distance } => offset
                .checked_sub(base_distance)
                .and_then(|base| self.entries.binary_search_by_key(&base, |e| e.offset).ok())
                .map(|base| DeltaBase::Entry(base as u32)),
            _ => None,
        };
        waiting.extend(base.map(|base| (base, number)));
        self.entries.push(PackEntry { offset, base: None });
        Ok(end)
    }

    /// Hashes the deltas depth first, so that each base is usually still cached. A delta whose base
    /// is not in the pack stays unknown, which matters only if the commit needs that object.
    fn resolve(&mut self, mut waiting: UnhashedDeltas) -> Result<(), Error> {
        let roots: Vec<_> = (self.objects.iter())
            .filter(|(id, found)| first_delta(&waiting, **id, found.number).is_some())
            .map(|(id, found)| (*id, *found))
            .collect();
        for root in roots {
            let mut chain = vec![root];
            while let Some(&(id, base)) = chain.last() {
                let Some(key @ (_, number)) = first_delta(&waiting, id, base.number) else {
                    chain.pop();
                    continue;
                };
                waiting.remove(&key);
                limits::check(chain.len() as u64, MAX_DELTA_DEPTH, "deltas in a chain")?;
                let result = self.resolve_entry(number, base);
                chain.extend(self.note_damage(result)?);
            }
        }
        Ok(())
    }

    fn resolve_entry(
        &mut self,
        number: u32,
        base: IndexedObject,
    ) -> Result<(ObjectId, IndexedObject), Error> {
        self.entries[number as usize].base = Some(base.number);
        let body = self.load(number as usize)?;
        let mut hasher = self.hasher(base.kind, body.size());
        body.copy(0, body.size(), &mut |bytes| {
            hasher.update(bytes);
            Ok(())
        })?;
        let found = IndexedObject { number, size: body.size() as u32, kind: base.kind };
        Ok((self.record(hasher, found, self.entries[number as usize].offset)?, found))
    }

    fn hasher(&self, kind: Kind, size: u64) -> Hasher {
        let mut hasher = gix_hash::hasher(self.hash);
        hasher.update(&gix_object::encode::loose_header(kind, size));
        hasher
    }

    fn record(
        &mut self,
        hasher: Hasher,
        found: IndexedObject,
        offset: u64,
    ) -> Result<ObjectId, Error> {
        let collision = Damage { fault: "an object is half of a SHA-1 collision", offset };
        let id = hasher.try_finalize().map_err(|_| collision)?;
        self.objects.entry(id).or_insert(found);
        Ok(id)
    }

    fn note_damage<T>(&mut self, result: Result<T, Error>) -> Result<Option<T>, Error> {
        if let Err(Error::CorruptBundle { damage, .. }) = result {
            self.damage.get_or_insert(damage);
            return Ok(None);
        }
        result.map(Some)
    }

    /// Whether `range` is followed by its own hash.
    fn has_checksum(&self, range: Range<u64>) -> Result<bool, Error> {
        let mut hasher = gix_hash::hasher(self.hash);
        let mut buffer = vec![0; CHUNK_BYTES];
        for offset in range.clone().step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(range.end - offset).min(CHUNK_BYTES as u64) as usize];
            self.reader.read_at(offset, chunk)?;
            hasher.update(chunk);
        }
        let mut stated = self.hash.null();
        self.reader.read_at(range.end, stated.as_mut_slice())?;
        Ok(hasher.try_finalize().is_ok_and(|actual| actual == stated))
    }
}

fn first_delta(waiting: &UnhashedDeltas, id: ObjectId, number: u32) -> Option<(DeltaBase, u32)> {
    let first = |base| waiting.range((base, 0)..=(base, u32::MAX)).next().copied();
    first(DeltaBase::Entry(number)).or_else(|| first(DeltaBase::Id(id)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use gix_zlib::{Compression, stream::deflate};

    use super::*;

    #[test]
    fn inflated_bytes_count_against_the_work_limit() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&data::header::encode(data::Version::V2, 1)).unwrap();
        Header::Blob.write_to(1 << 20, &mut file).unwrap();
        let mut zlib = deflate::Write::new(&file, Compression::BEST);
        zlib.write_all(&vec![0; 1 << 20]).and_then(|()| zlib.flush()).unwrap();
        (&file).write_all(&[0; 20]).unwrap();
        let index = |limit| {
            let (range, work) = (0..file.metadata().unwrap().len(), Budget::new(limit, "bytes"));
            Pack::index(file.try_clone().unwrap(), range, gix_hash::Kind::Sha1, &"".into(), work)
        };
        assert_eq!(index(2 << 20).unwrap().0.objects.len(), 1);
        assert!(matches!(index(1 << 19), Err(Error::TooLarge { limit: 0x80000, .. })));
    }
}
