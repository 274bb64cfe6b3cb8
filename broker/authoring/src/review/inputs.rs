//! The gate that shows that each input of a compute operation matters, whole and whatever its value.
//!
//! If the worker can run the original, each varied input must give the original's result. Otherwise the
//! review can only demand that a change of the input changes the result, unless the baseline shows that
//! the original ignores such a change too.

use std::iter::repeat_with;

use serde_json::Value;
use stillmade_package::{Port, PortType};
use stillmade_protocol::{
    Name,
    media::MediaType,
    worker::{Error, GateVerdict, Media},
};

use super::{
    baseline::CheckedCase,
    experiment::{Experiment, Outcome},
    gates::{GateId, ReviewRun},
    variation::{
        ENDINGS, LONG_LENGTHS, LengthSearch, NON_ASCII, WordPlace, fresh_number, letters, words,
    },
};
use crate::{
    port_values::PortValue,
    test_project::{TestError, TestProject, ensure},
};

const MAX_KNOWN_VALUES: usize = 8;
/// An input may matter only together with others, so several cases are tried.
const MAX_CASES_PER_PORT: usize = 4;
const MAX_EDITED_FILE_BYTES: u64 = 16 << 20;
/// Two cases show that the original ignores the end of a long value only if they share this many letters.
const LONG_START: usize = 32;
/// A long sequence has this many more files than the case's own.
const LONG_SEQUENCE: usize = 40;
const FRESH: &str = "a new value";
const ADVICE: &str =
    "if the original does the same, show that with two cases that differ only there";

/// Says whether two values, as texts, differ in the way that is being tested.
type IsLike = fn(&str, &str) -> bool;

/// The variations of one port of one case.
struct PortTest<'a, 'b> {
    experiment: &'a mut Experiment<'b>,
    base: &'a Outcome,
    name: &'a Name,
    port: &'a Port,
    cases: &'a [&'a CheckedCase],
    matters: bool,
    /// The outcomes of values that the worker made up, or `None` if it can make none for this port.
    fresh: Option<Vec<Outcome>>,
    /// Whether the port takes texts, and every long one was rejected.
    rejects_long: bool,
}

pub async fn run_gate(review: &mut ReviewRun<'_>, all: &[&CheckedCase]) -> Result<(), TestError> {
    let manifest = review.project.manifest.clone();
    for (operation, declared) in manifest.operations() {
        let own = Vec::from_iter(all.iter().copied().filter(|it| it.operation == *operation));
        let mut unshown = Vec::from_iter(declared.inputs.iter().filter(|_| !own.is_empty()));
        let (all_ports, mut doubt) = (unshown.clone(), None);
        for (round, case) in own.iter().take(MAX_CASES_PER_PORT).enumerate() {
            // A case may have no word that can be replaced, so a doubt must hold for each case.
            let tries_all = round == 0 || doubt.is_some();
            let ports = if tries_all { all_ports.clone() } else { unshown.clone() };
            if ports.is_empty() {
                break;
            }
            // A package that had made an input itself could have saved the answer to it.
            let is_source = |number| case.inputs_from.values().any(|it| it.case == number as u64);
            let earlier =
                all.iter().copied().filter(|it| it.number < case.number && !is_source(it.number));
            let earlier = &Vec::from_iter(earlier);
            let original = review.original.as_mut().map(|it| &mut it.project);
            let (mut experiment, base) =
                Experiment::start(review.project, original, case, earlier).await?;
            let mut fresh = None::<Vec<_>>;
            for (name, port) in ports {
                let (experiment, base, cases) = (&mut experiment, &base, &own[..]);
                let mut test = PortTest {
                    experiment,
                    base,
                    name,
                    port,
                    cases,
                    matters: false,
                    fresh: None,
                    rejects_long: false,
                };
                test.run().await?;
                unshown.retain(|it| it.0 != name || !test.matters);
                let has_tried_fresh =
                    test.fresh.as_ref().map_or(!port.kind.is_media(), |it| !it.is_empty());
                if round == 0 && !has_tried_fresh {
                    let values = if port.kind.is_media() { "files" } else { "values" };
                    let gap =
                        format!("{values} at the input {name} of {operation} that no case has");
                    review.untried.push(gap);
                }
                if round == 0 && test.rejects_long {
                    review.untried.push(format!("long values at the input {name} of {operation}"));
                }
                if let Some(outcomes) = test.fresh {
                    fresh.get_or_insert_default().extend(outcomes.into_iter().map(|it| (name, it)));
                }
            }
            if let Some(fresh) = fresh.filter(|_| tries_all && !experiment.has_original()) {
                doubt = doubt_of_fresh_inputs(&mut experiment, &own, &fresh).await?;
            }
        }
        if let Some(doubt) = doubt {
            review.decide(GateId::Inputs, GateVerdict::Lacking, &doubt);
        }
        let count = all_ports.len();
        match unshown.first() {
            Some((port, _)) if review.original.is_some() => {
                let gap = format!(
                    "no value of the input {port} of {operation} that the original takes changed its results; add a case in which it does"
                );
                review.decide(GateId::Inputs, GateVerdict::Lacking, &gap);
            }
            Some((port, _)) => {
                return Err(TestError::package(format!(
                    "the input {port} of {operation} changes no result"
                )));
            }
            None if count > 0 => review
                .note(format!("each of the {count} inputs of {operation} changes its results")),
            None => {}
        }
    }
    Ok(())
}

