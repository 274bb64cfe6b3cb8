//! Prints results to standard output, and progress to standard error.
//!
//! A command prints its result both with [`document`] and as text, and `--json` decides which of the
//! two appears. A failed write must not interrupt a job, so the failure is reported only when the
//! command ends.

use std::{
    io::{self, IsTerminal, Write},
    sync::OnceLock,
};

use serde::Serialize;

use crate::progress;

static IS_JSON: OnceLock<bool> = OnceLock::new();
static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Prints a line of the result as `println!` would, unless `--json` was given.
macro_rules! say {
    ($($format:tt)*) => { $crate::output::text(&(format!($($format)*) + "\n")) };
}

/// Prints a line of progress or advice, as `eprintln!` would.
macro_rules! note {
    ($($format:tt)*) => { $crate::output::log(&(format!($($format)*) + "\n")) };
}

pub(crate) use {note, say};

pub fn set_json(is_json: bool) {
    IS_JSON.set(is_json).expect("the arguments are parsed once");
}

pub fn is_json() -> bool {
    IS_JSON.get() == Some(&true)
}

/// Prints the result as JSON, if `--json` was given.
pub fn document(document: &impl Serialize) {
    if is_json() {
        print(&pretty(document));
    }
}

/// Prints the result as text, unless `--json` was given.
pub fn text(text: &str) {
    if !is_json() {
        print(text);
    }
}

/// Prints text to standard error.
pub fn log(text: &str) {
    progress::print_above(text, |text| drop(write(io::stderr(), text)));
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

/// A result in aligned columns, with a row for each item.
pub struct Table<'a, T> {
    items: &'a [T],
    /// The heading and the rows, as far as their columns have been added.
    lines: Vec<String>,
}

impl<'a, T> Table<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, lines: vec![String::new(); 1 + items.len()] }
    }

    pub fn column<C: ToString>(mut self, heading: &str, cell: impl Fn(&'a T) -> C) -> Self {
        let mut cells = vec![heading.to_owned()];
        cells.extend(self.items.iter().map(|item| cell(item).to_string()));
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in self.lines.iter_mut().zip(cells) {
            *line += &format!("{cell:width$}  ");
        }
        self
    }

    pub fn print(self) {
        self.lines.iter().for_each(|line| text(&format!("{}\n", line.trim_end())));
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

pub fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "yes" } else { "no" }
}

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}

/// Returns the interface's name for a value of one of its enums.
pub fn wire_name(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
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

/// Formats indented JSON, with a final newline.
pub fn pretty(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("the protocol's types are JSON") + "\n"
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
        if c.is_control() && !"\n\r\t".contains(c) {
            shown += &format!("\\u{:04x}", c as u32);
        } else {
            shown.push(c);
        }
    }
    shown
}
