//! Decodes a JPEG in full, with the decoder of libjpeg-turbo as MozJPEG ships it.

use std::{ffi::CStr, fs, io::Cursor, ptr};

use anyhow::{Result, bail};
use image::DynamicImage;
// No Rust code calls this crate, but the crate links the library that `libjpeg.c` calls.
use mozjpeg_sys as _;
use stillmade_formats::media::{Facts, MediaType};

use crate::{
    decoder::{Content, Decoder},
    frame::{self, Frame, Frames},
    orientation::Orientation,
};

/// A progressive image takes up to eight bytes for each pixel while it is decoded.
const MAX_PIXELS: usize = 100_000_000;

/// Mirrors `struct report` in `libjpeg.c`.
#[repr(C)]
struct JpegReport {
    width: u32,
    height: u32,
    fault: [u8; 256],
}

pub const DECODER: Decoder =
    Decoder { decode, has_signature: true, content: Content::Frames(frames) };

fn decode(_: MediaType, path: &str) -> Result<Facts> {
    let bytes = &fs::read(path)?;
    Ok(orientation(bytes).add_to(frame::size_facts(read(bytes, None)?)))
}

fn frames(path: &str) -> Result<Frames> {
    Ok(frame::only(Frame::still(image(&fs::read(path)?)?)))
}

pub fn image(bytes: &[u8]) -> Result<DynamicImage> {
    let size = read(bytes, None)?;
    let mut rgb = vec![0; size.0 as usize * size.1 as usize * 3];
    read(bytes, Some(&mut rgb))?;
    Ok(orientation(bytes).show(frame::of_bytes(size, 3, rgb)?))
}

fn orientation(bytes: &[u8]) -> Orientation {
    let exif = Orientation::exif_reader().read_from_container(&mut Cursor::new(bytes));
    Orientation::from_exif(exif).unwrap_or_default()
}

/// Returns the width and the height. If `rgb` is given, it receives three bytes for each pixel.
#[expect(unsafe_code, reason = "libjpeg is a C library")]
fn read(bytes: &[u8], rgb: Option<&mut [u8]>) -> Result<(u32, u32)> {
    unsafe extern "C" {
        fn stillmade_read_jpeg(
            bytes: *const u8,
            length: usize,
            max_pixels: u64,
            rgb: *mut u8,
            report: *mut JpegReport,
        );
    }
    let (rgb, max_pixels) =
        rgb.map_or((ptr::null_mut(), MAX_PIXELS), |rgb| (rgb.as_mut_ptr(), rgb.len() / 3));
    let mut report = JpegReport { width: 0, height: 0, fault: [0; _] };
    // SAFETY: The function reads only `bytes`, and keeps no pointer. It refuses an image of more
    // than `max_pixels` before it writes to `rgb`, which has room for that many.
    unsafe {
        stillmade_read_jpeg(bytes.as_ptr(), bytes.len(), max_pixels as u64, rgb, &raw mut report);
    }
    match CStr::from_bytes_until_nul(&report.fault).expect("snprintf ends it with a NUL") {
        fault if fault.is_empty() => Ok((report.width, report.height)),
        fault => bail!("{}", fault.to_string_lossy()),
    }
}
