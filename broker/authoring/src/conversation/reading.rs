//! Tracks which lines of the source the model has been shown. All reading shares one budget of bytes.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stillmade_protocol::{
    RelativePath,
    json::Error as Fault,
    tree::{Entry, Kind},
    worker::Error,
};
use stillmade_source::{Files, data::is_sensitive};

use crate::plan::Citation;

const MAX_FILE_BYTES: u64 = 16 << 20;
/// One request may use the budget divided by this number, so that one wrong guess does not spend it
/// all.
const SHARE_PER_READ: usize = 4;
const MAX_PATHS_FOUND: usize = 100;
const MAX_LINES_FOUND: usize = 80;
const MAX_FOUND_LINE_BYTES: usize = 200;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const LINES_AROUND_QUOTE: usize = 30;
/// A shorter quote could be found in almost any file.
const SHORTEST_QUOTE: usize = 6;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadHistory {
    /// The first and last line of each excerpt, in order. Excerpts that touch are merged.
    excerpts: BTreeMap<RelativePath, Vec<[usize; 2]>>,
    /// The files in the order in which they were first read. A new file is shown last, so the prompt
    /// keeps its start, which a provider may have cached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    order: Vec<RelativePath>,
    searches: Vec<Value>,
    pub used_bytes: usize,
}

pub struct SourceReader<'a> {
    pub files: &'a Files,
    pub reading: ReadHistory,
    pub budget: usize,
}

pub enum FileText {
    Text(String),
    /// The file is not shown, and the model is told this reason.
    Withheld(String),
}

/// What the model is told about one request to read a file.
pub struct ReadOutcome {
    pub was_read: bool,
    pub notice: String,
}

impl FileText {
    pub fn or_empty(self) -> String {
        if let Self::Text(text) = self { text } else { String::new() }
    }
}

pub fn text_of(files: &Files, path: &RelativePath) -> Result<FileText, Error> {
    Ok(FileText::Withheld(match files.inventory.find(path.as_str()) {
        None => "the source has no such file".into(),
        Some(entry) if entry.kind == Kind::Link => "it is a link; name the file itself".into(),
        Some(_) if is_sensitive(path) => {
            "keys and passwords are kept under such names, so it is not read".into()
        }
        Some(it) if it.length > MAX_FILE_BYTES => {
            format!("it has more than {MAX_FILE_BYTES} bytes")
        }
        Some(entry) => match files.read(entry)? {
            bytes if bytes.contains(&0) => "it is binary, or UTF-16".into(),
            bytes => {
                let text = String::from_utf8_lossy(&bytes);
                return Ok(FileText::Text(text.trim_start_matches('\u{feff}').into()));
            }
        },
    }))
}

/// Returns the lines of each occurrence of `quote`, ignoring carriage returns.
fn places_of(text: &str, quote: &str) -> Result<Vec<RangeInclusive<usize>>, String> {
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
    let advice = "the file does not hold this quote; copy it exactly";
    if places.is_empty() { Err(advice.into()) } else { Ok(places) }
}

impl ReadHistory {
    pub fn has(&self, path: &RelativePath, lines: &RangeInclusive<usize>) -> bool {
        let mut parts = self.excerpts.get(path).into_iter().flatten();
        parts.any(|[first, last]| first <= lines.start() && lines.end() <= last)
    }

    /// Returns the excerpts and the searches, as the model is shown them.
    pub fn show(&self, files: &Files) -> Result<[Value; 2], Error> {
        let (mut shown, mut excerpts) = (Vec::new(), Vec::from_iter(&self.excerpts));
        excerpts.sort_by_key(|(path, _)| self.order.iter().position(|it| it == *path));
        for (path, parts) in excerpts {
            let text = text_of(files, path)?.or_empty();
            let sha256 = files.inventory.find(path.as_str()).map(|it| it.sha256);
            let lines = Vec::from_iter(text.split_inclusive('\n'));
            shown.extend(parts.iter().map(|&[first, last]| {
                json!({"path": path, "sha256": sha256, "firstLine": first, "lastLine": last, "linesInFile": lines.len(), "text": lines[first - 1..last].concat()})
            }));
        }
        Ok([shown.into(), self.searches.clone().into()])
    }

