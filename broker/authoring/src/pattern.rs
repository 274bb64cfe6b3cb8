//! The crate's own regular expressions.

use regex_lite::Regex;

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a constant")
}