/// A package that has memorized its baseline fails on other inputs, or has one answer for them all. So
/// may an honest one, so this returns only what the baseline must add to tell the two apart.
async fn doubt_of_fresh_inputs(
    experiment: &mut Experiment<'_>,
    cases: &[&CheckedCase],
    fresh: &[(&Name, Outcome)],
) -> Result<Option<String>, TestError> {
    let operation = &cases[0].operation;
    let advice = "give the ports their choices, or let the worker run the original";
    let Some(((_, first), others)) = fresh.split_first() else {
        return Ok(Some(format!("{operation} fails on all inputs that are new to it; {advice}")));
    };
    for (port, other) in others {
        if experiment.differ(port, [first, other]).await? {
            return Ok(None);
        }
    }
    let is_excused =
        others.is_empty() || fresh.iter().any(|(port, _)| ignores(cases, port, |_, _| true));
    let doubt = format!("{operation} has one answer for all inputs that are new to it; {ADVICE}");
    Ok((!is_excused).then_some(doubt))
}

/// Whether two cases expect the same results, though they differ at `port` in the way that `how` says.
fn ignores(cases: &[&CheckedCase], port: &Name, how: impl Fn(&str, &str) -> bool) -> bool {
    let text = |case: &CheckedCase| match case.inputs.get(port) {
        Some(PortValue::Plain(Value::String(text))) => text.clone(),
        other => serde_json::json!(other).to_string(),
    };
    let others = |case: &CheckedCase| {
        Vec::from_iter(case.inputs.clone().into_iter().filter(|it| it.0 != *port))
    };
    let shows = |a: &CheckedCase, b: &CheckedCase| {
        let is_same_otherwise =
            a.states_results() && a.expected == b.expected && others(a) == others(b);
        is_same_otherwise && text(a) != text(b) && how(&text(a), &text(b))
    };
    cases.iter().any(|a| cases.iter().any(|b| shows(a, b)))
}

impl PortTest<'_, '_> {
    async fn run(&mut self) -> Result<(), TestError> {
        let default = self.port.default.clone().map(PortValue::Plain);
        let own = self.experiment.case.inputs.get(self.name).cloned().or(default.clone());
        let given =
            self.cases.iter().map(|it| it.inputs.get(self.name).cloned().or(default.clone()));
        let mut known = vec![own];
        for value in given.chain(self.listed_values()) {
            known.extend((!known.contains(&value)).then_some(value));
        }
        for value in known.iter().skip(1).take(MAX_KNOWN_VALUES) {
            self.attempt(value.clone(), "another value").await?;
        }
        let known = Vec::from_iter(known.into_iter().flatten());
        match (self.port.kind, known.first()) {
            (PortType::Boolean, _) => Ok(()),
            _ if !self.port.choices.is_empty() => Ok(()),
            (PortType::Integer | PortType::Number, _) => self.try_numbers(&known).await,
            (kind, Some(PortValue::Plain(value))) => self.try_texts(kind, value, None).await,
            (PortType::Text, _) => self.try_texts(PortType::Text, &"".into(), None).await,
            (PortType::Json, _) => Ok(()),
            (PortType::Sequence, Some(PortValue::Files(files))) => {
                self.try_files(files.first()).await?;
                self.try_long_sequence(files).await
            }
            (_, Some(PortValue::Files(files))) => self.try_files(files.first()).await,
            (_, None) => self.try_files(None).await,
        }
    }

    /// Lists the values that the port's declaration allows. Only the original can say what they do.
    fn listed_values(&self) -> Vec<Option<PortValue>> {
        let mut values = match self.port.kind {
            _ if !self.experiment.has_original() => return Vec::new(),
            PortType::Boolean => vec![true.into(), false.into()],
            _ => self.port.choices.clone(),
        };
        fastrand::shuffle(&mut values);
        let absent = self.port.optional.then_some(None);
        absent.into_iter().chain(values.into_iter().map(|it| Some(PortValue::Plain(it)))).collect()
    }

