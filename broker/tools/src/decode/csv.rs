//! Reads every row of a table, in the encodings and with the separators that spreadsheets write.

use std::{fs, io::Read};

use anyhow::{Result, bail, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder};
use encoding_rs::{Encoding, WINDOWS_1252};
use stillmade_formats::media::{Facts, MediaType};

use crate::decoder::{Content, Decoder, Parts, hash, other_format};

const MAX_ROWS: usize = 1 << 25;
const MAX_ROW_BYTES: u64 = 16 << 20;
/// Of two separators that fit equally well, the later one wins. Cells with decimal commas can make
/// a comma fit as well as the true separator does.
const SEPARATORS: [u8; 4] = *b"|,;\t";
const SAMPLE_BYTES: usize = 1 << 16;
/// The library closes a quote that is open at the end of the file. A row that is added behind the
/// file shows such a quote, because it then becomes part of the last cell.
const END_ROW: &[u8] = b"\n\0";

pub const DECODER: Decoder = Decoder {
    decode,
    has_signature: false,
    content: Content::Parts(|path| Ok(Parts { name: "rows", hashes: read(path)?.0 })),
};

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let (rows, columns) = read(path)?;
    Ok(Facts { rows: Some(rows.len() as u64), columns: Some(columns as u64), ..Facts::default() })
}

/// Returns a hash of each row, and the most cells in any row.
fn read(path: &str) -> Result<(Vec<u64>, usize)> {
    let text = to_text(fs::read(path)?)?;
    let (separator, table) = match text.as_bytes() {
        // Excel reads and writes this line.
        [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', rest @ ..] => (*separator, rest),
        table => (find_separator(table), table),
    };
    // The library keeps eight bytes for each cell of a row.
    let longest = table.split(|it| matches!(it, b'\r' | b'\n')).map(<[u8]>::len).max().unwrap_or(0);
    ensure!(longest as u64 <= MAX_ROW_BYTES, "a row has more than {MAX_ROW_BYTES} bytes");
    let (mut reader, mut row) = (reader(separator, table.chain(END_ROW)), ByteRecord::new());
    let (mut rows, mut columns) = (Vec::new(), 0);
    while reader.read_byte_record(&mut row)? {
        if row.as_slice() == &END_ROW[1..] {
            return Ok((rows, columns));
        }
        ensure!(rows.len() < MAX_ROWS, "it has more than {MAX_ROWS} rows");
        rows.push(row.iter().fold(0, |cells, cell| hash((cells, cell))));
        columns = columns.max(row.len());
    }
    bail!("it is truncated: a quote in row {} is never closed", rows.len())
}

fn to_text(bytes: Vec<u8>) -> Result<String> {
    let other = other_format(&bytes);
    let text = match Encoding::for_bom(&bytes) {
        Some((encoding, _)) => {
            let (text, is_malformed) = encoding.decode_with_bom_removal(&bytes);
            ensure!(!is_malformed, "it is truncated, or not valid {}", encoding.name());
            text.into_owned()
        }
        None => String::from_utf8(bytes)
            .unwrap_or_else(|error| WINDOWS_1252.decode(error.as_bytes()).0.into_owned()),
    };
    match (text.bytes().find(|byte| *byte < b'\t'), other) {
        (None, _) => Ok(text),
        (Some(_), Some(error)) => Err(error),
        (Some(byte), None) => bail!("it has the byte {byte}, so it is binary or unmarked UTF-16"),
    }
}

/// Picks the separator that splits the most rows as it splits the first.
fn find_separator(table: &[u8]) -> u8 {
    let fit = |separator: &u8| {
        let rows = reader(*separator, &table[..table.len().min(SAMPLE_BYTES)]).into_byte_records();
        let cells = Vec::from_iter(rows.flatten().map(|row| row.len()));
        let split = cells.iter().filter(|it| **it > 1);
        (split.clone().filter(|it| **it == cells[0]).count(), split.count(), cells.first().copied())
    };
    SEPARATORS.into_iter().filter(|it| fit(it).0 > 0).max_by_key(fit).unwrap_or_else(|| {
        // A title above the table has no separator.
        SEPARATORS.into_iter().filter(|it| fit(it).1 > 1).max_by_key(fit).unwrap_or(b',')
    })
}

fn reader<T: Read>(separator: u8, table: T) -> Reader<T> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(table)
}
