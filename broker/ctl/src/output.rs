//! Prints results to standard output, and progress to standard error.
//!
//! A failed write must not interrupt a job, so the failure is reported only when the command ends.

use std::{
    io::{self, IsTerminal, Write},
    sync::OnceLock,
};

use serde::Serialize;

static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the result as JSON, if `--json` was given.
    pub fn document(self, document: &impl Serialize) {
        if self.json {
            print(&(pretty(document) + "\n"));
        }
    }

    /// Prints the result as text, unless `--json` was given.
    pub fn text(self, text: &str) {
        if !self.json {
            print(text);
        }
    }

    /// Prints the result in aligned columns, unless `--json` was given.
    pub fn table<const N: usize>(
        self,
        heading: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        for row in &rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.text(&format!("{}\n", cells.collect::<String>().trim_end()));
        }
    }

    pub fn log(self, text: &str) {
        let _ = write(io::stderr(), text);
    }

    pub fn note(self, line: impl AsRef<str>) {
        self.log(&format!("{}\n", line.as_ref()));
    }
}

/// Returns the error if part of the result could not be written. A broken pipe does not count,
/// because a reader such as `head` closes the pipe on purpose.
pub fn write_error() -> Option<&'static io::Error> {
    WRITE_ERROR.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

fn print(text: &str) {
    if let Err(error) = write(io::stdout(), text) {
        let _ = WRITE_ERROR.set(error);
    }
}

/// Formats a number with its noun, as in "1 job" or "2 jobs". The plural is always made with an s.
pub fn counted(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Formats a number of bytes for a person, as in "1.5 GiB".
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}

pub fn pretty(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("the protocol's types are JSON")
}

/// Escapes control characters on a terminal, so that a job's output cannot control the terminal.
/// Files and pipes get the text unchanged.
fn write(mut stream: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    let text = if stream.is_terminal() { &escape_controls(text) } else { text };
    stream.write_all(text.as_bytes()).and_then(|()| stream.flush())
}

pub fn escape_controls(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            _ if c.is_control() && !"\n\r\t".contains(c) => {
                shown += &format!("\\u{:04x}", c as u32)
            }
            _ => shown.push(c),
        }
    }
    shown
}