    fn add(&mut self, path: &RelativePath, part: [usize; 2]) {
        self.order.extend((!self.excerpts.contains_key(path)).then(|| path.clone()));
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

impl SourceReader<'_> {
    fn left(&self) -> usize {
        self.budget.saturating_sub(self.reading.used_bytes)
    }

    /// Reads as many of the wanted lines as fit the budget. A line that was read before is free.
    pub fn inspect(
        &mut self,
        path: &RelativePath,
        wanted: RangeInclusive<usize>,
    ) -> Result<ReadOutcome, Error> {
        self.inspect_within(path, wanted, self.budget / SHARE_PER_READ)
    }

    pub fn inspect_within(
        &mut self,
        path: &RelativePath,
        wanted: RangeInclusive<usize>,
        most: usize,
    ) -> Result<ReadOutcome, Error> {
        let text = match text_of(self.files, path)? {
            FileText::Text(text) => text,
            FileText::Withheld(notice) => return Ok(ReadOutcome { was_read: false, notice }),
        };
        let lines = text.split_inclusive('\n');
        let (room, count, first) = (self.left().min(most), lines.clone().count(), *wanted.start());
        let (mut cost, mut last) = (0, None);
        for (number, line) in (1..).zip(lines).filter(|(number, _)| wanted.contains(number)) {
            let more = if self.reading.has(path, &(number..=number)) { 0 } else { line.len() };
            if cost + more > room {
                break;
            }
            (cost, last) = (cost + more, Some(number));
        }
        let notice = match last {
            None if first > count.min(*wanted.end()) => {
                format!("it has {count} lines, and none of those")
            }
            None => format!("line {first} does not fit the {room} bytes that are left for it"),
            Some(last) => {
                self.reading.used_bytes += cost;
                self.reading.add(path, [first, last]);
                format!("read lines {first} to {last} of {count}")
            }
        };
        Ok(ReadOutcome { was_read: last.is_some(), notice })
    }

    /// Records the paths that contain a text, ignoring case, and returns a notice for the model.
    pub fn find_paths(&mut self, contains: &str, under: Option<&RelativePath>) -> String {
        let (text, entries) = (contains.to_lowercase(), self.files.inventory.entries());
        let mut matching = Vec::from_iter(entries.iter().map(|it| &it.path));
        matching.retain(|it| under.is_none_or(|folder| it.is_below(folder)));
        matching.retain(|it| it.as_str().to_lowercase().contains(&text));
        let (total, room) = (matching.len(), self.left().min(self.budget / SHARE_PER_READ));
        matching.truncate(MAX_PATHS_FOUND);
        let paths = self.take_fitting(matching, |it| it.as_str().len(), room);
        let search =
            json!({"contains": contains, "under": under, "paths": paths, "matches": total});
        self.reading.searches.push(search);
        format!("{total} paths match, and {} of them are in searches", paths.len())
    }

    /// Records the lines that contain a text, ignoring case, and returns a notice for the model.
    pub fn find_text(
        &mut self,
        contains: &str,
        under: Option<&RelativePath>,
    ) -> Result<String, Error> {
        let (wanted, mut lines, mut searched) = (contains.to_lowercase(), Vec::new(), 0);
        let is_searched =
            |it: &&Entry| under.is_none_or(|path| it.path == *path || it.path.is_below(path));
        for Entry { path, length, .. } in self.files.inventory.entries().iter().filter(is_searched)
        {
            searched += length.min(&MAX_FILE_BYTES);
            if searched > MAX_SEARCHED_BYTES || lines.len() > MAX_LINES_FOUND {
                break;
            }
            let text = text_of(self.files, path)?.or_empty();
            let matching =
                (1..).zip(text.lines()).filter(|(_, it)| it.to_lowercase().contains(&wanted));
            lines.extend(matching.take(MAX_LINES_FOUND + 1).map(|(number, line)| {
                let line = line.trim();
                format!(
                    "{path}:{number}: {}",
                    &line[..line.floor_char_boundary(MAX_FOUND_LINE_BYTES)]
                )
            }));
        }
        let (found, room) = (lines.len(), self.left().min(self.budget / SHARE_PER_READ));
        let lines = self.take_fitting(lines.into_iter().take(MAX_LINES_FOUND), String::len, room);
        let is_whole = lines.len() == found && searched <= MAX_SEARCHED_BYTES;
        self.reading.searches.push(json!({"text": contains, "under": under, "lines": lines}));
        Ok(format!(
            "{} lines are in searches{}",
            lines.len(),
            if is_whole { "" } else { ", and there may be more" }
        ))
    }

    /// Takes items until they fill `room` bytes, and charges their size to the budget.
    pub fn take_fitting<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        size: impl Fn(&T) -> usize,
        room: usize,
    ) -> Vec<T> {
        let end = self.reading.used_bytes + room;
        let fits = |item: &T| {
            let used = self.reading.used_bytes + size(item);
            (used <= end).then(|| self.reading.used_bytes = used).is_some()
        };
        items.into_iter().take_while(fits).collect()
    }

