//! Strict JSON parsing. The worker signs digests of JSON documents, so every reader must understand
//! a document in the same way.

use std::{collections::HashSet, fmt};

use serde::de::{self, Deserialize, DeserializeOwned, MapAccess, SeqAccess};

/// A fault in a document, and the place of the fault.
#[derive(Debug)]
pub struct Error {
    /// The path of the faulty field, such as `exec.outputs[0]`. The path is empty if the whole
    /// document is at fault.
    pub field: String,
    pub reason: String,
}

impl Error {
    pub fn new(field: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self { field: shorten(field), reason: shorten(reason) }
    }

    /// Prefixes the field's path with `parent`, for a document that is nested inside another.
    pub fn within(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || parent.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str(&self.reason),
            field => write!(f, "{field}: {}", self.reason),
        }
    }
}

impl std::error::Error for Error {}

/// Shortens a message that quotes its input, and replaces any NUL in the message.
pub fn shorten(text: impl fmt::Display) -> String {
    const MAX_BYTES: usize = 1000;
    // Clients written in C refuse a whole message for one NUL.
    let text = text.to_string().replace('\0', "\u{fffd}");
    if text.len() <= MAX_BYTES {
        return text;
    }
    let head = text.floor_char_boundary(MAX_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_BYTES / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}

/// Parses a document, refusing repeated keys and integers that JavaScript would round.
/// A byte order mark is ignored, as RFC 8259 allows.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text =
        str::from_utf8(bytes).map_err(|error| Error::new("", format!("not UTF-8: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    check_parts(text.as_bytes())?;
    decode::<UniqueKeys>(text)?;
    if let Some(number) = first_inexact_integer(text) {
        return Err(Error::new(
            "",
            format!("{number} is too large to stay exact; send it as text"),
        ));
    }
    decode(text)
}

/// Limits the number of objects and values in a document, because a two-byte object can take a
/// kilobyte of memory once it is parsed.
pub fn check_parts(json: &[u8]) -> Result<(), Error> {
    const MAX_OBJECTS: usize = 100_000;
    const MAX_ITEMS: usize = 1_000_000;
    let (mut strings, mut objects, mut items) = (Strings::default(), 0, 0);
    for byte in json.iter().filter(|byte| !strings.contain(char::from(**byte))) {
        objects += usize::from(*byte == b'{');
        items += usize::from(b"{[,".contains(byte));
    }
    if objects <= MAX_OBJECTS && items <= MAX_ITEMS {
        return Ok(());
    }
    Err(Error::new("", format!("it has more than {MAX_OBJECTS} objects or {MAX_ITEMS} values")))
}

/// Tracks whether each successive character of a document is inside a string.
#[derive(Default)]
struct Strings {
    inside: bool,
    escaped: bool,
}

impl Strings {
    fn contain(&mut self, next: char) -> bool {
        self.inside ^= next == '"' && !self.escaped;
        self.escaped = next == '\\' && !self.escaped;
        self.inside
    }
}

/// Decodes part of a document that [`parse`] has already checked.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let field = error.path().to_string();
        Error::new(field.trim_end_matches(['.', '?']), error.into_inner())
    })?;
    reader.end().map_err(|error| Error::new("", error))?;
    Ok(value)
}

/// Finds an integer that a float cannot hold exactly. This searches the text, because a parser
/// would already have rounded the longest integers.
fn first_inexact_integer(json: &str) -> Option<&str> {
    const ALWAYS_EXACT_DIGITS: usize = 15;
    let mut strings = Strings::default();
    let ends_number =
        move |c: char| strings.contain(c) || !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E');
    json.split(ends_number).find(|number| {
        number.len() > ALWAYS_EXACT_DIGITS
            && !number.contains(['.', 'e', 'E'])
            && number.parse::<f64>().is_ok_and(|rounded| rounded.to_string() != *number)
    })
}

/// Any JSON value in which no object has a key twice.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: de::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = fields.next_entry::<String, Self>()? {
            // serde_json would replace the whole object with the JSON text under this key, and
            // other readers would not.
            if key == "$serde_json::private::RawValue" {
                return Err(de::Error::custom(format!("the key {key:?} is reserved")));
            }
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("the key {key:?} appears twice")));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn value(text: &str) -> Result<Value, Error> {
        parse(text.as_bytes())
    }

    #[test]
    fn a_repeated_key_is_refused_at_its_place() {
        let error = value(r#"{"a": [{"k": 1, "\u006b": 2}]}"#).unwrap_err();
        assert_eq!(error.field, "a[0]");
        assert!(error.reason.contains("\"k\" appears twice"), "{error}");
    }

    #[test]
    fn an_object_cannot_stand_for_another_value() {
        let error = value(r#"[{"$serde_json::private::RawValue": "1"}]"#).unwrap_err();
        assert!(error.reason.contains("reserved"), "{error}");
    }

    #[test]
    fn an_integer_that_would_round_is_refused() {
        for inexact in ["9007199254740993", "[-9007199254740993]", "123456789012345678901234567"] {
            assert!(value(inexact).unwrap_err().reason.contains("exact"), "{inexact}");
        }
        assert!(value(r#"["\\", 9007199254740993]"#).is_err());
        for exact in
            ["9007199254740992", "6.022e23", "100000000000000000000", "0.12345678901234567"]
        {
            assert!(value(exact).is_ok(), "{exact}");
        }
        assert!(value(r#"["\" 9007199254740993"]"#).is_ok());
    }

    #[test]
    fn a_file_from_windows_reads_like_a_clean_one() {
        assert_eq!(value("\u{feff}{\r\n\"é\": 1\r\n}\r\n").unwrap(), json!({"é": 1}));
        assert!(parse::<Value>(b"\xff\xfe{\0}\0").unwrap_err().reason.contains("UTF-8"));
    }

    #[test]
    fn parts_are_counted_outside_strings_only() {
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        assert!(value(&list("{}", 100_000)).is_ok() && value(&list(r#""\"{{""#, 100_001)).is_ok());
        for text in [list("{}", 100_001), list("0", 1_000_001)] {
            assert!(value(&text).unwrap_err().reason.contains("more than"));
        }
    }

    #[test]
    fn trailing_text_and_deep_nesting_are_refused() {
        assert!(value("{} {}").is_err());
        assert!(value(&"[".repeat(100_000)).is_err());
    }
}
