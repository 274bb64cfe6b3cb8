//! Opens a verified `.deb`, which is an `ar` archive of two tar archives.

use std::io::{self, BufReader, Read};

use flate2::bufread::GzDecoder;
use liblzma::bufread::XzDecoder;

const BUFFER_BYTES: usize = 256 << 10;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// Calls `unpack` with the package's `postinst` script, which may be empty, and with the tar archive
/// of its files.
pub fn read<T>(deb: impl Read, unpack: impl FnOnce(Vec<u8>, &mut dyn Read) -> T) -> io::Result<T> {
    let (mut archive, mut script) = (ar::Archive::new(deb), Vec::new());
    while let Some(member) = archive.next_entry() {
        let member = member?;
        let name = String::from_utf8_lossy(member.header().identifier()).into_owned();
        if let Some(compression) = name.strip_prefix("control.tar") {
            for file in tar::Archive::new(decompress(member, compression)?).entries()? {
                let file = file?;
                if file.path_bytes().ends_with(b"/postinst") {
                    file.take(MAX_SCRIPT_BYTES).read_to_end(&mut script)?;
                }
            }
        } else if let Some(compression) = name.strip_prefix("data.tar") {
            return Ok(unpack(script, &mut decompress(member, compression)?));
        }
    }
    Err(io::Error::other("it has no files"))
}

fn decompress<'a>(input: impl Read + 'a, ending: &str) -> io::Result<impl Read + 'a> {
    let input = BufReader::with_capacity(BUFFER_BYTES, input);
    let plain: Box<dyn Read> = match ending {
        "" => Box::new(input),
        ".gz" => Box::new(GzDecoder::new(input)),
        ".xz" => Box::new(XzDecoder::new(input)),
        _ => return Err(io::Error::other(format!("the compression {ending} is not supported"))),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, plain))
}
