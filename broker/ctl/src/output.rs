//! Standard output carries the result, and standard error the progress.
//!
//! Errors in writing are ignored: a reader that has gone, as after `| head`, changes no job.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// The result, for a program.
    pub fn document(self, document: &impl Serialize) {
        if self.json {
            write(io::stdout(), &(pretty(document) + "\n"));
        }
    }

    /// The result, for a person.
    pub fn text(self, text: &str) {
        if !self.json {
            write(io::stdout(), text);
        }
    }

    pub fn log(self, text: &str) {
        write(io::stderr(), text);
    }

    pub fn note(self, line: impl AsRef<str>) {
        self.log(&format!("{}\n", line.as_ref()));
    }
}

pub fn pretty(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("the protocol's types are JSON")
}

/// A job's text must not command the terminal. Files and pipes get it unchanged.
fn write(mut stream: impl Write + IsTerminal, text: &str) {
    let text = if stream.is_terminal() { &inert(text) } else { text };
    let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
}

fn inert(text: &str) -> String {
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