    /// Returns the outcome of a value, and whether that differs from the case's own.
    async fn attempt(
        &mut self,
        value: Option<PortValue>,
        what: &str,
    ) -> Result<Option<(Outcome, bool)>, TestError> {
        let Some(outcome) = self.experiment.vary(self.name, value, what).await? else {
            return Ok(None);
        };
        let differs = self.experiment.differ(self.name, [self.base, &outcome]).await?;
        self.matters |= differs;
        Ok(Some((outcome, differs)))
    }

    /// Returns `None` if the value was rejected, and otherwise whether it changed the result.
    async fn attempt_fresh(
        &mut self,
        value: Option<PortValue>,
        what: &str,
    ) -> Result<Option<bool>, TestError> {
        let Some(value) = value else { return Ok(None) };
        let (outcome, differs) = self.attempt(Some(value), what).await?.unzip();
        self.fresh.get_or_insert_default().extend(outcome);
        Ok(differs)
    }

    async fn try_numbers(&mut self, known: &[PortValue]) -> Result<(), TestError> {
        let number =
            |it: &PortValue| if let PortValue::Plain(it) = it { it.as_f64() } else { None };
        let mut known = Vec::from_iter(known.iter().filter_map(number));
        for _ in 0..3 {
            let value = fresh_number(self.port.kind, &known);
            known.extend(value.as_f64());
            self.attempt_fresh(Some(PortValue::Plain(value)), FRESH).await?;
        }
        Ok(())
    }

    /// Tries made-up files. A file in a format that the worker does not know is edited instead.
    async fn try_files(&mut self, like: Option<&Media>) -> Result<(), TestError> {
        if let Some(file) = like.filter(|_| self.port.kind == PortType::File)
            && let Some(content) = read_undecoded(self.experiment.package, file).await?
        {
            return match str::from_utf8(&content).ok().filter(|it| !it.contains('\0')) {
                Some(text) => self.try_texts(PortType::Text, &text.into(), Some(file)).await,
                None => self.try_bytes(&content, file).await,
            };
        }
        for _ in 0..2 {
            let sample =
                self.experiment.package.sample(self.port, like.map(|it| it.mime_type)).await?;
            self.attempt_fresh(sample, "a new file").await?;
        }
        Ok(())
    }

    /// Tries two long sequences of the case's own files, which differ only in their last file.
    async fn try_long_sequence(&mut self, files: &[Media]) -> Result<(), TestError> {
        let Some(other) = files.iter().find(|it| it.blob != files[0].blob) else { return Ok(()) };
        let pair = |length| {
            [&files[0], other].map(|last| {
                let start = files.iter().cycle().take(length - 1);
                Some(PortValue::Files(start.chain([last]).cloned().collect()))
            })
        };
        let is_sensitive = self.compare(pair(files.len()), "another last file").await?;
        let differs = self.compare(pair(files.len() + LONG_SEQUENCE), "a long sequence").await?;
        let is_cut = is_sensitive == Some(true) && differs == Some(false);
        self.ensure_is_whole(is_cut, "a long sequence", |_, _| true)
    }

    /// Where the original has confirmed a result, or the baseline shows the like, nothing was cut.
    fn ensure_is_whole(
        &self,
        seems_cut: bool,
        what: &str,
        is_like: IsLike,
    ) -> Result<(), TestError> {
        let is_excused = self.experiment.has_original() || ignores(self.cases, self.name, is_like);
        let (name, operation) = (self.name, &self.experiment.case.operation);
        let detail = format!("{operation} ignores the end of {what} at the input {name}; {ADVICE}");
        ensure(!seems_cut || is_excused, detail)
    }

    /// Changes one byte behind a file's header. Only the original can say whether the file is still valid.
    async fn try_bytes(&mut self, content: &[u8], like: &Media) -> Result<(), TestError> {
        let tries = if self.experiment.has_original() { 3 } else { 0 };
        for _ in 0..tries {
            let mut edited = content.to_vec();
            edited[fastrand::usize(content.len() / 2..content.len())] ^= fastrand::u8(1..);
            let file = self.store(edited, like).await?;
            self.attempt_fresh(Some(file), "a file with one other byte").await?;
        }
        Ok(())
    }

