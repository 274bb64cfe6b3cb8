//! Tells damage from harmless complaints in FFmpeg's log.
//!
//! FFmpeg goes on after most faults and exits 0, so its log is the only evidence of them. The level
//! of a message says little: it logs errors about metadata, and hides lost pixels at lower levels.

use std::io::BufRead;

/// The value of `-loglevel` that gives the lines that [`Complaints::read`] expects.
pub const LOG_LEVEL: &str = "repeat+level+info";

const SIGNS_OF_TRUNCATION: [&str; 3] = ["partial file", "ended prematurely", "moov atom not found"];

/// FFmpeg logs these phrases below the error level, though a picture or a packet is lost.
const QUIET_SIGNS_OF_DAMAGE: [&str; 3] =
    ["concealing", "Packet corrupt", "Skipping invalid undecodable NALU"];

/// Most of an MP4's header is metadata, such as chapters, covers and tags. Of the errors that the
/// demuxer survives while it reads the header, only these lose samples or their times.
const SIGNS_OF_A_DAMAGED_INDEX: [&str; 9] = [
    "wrong sample count",
    "wrong chunk count",
    "unaligned chunk",
    "is too large",
    "Cannot add",
    "Failed to add index entry",
    "missing mandatory atoms",
    "error opening alias",
    "Invalid mdhd time scale",
];

/// Any other error refuses a file, unless it has one of these phrases.
const HARMLESS: [&str; 16] = [
    // Metadata in Motion JPEG, which webcams write carelessly.
    "unable to decode APP fields",
    "decode_app parser read over the end",
    "EXIF data",
    // Metadata and timing hints in H.264 and HEVC. The container has the times that count.
    "SEI",
    "buffering period",
    "recovery_frame_cnt",
    "time_scale/num_units_in_tick",
    "Overread VUI",
    // A clip that was cut without re-encoding lets go of pictures from before its start.
    "mmco: unref short failure",
    "exceeds max (",
    // DivX and Xvid set a flag that the decoder corrects.
    "low_delay flag set incorrectly",
    // This message comes from the parser, which only works out durations. The decoder reports real
    // damage.
    "Error parsing Opus packet header",
    // Matroska's tags, attachments and aids to seeking.
    "Duplicate element",
    "Too many level1 elements",
    "incomplete attachment",
    "keyframes not correctly marked",
];

/// What one run of ffprobe has logged.
#[derive(Default)]
pub struct Complaints {
    /// Why the file is refused, however ffprobe ended.
    pub damage: Option<String>,
    /// The first error explains why ffprobe itself failed, if it did.
    pub first_error: Option<String>,
}

/// A line such as `[h264 @ 0x5581] [error] no frame!`.
struct LogLine<'a> {
    /// The demuxer or decoder that logged it, if any did.
    source: Option<&'a str>,
    is_error: bool,
    text: &'a str,
}

impl Complaints {
    /// Reads the log to its end, so that ffprobe never waits for room in the pipe.
    pub fn read(log: impl BufRead) -> Self {
        let (mut truncation, mut complaints, mut is_opening) = (None, Self::default(), true);
        for line in log.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            let Some(message) = LogLine::parse(&line) else { continue };
            let text = message.text;
            let refusal = || format!("FFmpeg cannot decode it: {text}");
            // ffprobe describes the file once it has opened it.
            is_opening &= !text.starts_with("Input #0");
            if message.is_error {
                complaints.first_error.get_or_insert_with(refusal);
            }
            if message.is_error && message.has_any(&SIGNS_OF_TRUNCATION) {
                truncation.get_or_insert_with(|| format!("it is truncated: {text}"));
            } else if message.shows_damage(is_opening) {
                complaints.damage.get_or_insert_with(refusal);
            }
        }
        // Truncation also damages the last frame, and that complaint comes first.
        Self { damage: truncation.or(complaints.damage), ..complaints }
    }
}

impl<'a> LogLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (mut source, mut rest) = (None, line);
        loop {
            let (tag, text) = rest.strip_prefix('[')?.split_once("] ")?;
            let Some((name, _address)) = tag.split_once(" @ ") else {
                let is_error = matches!(tag, "error" | "fatal" | "panic");
                return Some(Self { source, is_error, text });
            };
            (source, rest) = (Some(name), text);
        }
    }

    fn has_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.text.contains(phrase))
    }

    fn shows_damage(&self, is_opening: bool) -> bool {
        let is_from = |demuxer| self.source.is_some_and(|it| it.starts_with(demuxer));
        if is_opening && !is_from("mov,") && !is_from("matroska,") {
            // To open a file, FFmpeg tries the start of every stream, even a cover's or a subtitle's.
            // Ignoring these complaints loses nothing, because FFmpeg repeats any complaint about
            // the pictures or the sound when it decodes them in full.
            false
        } else if !self.is_error {
            // A line without a source may be quoting the file's own title.
            self.source.is_some() && self.has_any(&QUIET_SIGNS_OF_DAMAGE)
        } else if is_opening && is_from("mov,") {
            self.has_any(&SIGNS_OF_A_DAMAGED_INDEX)
        } else {
            !self.has_any(&HARMLESS)
        }
    }
}
