//! Makes up values and edits that no package can know in advance. Each keeps the shape of one that a
//! case has, because few programs accept just any text.

use std::{iter::repeat_with, ops::Range};

use serde_json::{Value, json};
use stillmade_package::PortType;
use stillmade_protocol::worker::{InputStep, Recording};

use crate::pattern::pattern;

const MAX_PLACES: usize = 6;
const MAX_WORDS_SEARCHED: usize = 10_000;
const WORD_LETTERS: usize = 8;
/// The first is above the sizes of the usual small buffers, and the second above that of a page.
pub const LONG_LENGTHS: [usize; 2] = [300, 5000];
/// The search for the longest value that a program takes halves its range this many times.
const MAX_HALVINGS: usize = 3;
pub const ENDINGS: [&str; 2] = ["a", "b"];
/// Each has letters of two and of three bytes, and no ASCII.
pub const NON_ASCII: [&str; 2] = ["éß世", "ñø語"];
const DRAG_SHIFT_PIXELS: Range<u16> = 5..30;

/// A text or JSON value, and one of its words, which can be replaced.
#[derive(Clone)]
pub struct WordPlace {
    kind: PortType,
    text: String,
    word: Range<usize>,
}

impl WordPlace {
    /// Lists some of a value's words: the first, the last, and others at random. Many of them will be
    /// keywords, so the caller tries each in turn.
    pub fn all_in(kind: PortType, value: &Value) -> Vec<Self> {
        let text = stillmade_package::argument::text_of(kind, value);
        let mut words = Vec::from_iter(
            pattern("[A-Za-z0-9]+").find_iter(&text).take(MAX_WORDS_SEARCHED).map(|it| it.range()),
        );
        let ends = [(!words.is_empty()).then(|| words.remove(0)), words.pop()];
        fastrand::shuffle(&mut words);
        let at_end = text.len()..text.len();
        let words = ends.into_iter().flatten().chain(words).chain([at_end]).take(MAX_PLACES);
        words.map(|word| Self { kind, text: text.clone(), word }).collect()
    }

    /// Returns a new word of the same sort as the old, so that a number stays a number, and a colour a
    /// colour.
    pub fn fresh_word(&self) -> String {
        let old = &self.text[self.word.clone()];
        let like_old = |digit: fn() -> char| {
            let words = repeat_with(|| String::from_iter(repeat_with(digit).take(old.len())));
            words.into_iter().find(|it| it != old).expect("there is no last word")
        };
        match old.as_bytes() {
            [_, ..] if old.bytes().all(|it| it.is_ascii_digit()) => {
                like_old(|| fastrand::char('1'..='9'))
            }
            [_, _, _, ..] if old.bytes().all(|it| it.is_ascii_hexdigit()) => {
                like_old(|| fastrand::digit(16))
            }
            _ => letters(WORD_LETTERS),
        }
    }

    /// Returns `None` if the result is no JSON, where it has to be.
    pub fn with(&self, word: &str) -> Option<Value> {
        let text = [&self.text[..self.word.start], word, &self.text[self.word.end..]].concat();
        if self.kind == PortType::Text {
            Some(text.into())
        } else {
            serde_json::from_str(&text).ok()
        }
    }
}

/// Proposes each of [`LONG_LENGTHS`]. Once one is rejected, it closes in on the program's own limit,
/// because an adapter may cut its input anywhere below that.
#[derive(Default)]
pub struct LengthSearch {
    pub longest_accepted: usize,
    rejected: Option<usize>,
    halvings: usize,
}

impl LengthSearch {
    pub fn next_length(&self) -> Option<usize> {
        match self.rejected {
            None => LONG_LENGTHS.into_iter().find(|it| *it > self.longest_accepted),
            Some(rejected) => {
                (self.halvings < MAX_HALVINGS).then(|| self.longest_accepted.midpoint(rejected))
            }
        }
    }

    pub fn note(&mut self, length: usize, is_accepted: bool) {
        self.halvings += usize::from(self.rejected.is_some());
        match is_accepted {
            true => self.longest_accepted = length,
            false => self.rejected = Some(length),
        }
    }
}

pub fn letters(count: usize) -> String {
    repeat_with(fastrand::lowercase).take(count).collect()
}

/// Returns `count` words, each after a space.
pub fn words(count: usize) -> String {
    repeat_with(|| format!(" {}", letters(fastrand::usize(2..WORD_LETTERS)))).take(count).collect()
}

