//! Fills the values of input ports into a command's arguments. No shell is involved, so a value stays
//! within one argument whatever it holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stillmade_protocol::{json::Error, worker::Object};

use crate::{ensure::ensure, port::Ports, port_type::PortType};

/// By convention, a program takes no later argument for an option.
const END_OF_OPTIONS: &str = "--";
/// This is checked before an argument is built, because a sequence multiplies its length.
const MAX_BYTES: usize = 512 << 10;

/// In each text, `{PORT}` stands for an input's value, or for the path of its file. An argument that
/// names an absent input is left out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or an object with option and either value or if")]
pub enum Argument {
    Text(String),
    Valued(ValuedOption),
    Flag(Flag),
}

/// An option and its value, as two arguments. The program expects a value here, so the value may
/// start with a dash.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValuedOption {
    option: String,
    value: String,
}

/// An option that is passed only if an input is given and is not false.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flag {
    option: String,
    #[serde(rename = "if")]
    port: String,
}

enum Piece<'a> {
    Literal(&'a str),
    Port(&'a str),
}

impl Argument {
    /// Lists the input ports that the argument names.
    pub fn ports(&self) -> Result<Vec<&str>, String> {
        let template = match self {
            Self::Flag(Flag { port, .. }) => return Ok(vec![port]),
            Self::Text(template) | Self::Valued(ValuedOption { value: template, .. }) => template,
        };
        let port = |piece| if let Piece::Port(name) = piece { Some(name) } else { None };
        Ok(pieces(template)?.into_iter().filter_map(port).collect())
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// Splits a template at its placeholders. `{{` and `}}` stand for the braces themselves.
fn pieces(mut template: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some(at) = template.find(['{', '}']) {
        let (before, rest) = template.split_at(at);
        pieces.push(Piece::Literal(before));
        if rest.starts_with("{{") || rest.starts_with("}}") {
            pieces.push(Piece::Literal(&rest[..1]));
            template = &rest[2..];
        } else {
            let placeholder = rest.strip_prefix('{').and_then(|it| it.split_once('}'));
            let (name, after) =
                placeholder.ok_or("a brace is unpaired; double it to pass it on")?;
            pieces.push(Piece::Port(name));
            template = after;
        }
    }
    pieces.push(Piece::Literal(template));
    Ok(pieces)
}

/// Whether the word after these is an interpreter's script, as it is after `sh -ec`.
fn expects_script(words: &[&str]) -> bool {
    (0..words.len()).any(|at| starts_script(words[at], &words[at + 1..]))
}

/// Whether `program` is an interpreter, and `words` are its options, one of which announces a script.
fn starts_script(program: &str, words: &[&str]) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    let (script_letters, letters_with_value): (&[char], &[char]) =
        match name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.') {
            "bash" | "dash" | "sh" | "zsh" => (&['c'], &['o', 'O']),
            "python" => (&['c'], &['W', 'X']),
            "node" => (&['e', 'p'], &['r']),
            "perl" | "ruby" => (&['e', 'E'], &['I', 'r']),
            "sed" | "awk" | "gawk" | "mawk" => return starts_filter_script(name, words),
            _ => return false,
        };
    let (mut words, mut is_announced) = (words.iter(), false);
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix(['-', '+']) else { return false };
        if letters.starts_with('-') {
            is_announced |= ["-eval", "-print"].contains(&letters);
            continue;
        }
        is_announced |= letters.contains(script_letters);
        if letters.ends_with(letters_with_value) {
            words.next();
        }
    }
    is_announced
}

/// `sed` and `awk` take a script after `-e`, or else as their first argument that is no option.
fn starts_filter_script(program: &str, words: &[&str]) -> bool {
    let (mut words, mut has_script) = (words.iter(), false);
    while let Some(&word) = words.next() {
        let is_script_option =
            word.starts_with('-') && word.ends_with(['e', 'f']) && word.len() < 4;
        has_script |= is_script_option || !word.starts_with('-');
        let has_value = is_script_option || program != "sed" && ["-v", "-F"].contains(&word);
        if has_value && words.next().is_none() {
            return word.ends_with('e');
        }
    }
    !has_script
}

