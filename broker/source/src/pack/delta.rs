//! Rebuilds an object from a base and a delta, as gitformat-pack(5) specifies.

use std::io::{ErrorKind, Read};

use super::body::{self, ObjectBody};
use crate::{
    error::{Damage, Error},
    limits::{self, Budget, MAX_OBJECT_BYTES},
    scratch::Scratch,
};

/// Each instruction costs this much of the work budget, so that many tiny instructions cannot keep
/// the broker busy for long.
const MEMORY_STEP_BYTES: u64 = 32;
const SCRATCH_STEP_BYTES: u64 = 2048;

/// Applies `delta` to `base`. `offset` is the delta's position in the bundle, for error messages.
pub fn apply(
    base: &ObjectBody,
    delta: ObjectBody,
    offset: u64,
    scratch: &Scratch,
    work: &mut Budget,
) -> Result<ObjectBody, Error> {
    let damage = Damage { fault: "a delta is malformed", offset };
    let mut delta = Instructions { input: delta.into_reader()?, damage };
    let (base_size, size) = (delta.size()?, delta.size()?);
    if base_size != base.size() {
        return Err(damage.into());
    }
    limits::check(size, MAX_OBJECT_BYTES, "bytes in one object")?;
    work.spend(size)?;
    let mut result = ObjectBody::new(size, scratch)?;
    let in_memory = matches!((base, &result), (ObjectBody::Memory(_), ObjectBody::Memory(_)));
    let mut literal = [0; 0x7f];
    while result.size() < size {
        work.spend(if in_memory { MEMORY_STEP_BYTES } else { SCRATCH_STEP_BYTES })?;
        let room = size - result.size();
        match delta.byte()? {
            length @ 1..=0x7f if u64::from(length) <= room => {
                let literal = &mut literal[..length.into()];
                delta.read(literal)?;
                result.append(literal)?;
            }
            flags @ 0x80.. => {
                let start = delta.number(flags & 0xf)?;
                let length = Some(delta.number(flags >> 4 & 0x7)?).filter(|length| *length != 0);
                let length = length.unwrap_or(0x10000);
                if length > room || start + length > base_size {
                    return Err(damage.into());
                }
                base.copy(start, start + length, &mut |bytes| result.append(bytes))?;
            }
            _ => return Err(damage.into()),
        }
    }
    match delta.input.read(&mut [0]).map_err(body::failed)? {
        0 => Ok(result),
        _ => Err(damage.into()),
    }
}

struct Instructions<R> {
    input: R,
    damage: Damage,
}

impl<R: Read> Instructions<R> {
    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.damage.into(),
            _ => body::failed(error),
        })
    }

    fn byte(&mut self) -> Result<u8, Error> {
        let mut byte = [0];
        self.read(&mut byte)?;
        Ok(byte[0])
    }

    /// Reads a size that is stored as seven bits in each byte, lowest bits first.
    fn size(&mut self) -> Result<u64, Error> {
        let mut size = 0;
        for shift in (0..63).step_by(7) {
            let byte = self.byte()?;
            size |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(size);
            }
        }
        Err(self.damage.into())
    }

    /// A little-endian number, of which only the bytes marked in `present` are stored.
    fn number(&mut self, present: u8) -> Result<u64, Error> {
        let mut number = 0;
        for place in (0..4).filter(|place| present >> place & 1 == 1) {
            number |= u64::from(self.byte()?) << (8 * place);
        }
        Ok(number)
    }
}