    /// `file` is the file that the text came from, if it is no plain value.
    async fn try_texts(
        &mut self,
        kind: PortType,
        value: &Value,
        file: Option<&Media>,
    ) -> Result<(), TestError> {
        let mut accepted = None;
        for place in WordPlace::all_in(kind, value) {
            let word = place.fresh_word();
            let edited = self.wrap(place.with(&word), file).await?;
            match self.attempt_fresh(edited, FRESH).await? {
                Some(true) => {
                    accepted = Some((place, word));
                    break;
                }
                Some(false) => drop(accepted.get_or_insert((place, word))),
                None => {}
            }
        }
        let Some((place, word)) = accepted else { return Ok(()) };
        let second_word = repeat_with(|| place.fresh_word()).find(|it| *it != word);
        let mut others = vec![(second_word.and_then(|it| place.with(&it)), FRESH)];
        others.push((
            place.with(&(word.clone() + &words(fastrand::usize(2..9)))),
            "several new words",
        ));
        others.push((place.with(&format!("{word} {word}\n{word}")), "two lines"));
        if self.experiment.has_original() {
            others.push(((kind == PortType::Text).then(|| "".into()), "an empty value"));
            // Many programs that take no long word skip any number of spaces.
            let padded = value.as_str().map(|it| format!("{}{it}", " ".repeat(LONG_LENGTHS[0])));
            others.push((padded.map(Value::from), "a value after many spaces"));
        }
        for (value, what) in others {
            let value = self.wrap(value, file).await?;
            self.attempt_fresh(value, what).await?;
        }
        self.try_endings(&place, &word, file).await
    }

    /// Tries pairs of values that differ only after many letters, or only in letters that are not ASCII.
    async fn try_endings(
        &mut self,
        place: &WordPlace,
        word: &str,
        file: Option<&Media>,
    ) -> Result<(), TestError> {
        // If even a short word's last letter changes nothing, then a long word's proves nothing.
        let is_sensitive =
            self.compare_endings(place, word, ENDINGS, file, FRESH).await? == Some(true);
        let what = "a value that is not ASCII";
        let differs = self.compare_endings(place, word, NON_ASCII, file, what).await?;
        self.ensure_is_whole(is_sensitive && differs == Some(false), what, |a, _| !a.is_ascii())?;

        let start_alike: IsLike =
            |a, b| a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count() >= LONG_START;
        let mut search = LengthSearch::default();
        while let Some(length) = search.next_length() {
            let (start, what) = (format!("{word}{}", letters(length)), "a long value");
            let differs = self.compare_endings(place, &start, ENDINGS, file, what).await?;
            self.ensure_is_whole(is_sensitive && differs == Some(false), what, start_alike)?;
            search.note(length, differs.is_some());
        }
        self.rejects_long = search.longest_accepted == 0;
        Ok(())
    }

    /// Returns whether the two endings give different results, or `None` if either is rejected.
    async fn compare_endings(
        &mut self,
        place: &WordPlace,
        start: &str,
        endings: [&str; 2],
        file: Option<&Media>,
        what: &str,
    ) -> Result<Option<bool>, TestError> {
        let [first, second] = endings.map(|ending| place.with(&format!("{start}{ending}")));
        self.compare([self.wrap(first, file).await?, self.wrap(second, file).await?], what).await
    }

    /// Returns whether two values give different results, or `None` if either is missing or rejected.
    async fn compare(
        &mut self,
        values: [Option<PortValue>; 2],
        what: &str,
    ) -> Result<Option<bool>, TestError> {
        let mut outcomes = Vec::new();
        for value in values {
            let Some(value) = value else { return Ok(None) };
            let Some(outcome) = self.experiment.vary(self.name, Some(value), what).await? else {
                return Ok(None);
            };
            outcomes.push(outcome);
        }
        self.experiment.differ(self.name, [&outcomes[0], &outcomes[1]]).await.map(Some)
    }

    /// Stores a text as a file like `file`, if there is one.
    async fn wrap(
        &self,
        value: Option<Value>,
        file: Option<&Media>,
    ) -> Result<Option<PortValue>, Error> {
        let (Some(Value::String(text)), Some(file)) = (value.clone(), file) else {
            return Ok(value.map(PortValue::Plain));
        };
        self.store(text.into(), file).await.map(Some)
    }

    async fn store(&self, content: Vec<u8>, like: &Media) -> Result<PortValue, Error> {
        let store = &self.experiment.package.client.store;
        let blob = store.with(move |store| store.content.put(&content)).await?;
        Ok(PortValue::Files(vec![Media { blob, ..like.clone() }]))
    }
}

async fn read_undecoded(project: &TestProject, file: &Media) -> Result<Option<Vec<u8>>, Error> {
    let (blob, is_plain) =
        (file.blob, matches!(file.mime_type, MediaType::Other | MediaType::Text));
    let read = project.client.store.with(move |store| match store.content.blob(blob)? {
        Some((_, ..=MAX_EDITED_FILE_BYTES)) if is_plain => store.content.read(blob).map(Some),
        _ => Ok(None),
    });
    Ok(read.await?)
}