pub(crate) fn validate(
    command: &[String],
    arguments: &[Argument],
    inputs: &Ports,
) -> Result<(), Error> {
    let mut before = Vec::from_iter(command.iter().map(String::as_str));
    for (index, argument) in arguments.iter().enumerate() {
        let field = format!("arguments[{index}]");
        let ports = argument.ports().map_err(|reason| Error::new(&field, reason))?;
        let template = match argument {
            Argument::Text(text) | Argument::Flag(Flag { option: text, .. }) => text,
            Argument::Valued(ValuedOption { option, value }) => {
                before.push(option);
                value
            }
        };
        for name in ports {
            let port = inputs
                .get(name)
                .map_err(|it| Error::new(&field, format!("{it}; double a brace to pass it on")))?;
            let is_free_text =
                matches!(port.kind, PortType::Text | PortType::Json) && port.choices.is_empty();
            let names_option = template.trim_start_matches('-').starts_with(&format!("{{{name}}}"));
            let reason =
                format!("any value of {name} would be an option; give the port its choices");
            ensure(!(is_free_text && template.starts_with('-') && names_option), &field, reason)?;
            let reason = format!(
                "{name} would be run as code; pass it in an argument of its own, beside the script"
            );
            let is_code = !template.starts_with('-') && expects_script(&before);
            ensure(!(is_free_text && is_code), &field, reason)?;
        }
        before.push(template);
    }
    Ok(())
}

/// Returns the arguments for these inputs, which are as a job sees them. An error names the port whose
/// value could have been taken for an option.
pub fn expand(
    command: &[String],
    arguments: &[Argument],
    ports: &Ports,
    inputs: &Object,
) -> Result<Vec<String>, Error> {
    let mut expanded = Vec::new();
    let mut takes_options = command.last().is_none_or(|it| it != END_OF_OPTIONS);
    for argument in arguments {
        match argument {
            Argument::Flag(Flag { option, port }) => {
                let is_on = inputs.get(port).is_some_and(|it| *it != false);
                expanded.extend(is_on.then(|| option.clone()));
            }
            Argument::Valued(ValuedOption { option, value }) => {
                let words = fill(value, ports, inputs, false)?.into_iter();
                expanded.extend(words.flat_map(|word| [option.clone(), word]));
            }
            Argument::Text(text) => expanded.extend(fill(text, ports, inputs, takes_options)?),
        }
        takes_options &= argument.text() != Some(END_OF_OPTIONS);
        check_size(total_bytes(&expanded))?;
    }
    Ok(expanded)
}

/// Returns no word if an input is absent, and one word for each file of a sequence.
fn fill(
    template: &str,
    ports: &Ports,
    inputs: &Object,
    could_be_option: bool,
) -> Result<Vec<String>, Error> {
    let (mut words, mut empty_first_port) = (vec![String::new()], None);
    for piece in pieces(template).map_err(|reason| Error::new("", reason))? {
        let texts = match piece {
            Piece::Literal(text) => {
                if let Some(name) = empty_first_port.filter(|_| words[0].is_empty()) {
                    let reason =
                        "it is empty, so the program would take its argument for an option";
                    ensure(!text.starts_with('-'), name, reason)?;
                }
                vec![text.into()]
            }
            Piece::Port(name) => {
                let (Some(value), port) = (inputs.get(name), ports.get(name)?) else {
                    return Ok(Vec::new());
                };
                let texts = texts_of(port.kind, value);
                if could_be_option && port.choices.is_empty() {
                    check_is_no_option(&words[0], &texts[0]).map_err(|it| Error::new(name, it))?;
                    empty_first_port = empty_first_port.or(texts[0].is_empty().then_some(name));
                }
                texts
            }
        };
        ensure(words.len() == 1 || texts.len() == 1, "", "an argument names two sequences")?;
        check_size(total_bytes(&words) * texts.len() + total_bytes(&texts) * words.len())?;
        let join = |word: &String| Vec::from_iter(texts.iter().map(|text| format!("{word}{text}")));
        words = words.iter().flat_map(join).collect();
    }
    Ok(words)
}

fn total_bytes(words: &[String]) -> usize {
    words.iter().map(String::len).sum()
}

fn check_size(bytes: usize) -> Result<(), Error> {
    let reason =
        format_args!("the arguments have more than {MAX_BYTES} bytes; pass a file instead");
    ensure(bytes <= MAX_BYTES, "", reason)
}

/// `before` is the part of the argument that comes before the value.
fn check_is_no_option(before: &str, value: &str) -> Result<(), &'static str> {
    if before.chars().all(|it| it == '-') && value.starts_with('-') {
        Err("it starts with a dash, so the program would take it for an option; \
            the manifest can allow that with {\"option\": WORD, \"value\": …} for the word \
            before it, or with \"--\" before it if the program knows that")
    } else if value.is_empty() && before.starts_with('-') && !before.contains('=') {
        Err("it is empty, so its option would take the next argument instead")
    } else {
        Ok(())
    }
}

