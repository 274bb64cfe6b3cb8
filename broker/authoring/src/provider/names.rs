//! Providers seldom repeat a model's name exactly as it was asked for.

/// Whether a reply that names `answered` comes from the model `asked`, or from a snapshot of it.
pub fn is_same_model(asked: &str, answered: &str) -> bool {
    let (asked, answered) = (ModelName::parse(asked), ModelName::parse(answered));
    let vendors_agree = asked.vendor.zip(answered.vendor).is_none_or(|(a, b)| a == b);
    // OpenRouter drops a routing variant such as `:nitro`. Ollama's `:8b` and `:70b` are two models.
    let tags_agree = answered.tag.is_none() || answered.tag == asked.tag;
    let suffix = answered.model.strip_prefix(asked.model);
    vendors_agree && tags_agree && suffix.is_some_and(|it| it.is_empty() || is_snapshot(it))
}

/// A name of the form `[VENDOR/]MODEL[:TAG]`, without any part that does not identify the model.
struct ModelName<'a> {
    vendor: Option<&'a str>,
    model: &'a str,
    tag: Option<&'a str>,
}

impl<'a> ModelName<'a> {
    fn parse(name: &'a str) -> Self {
        // Gemini puts `models/` before every name.
        let name = name.strip_prefix("models/").unwrap_or(name);
        let (vendor, name) = name.rsplit_once('/').map_or((None, name), |(a, b)| (Some(a), b));
        let (model, tag) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
        let model = model.strip_suffix("-latest").unwrap_or(model);
        Self { vendor, model, tag: tag.filter(|it| *it != "latest") }
    }
}

/// A snapshot's suffix looks like `-2026-01-31`, `-20260131` or `-001`. A single digit would mean
/// another version.
fn is_snapshot(suffix: &str) -> bool {
    let is_number = |part: &str| part.len() > 1 && part.chars().all(|c| c.is_ascii_digit());
    suffix.strip_prefix('-').is_some_and(|it| it.len() > 2 && it.split('-').all(is_number))
}

#[test]
fn another_spelling_is_the_same_model_and_a_relative_is_not() {
    for (asked, answered, expected) in [
        ("m-4", "m-4-2026-01-31", true),
        ("m-4", "vendor/m-4", true),
        ("vendor/m-4:nitro", "vendor/m-4-20260131", true),
        ("models/m-4", "m-4-001", true),
        ("m-4-latest", "m-4-0613", true),
        ("m", "m:latest", true),
        ("m-4", "m-4-nano", false),
        ("m-4", "m-4-1-20260131", false),
        ("vendor/m-4", "other/m-4", false),
        ("m:70b", "m:8b", false),
        ("m", "m:free", false),
        ("m", "", false),
    ] {
        assert_eq!(is_same_model(asked, answered), expected, "{asked} and {answered}");
    }
}
