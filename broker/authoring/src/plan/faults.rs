//! Collects the faults of a plan, each with the JSON path of its place.

use std::{collections::BTreeSet, fmt::Display};

use stillmade_protocol::json::Error as Fault;

#[derive(Default)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn add(&mut self, at: impl Display, reason: impl Display) {
        self.0.push(Fault::new(at, reason));
    }

    pub fn add_if(&mut self, is_faulty: bool, at: impl Display, reason: impl Display) {
        self.0.extend(is_faulty.then(|| Fault::new(at, reason)));
    }

    pub fn add_error(&mut self, at: impl Display, checked: Result<(), impl Display>) {
        self.0.extend(checked.err().map(|reason| Fault::new(at, reason)));
    }

    /// Reports each repeated item. Its index replaces the `{}` in `at`.
    pub fn expect_unique<T: Ord>(&mut self, at: &str, items: impl Iterator<Item = T>) {
        let mut seen = BTreeSet::new();
        for (index, item) in items.enumerate() {
            let at = at.replace("{}", &index.to_string());
            self.add_if(!seen.insert(item), at, "it is given twice");
        }
    }
}
