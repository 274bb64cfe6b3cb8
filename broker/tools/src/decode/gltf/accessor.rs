//! Reads the numbers of a glTF accessor. The library's own reader does not check its bounds, and
//! knows only the types of an unquantised mesh.

use anyhow::{Context, Result, ensure};
use gltf::{
    Accessor,
    accessor::{DataType, sparse::IndexType},
    buffer::View,
};

use super::Buffers;

/// A number takes eight bytes here, and an accessor without a buffer could claim any count.
const MAX_NUMBERS: usize = 1 << 25;
const OUT_OF_BOUNDS: &str = "it reaches past the end of its buffer";

pub fn view_bytes<'a>(view: &View, buffers: &'a Buffers) -> Result<&'a [u8]> {
    let bytes = buffers[view.buffer().index()].get(view.offset()..);
    bytes.and_then(|it| it.get(..view.length())).context(OUT_OF_BOUNDS)
}

/// Returns the components of all elements, one element after another.
pub fn read(accessor: &Accessor, buffers: &Buffers) -> Result<Vec<f64>> {
    let (width, kind) = (accessor.dimensions().multiplicity(), accessor.data_type());
    ensure!(accessor.count() <= MAX_NUMBERS / width, "it has more than {MAX_NUMBERS} numbers");
    let mut numbers = match accessor.view() {
        Some(view) => elements(&view, accessor.offset(), accessor.count(), (width, kind), buffers)?,
        None => vec![0.0; accessor.count() * width],
    };
    if let Some(sparse) = accessor.sparse() {
        ensure!(sparse.count() <= accessor.count(), "it replaces more elements than it has");
        let (indices, values, count) = (sparse.indices(), sparse.values(), sparse.count());
        let index_kind = match indices.index_type() {
            IndexType::U8 => DataType::U8,
            IndexType::U16 => DataType::U16,
            IndexType::U32 => DataType::U32,
        };
        let indices = elements(&indices.view(), indices.offset(), count, (1, index_kind), buffers)?;
        let values = elements(&values.view(), values.offset(), count, (width, kind), buffers)?;
        for (index, value) in indices.into_iter().zip(values.chunks(width)) {
            let element = numbers.chunks_mut(width).nth(index as usize);
            element.context("it replaces an element that it does not have")?.copy_from_slice(value);
        }
    }
    let full = match kind {
        DataType::I8 => 127.0,
        DataType::U8 => 255.0,
        DataType::I16 => 32_767.0,
        DataType::U16 => 65_535.0,
        DataType::U32 | DataType::F32 => return Ok(numbers),
    };
    if accessor.normalized() {
        numbers.iter_mut().for_each(|number| *number = (*number / full).max(-1.0));
    }
    Ok(numbers)
}

fn elements(
    view: &View,
    offset: usize,
    count: usize,
    (width, kind): (usize, DataType),
    buffers: &Buffers,
) -> Result<Vec<f64>> {
    let bytes = view_bytes(view, buffers)?.get(offset..).context(OUT_OF_BOUNDS)?;
    let (element_bytes, mut numbers) = (width * kind.size(), Vec::new());
    for index in 0..count {
        let start = index * view.stride().unwrap_or(element_bytes);
        let element = bytes.get(start..start + element_bytes).context(OUT_OF_BOUNDS)?;
        numbers.extend(element.chunks(kind.size()).map(|stored| {
            let bits = stored.iter().rfold(0, |bits, byte| bits << 8 | u32::from(*byte));
            match kind {
                DataType::I8 => f64::from(bits as i8),
                DataType::I16 => f64::from(bits as i16),
                DataType::F32 => f64::from(f32::from_bits(bits)),
                _ => f64::from(bits),
            }
        }));
    }
    Ok(numbers)
}
