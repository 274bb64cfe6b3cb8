//! What of a source a model has been shown. It comes from the sealed tree, under one budget.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{RelativePath, tree::Kind, worker::Error};
use stillmade_source::{Files, data::is_sensitive};

use crate::plan::Citation;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// One request may take this share of the budget, so that a wrong guess does not end the reading.
const SHARE_PER_READ: usize = 4;
const MAX_PATHS_FOUND: usize = 100;
const LINES_AROUND_QUOTE: usize = 30;
/// With fewer, any file would seem to hold it.
const SHORTEST_QUOTE: usize = 6;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    /// The first and last line of each part, in order. None touches another.
    excerpts: BTreeMap<RelativePath, Vec<[usize; 2]>>,
    searches: Vec<Value>,
    pub used_bytes: usize,
}

pub struct Reader<'a> {
    pub files: &'a Files,
    pub reading: &'a mut Reading,
    pub budget: usize,
}

/// The inner error, here and below, is what the model is told instead.
pub fn text_of(files: &Files, path: &RelativePath) -> Result<Result<String, String>, Error> {
    Ok(match files.inventory.find(path.as_str()) {
        None => Err("the source has no such file".into()),
        Some(entry) if entry.kind == Kind::Link => Err("it is a link; name the file itself".into()),
        Some(_) if is_sensitive(path) => {
            Err("keys and passwords are kept under such names, so it is not read".into())
        }
        Some(entry) if entry.length > MAX_FILE_BYTES => {
            Err(format!("it has more than {MAX_FILE_BYTES} bytes"))
        }
        Some(entry) => match files.read(entry)? {
            bytes if bytes.contains(&0) => Err("it is binary, or UTF-16".into()),
            bytes => Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()),
        },
    })
}

/// The lines of each place that has a quote, whatever its line ends.
pub fn places_of(text: &str, quote: &str) -> Result<Vec<RangeInclusive<usize>>, String> {
    let (text, quote) = (text.replace('\r', ""), quote.replace('\r', ""));
    let quote = quote.trim();
    if quote.len() < SHORTEST_QUOTE {
        return Err(format!("a quote has at least {SHORTEST_QUOTE} characters"));
    }
    let (mut line, mut counted) = (1, 0);
    let places = Vec::from_iter(text.match_indices(quote).map(|(at, _)| {
        line += text[std::mem::replace(&mut counted, at)..at].matches('\n').count();
        line..=line + quote.matches('\n').count()
    }));
    if places.is_empty() {
        Err("the file does not hold this quote; copy it exactly".into())
    } else {
        Ok(places)
    }
}

impl Reading {
    pub fn has(&self, path: &RelativePath, lines: &RangeInclusive<usize>) -> bool {
        self.excerpts.get(path).is_some_and(|parts| {
            parts.iter().any(|[first, last]| first <= lines.start() && lines.end() <= last)
        })
    }

    /// The inspected parts, and the searches.
    pub fn show(&self, files: &Files) -> Result<[Value; 2], Error> {
        let mut shown = Vec::new();
        for (path, parts) in &self.excerpts {
            let (text, sha256) = (
                text_of(files, path)?.unwrap_or_default(),
                files.inventory.find(path.as_str()).map(|it| it.sha256),
            );
            let lines = Vec::from_iter(text.split_inclusive('\n'));
            shown.extend(parts.iter().map(|&[first, last]| {
                json!({"path": path, "sha256": sha256, "firstLine": first, "lastLine": last, "linesInFile": lines.len(), "text": lines[first - 1..last].concat()})
            }));
        }
        Ok([shown.into(), self.searches.clone().into()])
    }

    fn add(&mut self, path: &RelativePath, part: [usize; 2]) {
        let parts = self.excerpts.entry(path.clone()).or_default();
        parts.push(part);
        parts.sort();
        parts.dedup_by(|next, kept| {
            let touches = next[0] <= kept[1] + 1;
            kept[1] = if touches { kept[1].max(next[1]) } else { kept[1] };
            touches
        });
    }
}