    /// Returns the citation's fault, if it has one. A person may quote any lines. A model's quote of
    /// lines that it has not seen is a guess, and is refused even if it is right. Those lines are then
    /// read for the next turn.
    pub fn check_citation(
        &mut self,
        Citation { path, quote }: &Citation,
        is_persons: bool,
    ) -> Result<Option<Fault>, Error> {
        let text = match text_of(self.files, path)? {
            FileText::Text(text) => text,
            FileText::Withheld(reason) => return Ok(Some(Fault::new("path", reason))),
        };
        let (fault, around) = match places_of(&text, quote) {
            Ok(_) if is_persons => return Ok(None),
            Ok(places) if places.iter().any(|it| self.reading.has(path, it)) => return Ok(None),
            Ok(places) => {
                let first = places[0].start().saturating_sub(LINES_AROUND_QUOTE).max(1);
                let last = places[0].end() + LINES_AROUND_QUOTE;
                ("these bytes had not been inspected".into(), first..=last)
            }
            Err(reason) if is_persons || self.reading.excerpts.contains_key(path) => {
                return Ok(Some(Fault::new("quote", reason)));
            }
            Err(reason) => (reason, 1..=usize::MAX),
        };
        let ReadOutcome { was_read, notice } = self.inspect(path, around)?;
        let reason = match was_read {
            true => {
                format!("{fault}; now {notice}, so check the plan against them and send it again")
            }
            false => format!("{fault}, and the file cannot be read now: {notice}"),
        };
        Ok(Some(Fault::new("quote", reason)))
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
        let files = files();
        let mut reader =
            SourceReader { files: &files, reading: ReadHistory::default(), budget: 400 };
        let mut read = |first| reader.inspect(&"a.c".parse().unwrap(), first..=usize::MAX).unwrap();
        assert_eq!(read(1).notice, "read lines 1 to 10 of 100");
        assert_eq!(read(6).notice, "read lines 6 to 20 of 100");
        assert!(read(50).was_read && read(80).was_read && read(95).notice.contains("does not fit"));
        let reading = reader.reading;
        assert_eq!(
            (reading.used_bytes, reading.show(&files).unwrap()[0].as_array().unwrap().len()),
            (400, 3)
        );
    }

    #[test]
    fn a_citation_holds_only_once_its_bytes_were_shown() {
        let files = files();
        let mut reader =
            SourceReader { files: &files, reading: ReadHistory::default(), budget: 4000 };
        let mut cite = |path: &str, quote: &str| {
            reader
                .check_citation(
                    &Citation { path: path.parse().unwrap(), quote: quote.into() },
                    false,
                )
                .unwrap()
                .map(|it| it.field)
                .unwrap_or_default()
        };
        for path in ["absent", ".env", "link"] {
            assert_eq!(cite(path, "KEY=secret"), "path");
        }
        assert_eq!(
            [cite("a.c", "line 105\nline 106"), cite("a.c", "line 105\nline 106")],
            ["quote", ""]
        );
        assert_eq!(
            [cite("a.c", "line 190"), cite("a.c", "invented()"), cite("a.c", "l")],
            ["quote"; 3]
        );
        assert_eq!(reader.reading.excerpts.len(), 1);
    }
}
