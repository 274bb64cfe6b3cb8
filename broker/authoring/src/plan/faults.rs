//! Collects the faults of a plan, each with the JSON path of its place.

use std::{collections::BTreeSet, fmt::Display};

use stillmade_protocol::json::Error as Fault;

#[derive(Default)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn add(&mut self, at: impl Display, reason: impl Display) {
        self.0.push(Fault::new(at, reason));
    }

    /// Reports each repeated item. Its index replaces the `{}` in `at`.
    pub fn expect_unique<T: Ord>(&mut self, at: &str, items: impl Iterator<Item = T>) {
        let mut seen = BTreeSet::new();
        for (index, item) in items.enumerate() {
            if !seen.insert(item) {
                self.add(at.replace("{}", &index.to_string()), "it is given twice");
            }
        }
    }
}
