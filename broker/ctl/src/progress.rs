//! Shows a live line at the bottom of a terminal: a bar if the step's size is known, and otherwise a
//! spinner. Nothing is shown if standard error is no terminal.

use std::{cell::RefCell, mem, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use stillmade_protocol::worker::{Frames, PACKAGES_STAGE};

use crate::output;

const TICK: Duration = Duration::from_millis(120);
const SPINNER: &str = "{spinner} {msg} {elapsed}";
const BYTES: &str = "{msg} [{wide_bar}] {bytes} of {total_bytes}, {elapsed}";
const FILES: &str = "{msg} [{wide_bar}] {pos} of {len} files, {elapsed}";
const FRAMES: &str = "{msg} [{wide_bar}] {pos} of {len} frames, {elapsed}";
const STEPS: &str = "{msg} [{wide_bar}] {pos} of {len}, {elapsed}";
/// A log that never ends its line must not be held back for ever.
const MAX_HELD_BYTES: usize = 4096;

thread_local! {
    /// The bar that is on the screen, and the start of a line of log that waits for its end.
    static SHOWN: RefCell<Option<(ProgressBar, String)>> = const { RefCell::new(None) };
}

/// The live line of one step. Dropping it clears the line, and only one can exist at a time.
pub struct LiveLine(());

impl LiveLine {
    pub fn start(step: &str) -> Self {
        let bar = ProgressBar::new_spinner().with_style(style(SPINNER));
        if !bar.is_hidden() {
            bar.set_message(output::escape_controls(step));
            bar.enable_steady_tick(TICK);
            SHOWN.set(Some((bar, String::new())));
        }
        Self(())
    }

    pub fn advance(&self, Frames { done, total }: Frames) {
        SHOWN.with_borrow(|shown| {
            let Some((bar, _)) = shown else { return };
            if bar.length().is_none() {
                bar.set_style(style(match &*bar.message() {
                    PACKAGES_STAGE => BYTES,
                    "download" => FILES,
                    "render" => FRAMES,
                    _ => STEPS,
                }));
            }
            bar.set_length(total);
            bar.set_position(done);
        });
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        clear();
    }
}

/// Removes any live line, and prints the text that was held back for it.
pub fn clear() {
    if let Some((bar, held)) = SHOWN.take() {
        bar.finish_and_clear();
        output::log(&held);
    }
}

/// Has `write` print text above any live line. The live line would overwrite an unfinished line, so
/// that part is held back until its end comes.
pub fn print_above(text: &str, write: impl FnOnce(&str)) {
    SHOWN.with_borrow_mut(|shown| {
        let Some((bar, held)) = shown else { return write(text) };
        held.push_str(text);
        if held.len() - held.rfind('\n').unwrap_or(0) > MAX_HELD_BYTES {
            held.push('\n');
        }
        if let Some(end) = held.rfind('\n') {
            let unfinished = held.split_off(end + 1);
            bar.suspend(|| write(&mem::replace(held, unfinished)));
        }
    });
}

fn style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    style.progress_chars("=> ").tick_chars("|/-\\ ")
}