impl Reader<'_> {
    fn left(&self) -> usize {
        self.budget.saturating_sub(self.reading.used_bytes)
    }

    /// Reads as many of the lines as fit, and says which. A line that was read before costs nothing.
    pub fn inspect(
        &mut self,
        path: &RelativePath,
        wanted: RangeInclusive<usize>,
    ) -> Result<Result<String, String>, Error> {
        self.inspect_within(path, wanted, self.budget / SHARE_PER_READ)
    }

    pub fn inspect_within(
        &mut self,
        path: &RelativePath,
        wanted: RangeInclusive<usize>,
        most: usize,
    ) -> Result<Result<String, String>, Error> {
        let text = match text_of(self.files, path)? {
            Ok(text) => text,
            Err(reason) => return Ok(Err(reason)),
        };
        let (room, count, first) =
            (self.left().min(most), text.split_inclusive('\n').count(), *wanted.start());
        let (mut cost, mut last) = (0, None);
        for (number, line) in
            (1..).zip(text.split_inclusive('\n')).filter(|(number, _)| wanted.contains(number))
        {
            let more = if self.reading.has(path, &(number..=number)) { 0 } else { line.len() };
            if cost + more > room {
                break;
            }
            (cost, last) = (cost + more, Some(number));
        }
        Ok(match last {
            None if first > count.min(*wanted.end()) => {
                Err(format!("it has {count} lines, and none of those"))
            }
            None => Err(format!("line {first} does not fit the {room} bytes that are left for it")),
            Some(last) => {
                self.reading.used_bytes += cost;
                self.reading.add(path, [first, last]);
                Ok(format!("read lines {first} to {last} of {count}"))
            }
        })
    }

    /// Says how many paths hold the text, in capitals or not.
    pub fn find_paths(&mut self, contains: &str, under: Option<&RelativePath>) -> String {
        let (text, entries) = (contains.to_lowercase(), self.files.inventory.entries());
        let matching = || {
            entries.iter().map(|it| &it.path).filter(|it| {
                under.is_none_or(|folder| it.is_below(folder))
                    && it.as_str().to_lowercase().contains(&text)
            })
        };
        let (mut paths, mut room) = (Vec::new(), self.left().min(self.budget / SHARE_PER_READ));
        for path in matching().take(MAX_PATHS_FOUND) {
            let Some(left) = room.checked_sub(path.as_str().len()) else { break };
            (room, self.reading.used_bytes) = (left, self.reading.used_bytes + path.as_str().len());
            paths.push(path);
        }
        let total = matching().count();
        self.reading
            .searches
            .push(json!({"contains": contains, "under": under, "paths": paths, "matches": total}));
        format!("{total} paths match, and {} of them are in searches", paths.len())
    }

    /// A citation of what was never shown is a guess, even a right one. It is read, for the next plan.
    pub fn check_citation(
        &mut self,
        Citation { path, quote }: &Citation,
    ) -> Result<Result<(), (&'static str, String)>, Error> {
        let text = match text_of(self.files, path)? {
            Ok(text) => text,
            Err(reason) => return Ok(Err(("path", reason))),
        };
        let (fault, around) = match places_of(&text, quote) {
            Ok(places) if places.iter().any(|it| self.reading.has(path, it)) => return Ok(Ok(())),
            Ok(places) => {
                let (first, last) = (
                    places[0].start().saturating_sub(LINES_AROUND_QUOTE).max(1),
                    places[0].end() + LINES_AROUND_QUOTE,
                );
                ("these bytes had not been inspected".into(), first..=last)
            }
            Err(reason) if self.reading.excerpts.contains_key(path) => {
                return Ok(Err(("quote", reason)));
            }
            Err(reason) => (reason, 1..=usize::MAX),
        };
        Ok(Err((
            "quote",
            match self.inspect(path, around)? {
                Ok(read) => {
                    format!("{fault}; now {read}, so check the plan against them and send it again")
                }
                Err(reason) => format!("{fault}, and the file cannot be read now: {reason}"),
            },
        )))
    }
}

#[cfg(test)]
mod tests {
    use stillmade_protocol::tree::Builder;

    use super::*;

    fn files() -> Files {
        let (mut builder, contents) = (Builder::default(), tempfile::tempfile().unwrap());
        let numbered = String::from_iter((100..200).map(|it| format!("line {it}\r\n")));
        for (path, kind, text) in [
            (".env", Kind::File, "KEY=secret"),
            ("a.c", Kind::File, &numbered),
            ("link", Kind::Link, "a.c"),
        ] {
            builder
                .add(
                    path.parse().unwrap(),
                    kind,
                    false,
                    text.len() as u64,
                    text.as_bytes(),
                    &contents,
                )
                .unwrap();
        }
        Files::new(builder.finish(), contents)
    }

    #[test]
    fn the_budget_is_cumulative_and_counts_each_line_once() {
        let (files, mut reading) = (files(), Reading::default());
        let mut reader = Reader { files: &files, reading: &mut reading, budget: 400 };
        let mut read = |first| reader.inspect(&"a.c".parse().unwrap(), first..=usize::MAX).unwrap();
        assert_eq!(read(1).unwrap(), "read lines 1 to 10 of 100");
        assert_eq!(read(6).unwrap(), "read lines 6 to 20 of 100");
        assert!(
            read(50).is_ok() && read(80).is_ok() && read(95).unwrap_err().contains("does not fit")
        );
        assert_eq!(
            (reading.used_bytes, reading.show(&files).unwrap()[0].as_array().unwrap().len()),
            (400, 3)
        );
    }

    #[test]
    fn a_citation_holds_only_once_its_bytes_were_shown() {
        let (files, mut reading) = (files(), Reading::default());
        let mut reader = Reader { files: &files, reading: &mut reading, budget: 4000 };
        let mut cite = |path: &str, quote: &str| {
            reader
                .check_citation(&Citation { path: path.parse().unwrap(), quote: quote.into() })
                .unwrap()
                .map_err(|(key, _)| key)
        };
        for path in ["absent", ".env", "link"] {
            assert_eq!(cite(path, "KEY=secret"), Err("path"));
        }
        assert_eq!(
            [cite("a.c", "line 105\nline 106"), cite("a.c", "line 105\nline 106")],
            [Err("quote"), Ok(())]
        );
        assert_eq!(
            [cite("a.c", "line 190"), cite("a.c", "invented()"), cite("a.c", "l")],
            [Err("quote"); 3]
        );
        assert_eq!(reading.excerpts.len(), 1);
    }
}