/// Returns a number between those that are `known` to be valid, or near them if there is no room.
pub fn fresh_number(kind: PortType, known: &[f64]) -> Value {
    let low = known.iter().copied().reduce(f64::min).unwrap_or(0.0);
    let high = known.iter().copied().reduce(f64::max).unwrap_or(0.0);
    let between = || low + fastrand::f64() * (high - low);
    if kind == PortType::Integer {
        let mut tries = repeat_with(between).take(32).map(f64::round);
        let found = tries.find(|it| !known.contains(it));
        return json!(found.unwrap_or(high + f64::from(fastrand::u8(1..=4))) as i64);
    }
    let number = if high > low { between() } else { (high + 1.0) * (0.5 + fastrand::f64() / 3.0) };
    json!((number * 1000.0).round() / 1000.0)
}

/// Moves the end of each drag a little, and adds letters to a text of several words. Clicks and single
/// words stay, because they may be aimed at a button or be a command.
pub fn vary_edit(recording: &mut Recording) {
    let is_held = |step: &InputStep| step.buttons.is_some_and(|it| it > 0);
    let (mut start, shift) = (None, [(); 2].map(|()| fastrand::u16(DRAG_SHIFT_PIXELS)));
    let mut has_moved = false;
    for step in &mut recording.steps {
        if let Some(text) = step.text.as_mut() {
            let place = text.trim().contains(' ').then(|| text.trim_end().len());
            place.into_iter().for_each(|end| text.insert_str(end, &letters(WORD_LETTERS)));
        }
        let (is_held, Some(x), Some(y)) = (is_held(step), &mut step.x, &mut step.y) else {
            continue;
        };
        has_moved |= is_held && *start.get_or_insert((*x, *y)) != (*x, *y);
        if has_moved {
            (*x, *y) = (x.saturating_sub(shift[0]), y.saturating_sub(shift[1]));
        }
        if !is_held {
            (start, has_moved) = (None, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::original::gesture;

    #[test]
    fn a_fresh_word_is_of_the_sort_that_it_replaces() {
        let fresh = |kind, value: Value| {
            let places = WordPlace::all_in(kind, &value).into_iter();
            Vec::from_iter(places.filter_map(|it| it.with(&it.fresh_word())))
        };
        let colour = fresh(PortType::Text, json!("#ff0000")).remove(0);
        assert!(
            colour != "#ff0000" && pattern(r"\A#[0-9a-f]{6}\z").is_match(colour.as_str().unwrap())
        );
        let documents = fresh(PortType::Json, json!({"on": true, "size": 12}));
        assert_eq!(documents.len(), 3, "only the keyword and the end cannot be replaced");
        assert!(documents.iter().any(|it| it["size"].as_u64().is_some_and(|size| size != 12)));
        assert_eq!(fresh(PortType::Text, json!("")).len(), 1);
    }

    #[test]
    fn a_fresh_number_is_new_and_stays_within_the_known_ones_if_it_can() {
        assert_eq!(fresh_number(PortType::Integer, &[2.0, 4.0]), 3);
        assert!((3..=6).contains(&fresh_number(PortType::Integer, &[1.0, 2.0]).as_u64().unwrap()));
        assert!(
            (0.1..=0.9).contains(&fresh_number(PortType::Number, &[0.9, 0.1]).as_f64().unwrap())
        );
    }

    #[test]
    fn the_search_for_a_long_value_closes_in_on_the_programs_limit() {
        let lengths_tried = |limit| {
            let (mut search, mut tried) = (LengthSearch::default(), Vec::new());
            while let Some(length) = search.next_length() {
                search.note(length, length <= limit);
                tried.push(length);
            }
            tried
        };
        assert_eq!(lengths_tried(usize::MAX), LONG_LENGTHS);
        assert_eq!(lengths_tried(2953), [300, 5000, 2650, 3825, 3237]);
        assert_eq!(lengths_tried(64), [300, 150, 75, 37]);
    }

    #[test]
    fn a_drag_ends_elsewhere_and_a_click_stays() {
        let [near, far] = [100, 200].map(|it| json!({"x": it, "y": it}));
        let gestures =
            json!([{"click": far}, {"drag": [near, far]}, {"type": "a b\n"}, {"type": "w"}]);
        let mut edit =
            gesture::record(&serde_json::from_value::<Vec<_>>(gestures).unwrap()).unwrap();
        vary_edit(&mut edit);
        let xs = Vec::from_iter(edit.steps.iter().filter_map(|it| it.x));
        assert!(xs[..5] == [200, 200, 200, 100, 100] && xs[5] < 200 && xs[5] == xs[6], "{xs:?}");
        let texts = Vec::from_iter(edit.steps.iter().filter_map(|it| it.text.as_deref()));
        assert!(pattern(r"\Aa b[a-z]{8}\n\z").is_match(texts[0]) && texts[1] == "w");
    }
}
