//! Finds a job's progress in what the job prints.

use stillmade_protocol::worker::Frames;

/// A line such as `stillmade-progress 3/10` reports progress.
const MARKER: &str = "stillmade-progress ";
const MAX_LINE_BYTES: usize = 64;

/// Reads one stream, which arrives in pieces of any size.
#[derive(Default)]
pub struct ProgressReader {
    /// The start of the line that has not ended yet.
    line: Vec<u8>,
}

impl ProgressReader {
    /// Returns the last report that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Option<Frames> {
        let mut latest = None;
        for piece in bytes.split_inclusive(|it| *it == b'\n') {
            self.line.extend(piece.iter().take(MAX_LINE_BYTES - self.line.len()));
            if piece.ends_with(b"\n") {
                latest = parse(&self.line).or(latest);
                self.line.clear();
            }
        }
        latest
    }
}

fn parse(line: &[u8]) -> Option<Frames> {
    let numbers = line.strip_prefix(MARKER.as_bytes())?.strip_suffix(b"\n")?;
    let (done, total) = str::from_utf8(numbers).ok()?.trim().split_once('/')?;
    // JavaScript holds every 32-bit number exactly.
    let [done, total] = [done, total].map(|it| it.parse::<u32>().ok().map(u64::from));
    Some(Frames { done: done?, total: total? }).filter(|it| it.total > 0 && it.done <= it.total)
}

#[test]
fn only_a_whole_and_possible_report_counts() {
    let mut reader = ProgressReader::default();
    assert_eq!(
        reader.push(b"stillmade-progress 1/9\nx\nstillmade-prog"),
        Some(Frames { done: 1, total: 9 })
    );
    assert_eq!(reader.push(b"ress 2/1"), None);
    assert_eq!(reader.push(b"0\r\n"), Some(Frames { done: 2, total: 10 }));
    let long = format!("stillmade-progress 1/2{}3\n", " ".repeat(99));
    for bad in [
        "stillmade-progress 3/2\n",
        "stillmade-progress 0/0\n",
        "a stillmade-progress 1/2\n",
        &long,
    ] {
        assert_eq!(reader.push(bad.as_bytes()), None, "{bad}");
    }
}