fn texts_of(kind: PortType, value: &Value) -> Vec<String> {
    let path = |file: &Value| file["path"].as_str().unwrap_or_default().to_owned();
    match kind {
        PortType::Sequence => value["items"].as_array().into_iter().flatten().map(path).collect(),
        _ if kind.is_media() => vec![path(value)],
        _ => vec![text_of(kind, value)],
    }
}

/// Writes a value that is no file as a program reads it: a text as it is, and anything else as JSON.
pub fn text_of(kind: PortType, value: &Value) -> String {
    match (kind, value) {
        (PortType::Text, Value::String(text)) => text.clone(),
        // Rust writes 3.0 as "3" and never uses an exponent, which more programs can read.
        (_, Value::Number(number)) => number.as_f64().unwrap_or_default().to_string(),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn run(program: &str, arguments: Value, inputs: Value) -> Result<Vec<String>, String> {
        let ports: Ports = from_value(json!({
            "text": {"type": "text"}, "n": {"type": "number"}, "on": {"type": "boolean"},
            "mode": {"type": "text", "choices": ["-a", "b"]}, "frames": {"type": "sequence"},
        }))
        .unwrap();
        let (command, arguments) = ([program.into()], from_value::<Vec<_>>(arguments).unwrap());
        validate(&command, &arguments, &ports)
            .and_then(|()| expand(&command, &arguments, &ports, &from_value(inputs).unwrap()))
            .map_err(|it| it.to_string())
    }

    #[test]
    fn a_value_stays_one_argument_and_an_absent_input_leaves_none() {
        let arguments = json!([
            {"option": "-v", "if": "on"}, {"option": "-r", "value": "{n}"}, "{mode}",
            "--in={frames}", "{{{n}}}", "--", "{text}",
        ]);
        let frames = json!({"items": [{"path": "/a"}, {"path": "/b"}]});
        let all =
            json!({"on": true, "n": -3.0, "mode": "-a", "frames": frames, "text": "-x $(y) {n}"});
        let expected = ["-v", "-r", "-3", "-a", "--in=/a", "--in=/b", "{-3}", "--", "-x $(y) {n}"];
        assert_eq!(run("tool", arguments.clone(), all).unwrap(), expected);
        assert_eq!(run("tool", arguments, json!({"on": false, "text": ""})).unwrap(), ["--", ""]);
    }

    #[test]
    fn a_value_never_becomes_an_option_or_code() {
        for (program, arguments, text, fault) in [
            ("tool", json!(["{text}"]), "--help", "text: it starts with a dash"),
            ("tool", json!(["{text}{n}"]), "", "n: it starts with a dash"),
            ("tool", json!(["-t{text}", "x"]), "", "text: it is empty"),
            ("tool", json!(["--{text}"]), "a", "would be an option"),
            ("/bin/sh", json!(["-ec", "echo {text}"]), "a", "run as code"),
            ("python3", json!([{"option": "-c", "value": "{text}"}]), "a", "run as code"),
            ("sh", json!(["-c", "-x", "echo {text}"]), "a", "run as code"),
            ("bash", json!(["-euo", "pipefail", "-c", "echo {text}"]), "a", "run as code"),
            ("env", json!(["python3.13", "-W", "ignore", "-c", "{text}"]), "a", "run as code"),
            ("node", json!(["--eval", "{text}"]), "a", "run as code"),
            ("tool", json!(["{text}-rf"]), "", "text: it is empty"),
            ("sed", json!(["-E", "s/{text}/x/"]), "a", "run as code"),
            ("sed", json!(["-e", "1d", "-ne", "/{text}/p"]), "a", "run as code"),
            ("awk", json!(["-F", ",", "/{text}/"]), "a", "run as code"),
            ("perl", json!(["-E", "{text}"]), "a", "run as code"),
            ("tool", json!(["{text}{text}"]), &"a".repeat(300 << 10), "pass a file"),
            ("tool", json!(["{txet}"]), "a", "no such port"),
            ("tool", json!(["{text"]), "a", "unpaired"),
        ] {
            let error = run(program, arguments, json!({"text": text, "n": -1})).unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
        assert!(run("python3", json!(["a.py", "-c", "{text}"]), json!({"text": "a"})).is_ok());
        assert!(run("awk", json!(["-v", "x={text}", "$1 == x"]), json!({"text": "a"})).is_ok());
        let script = json!(["-c", "echo \"$1\"", "sh", "{text}"]);
        assert_eq!(run("sh", script, json!({"text": "; b"})).unwrap()[3], "; b");
    }
}
