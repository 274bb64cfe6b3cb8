//! Collects the answer to each item of an order, and writes the list.

use std::{fs, io, panic, process, sync::mpsc, thread};

use anyhow::{Error, Result};
use serde::Serialize;
use serde_json::Value;
use stillmade_formats::json::shorten;

/// The decoder's profile lets no more than this out of the sandbox.
const MAX_RESULT_BYTES: usize = 1 << 20;
/// Some parsers recurse once for each level of a document.
const STACK_BYTES: usize = 64 << 20;

type Answer<T> = Result<T, String>;

/// Answers the items in order, and writes the answers to `path`.
///
/// A library may panic on a damaged file, and a panic ends this program. The answers are therefore
/// collected by the main thread, which can still say which file it was.
pub fn answer_each<Item: Send, T: Serialize + Send + 'static>(
    path: String,
    items: Vec<Item>,
    answer: impl Fn(usize, Item) -> Result<T> + Send,
) -> Result<()> {
    let (count, (sender, receiver)) = (items.len(), mpsc::channel::<Option<Answer<T>>>());
    let last_words = sender.clone();
    panic::set_hook(Box::new(move |panic| {
        let cause = panic.payload_as_str().unwrap_or("no cause given");
        last_words.send(Some(Err(shorten(format!("its decoder gave up: {cause}"))))).ok();
        last_words.send(None).ok();
        loop {
            thread::park();
        }
    }));
    thread::scope(|scope| {
        thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
            for (index, item) in items.into_iter().enumerate() {
                let found = answer(index, item).map_err(describe);
                sender.send(Some(found)).ok();
            }
        })?;
        let mut answers = Vec::from_iter(receiver.iter().map_while(|it| it).take(count));
        answers.resize_with(count, || Err("an earlier file stopped the decoder".into()));
        // The other thread never ends if it has panicked, so this must not wait for it.
        if let Err(error) = to_json(answers).and_then(|json| fs::write(&path, json)) {
            eprintln!("cannot write {path}: {error}");
            process::exit(1)
        }
        process::exit(0)
    })
}

/// Joins an error and its causes. Some libraries already quote the cause in the error.
fn describe(error: Error) -> String {
    let mut messages = Vec::from_iter(error.chain().map(|it| it.to_string()));
    messages.dedup_by(|cause, message| message.ends_with(cause.as_str()));
    shorten(messages.join(": "))
}

/// Facts that do not apply are left out, so that the answers for a whole sequence fit in the result.
/// If even that is too long, only the first reason is kept, since one refused file fails a job.
fn to_json<T: Serialize>(mut answers: Vec<Answer<T>>) -> io::Result<Vec<u8>> {
    let write = |answers: &[Answer<T>]| {
        let mut all = serde_json::to_value(answers)?;
        let found = all.as_array_mut().into_iter().flatten().filter_map(|it| it.get_mut("Ok"));
        found.filter_map(Value::as_object_mut).for_each(|it| it.retain(|_, it| !it.is_null()));
        serde_json::to_vec(&all)
    };
    let json = write(&answers)?;
    if json.len() <= MAX_RESULT_BYTES {
        return Ok(json);
    }
    answers.iter_mut().filter_map(|it| it.as_mut().err()).skip(1).for_each(String::clear);
    Ok(write(&answers)?)
}

#[cfg(test)]
mod tests {
    use stillmade_formats::media::Facts;

    use super::*;

    #[test]
    fn the_answers_for_the_longest_sequence_fit_in_the_result() {
        let frame = Facts { width: Some(3840), height: Some(2160), ..Facts::default() };
        for answer in [Ok(frame), Err("\u{1}".repeat(1000))] {
            assert!(to_json(vec![answer; 10_000]).unwrap().len() <= MAX_RESULT_BYTES);
        }
    }
}
