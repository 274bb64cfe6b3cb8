//! The bodies of OpenAI's Responses API and of Chat Completions. There is no I/O here.

use serde_json::{Value, json};
use stillmade_policy::config::Api;
use stillmade_protocol::worker::Tokens;

const SCHEMA_NAME: &str = "stillmade_reply";
const SCHEMA_INTRODUCTION: &str = "Write only one JSON document, which follows this JSON Schema:";

pub struct Prompt {
    pub instructions: String,
    pub input: String,
    pub schema: Value,
    pub max_output_tokens: u32,
}

/// A complete reply, with the provider's token counts.
#[derive(Debug, PartialEq, Eq)]
pub struct MeteredReply {
    pub tokens: Tokens,
    pub model: Option<String>,
    pub completion: Completion,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Completion {
    Text(String),
    Truncated,
    Refused(String),
}

/// Servers that call themselves compatible do not take the same Chat Completions request as OpenAI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// OpenAI's reasoning models refuse `max_tokens`.
    OpenAi,
    /// Gemini refuses `store`, Ollama ignores `max_completion_tokens`, and Anthropic ignores
    /// `response_format`, so its models must be shown the schema.
    Compatible,
}

/// Returns the API's path below the endpoint.
pub fn path(api: Api) -> &'static str {
    match api {
        Api::Responses => "responses",
        Api::ChatCompletions => "chat/completions",
    }
}

/// The request offers no tools, sets no sampling options, and never asks the provider to store it.
pub fn request(api: Api, dialect: Dialect, model: &str, prompt: &Prompt) -> Value {
    let Prompt { instructions, input, schema, max_output_tokens } = prompt;
    let chat = |system: &str| {
        json!({
            "model": model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": input}],
            "response_format": {"type": "json_schema", "json_schema": {"name": SCHEMA_NAME, "strict": true, "schema": schema}},
        })
    };
    match (api, dialect) {
        (Api::Responses, _) => json!({
            "model": model, "store": false, "instructions": instructions, "input": input,
            "max_output_tokens": max_output_tokens,
            "text": {"format": {"type": "json_schema", "name": SCHEMA_NAME, "strict": true, "schema": schema}},
        }),
        (Api::ChatCompletions, Dialect::OpenAi) => {
            let mut body = chat(instructions);
            body["store"] = false.into();
            body["max_completion_tokens"] = json!(max_output_tokens);
            body
        }
        (Api::ChatCompletions, Dialect::Compatible) => {
            let mut body = chat(&format!("{instructions}\n{SCHEMA_INTRODUCTION}\n{schema}"));
            body["max_tokens"] = json!(max_output_tokens);
            body
        }
    }
}

/// Returns the error object of a reply. Gemini wraps the reply in an array, and xAI's error is a plain
/// string.
pub fn error(body: &Value) -> Value {
    match &body.get(0).unwrap_or(body)["error"] {
        Value::String(message) => json!({"message": message}),
        error => error.clone(),
    }
}

/// Whether a refusal comes from one of OpenAI's models behind another address, such as Azure's.
pub fn wants_openai_dialect(body: &Value) -> bool {
    error(body)["message"].as_str().is_some_and(|it| it.contains("max_completion_tokens"))
}

/// Returns `None` if the reply has no token counts that add up.
pub fn reply(api: Api, body: &Value) -> Option<MeteredReply> {
    let (input, output, completion) = match api {
        Api::Responses => ("input_tokens", "output_tokens", response_completion(body)),
        Api::ChatCompletions => ("prompt_tokens", "completion_tokens", chat_completion(body)),
    };
    let tokens = tokens(&body["usage"], input, output)?;
    Some(MeteredReply { tokens, model: body["model"].as_str().map(String::from), completion })
}

fn tokens(usage: &Value, input: &str, output: &str) -> Option<Tokens> {
    let count = |value: &Value| u32::try_from(value.as_u64()?).ok();
    let detail = |of: &str, key: &str| match &usage[format!("{of}_details")][key] {
        Value::Null => Some(0),
        given => count(given),
    };
    let mut tokens = Tokens {
        input: count(&usage[input])?,
        cached: detail(input, "cached_tokens")?,
        cache_write: detail(input, "cache_write_tokens")?,
        output: count(&usage[output])?,
        reasoning: detail(output, "reasoning_tokens")?,
    };
    // OpenAI counts reasoning as part of the output. xAI and Gemini bill it as output too, but
    // count it only in the total.
    let beyond_input = count(&usage["total_tokens"]).and_then(|it| it.checked_sub(tokens.input));
    if let Some(apart) = beyond_input.and_then(|it| it.checked_sub(tokens.output)) {
        tokens.output += apart;
        tokens.reasoning = tokens.reasoning.max(apart);
    }
    if tokens.reasoning > tokens.output {
        tokens.output = tokens.output.checked_add(tokens.reasoning)?;
    }
    // A server that does not meter fills in zeros.
    let adds_up = tokens.cached.checked_add(tokens.cache_write)? <= tokens.input;
    (tokens.input > 0 && adds_up).then_some(tokens)
}

fn response_completion(body: &Value) -> Completion {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    // A model can think aloud first, in messages whose phase is `commentary`.
    let is_answer = |it: &Value| it["phase"].is_null() || it["phase"] == "final_answer";
    let messages =
        items(&body["output"]).into_iter().filter(|it| it["type"] == "message" && is_answer(it));
    let parts = Vec::from_iter(messages.flat_map(|it| items(&it["content"])));
    let joined = |kind: &str, key: &str| -> String {
        parts.iter().filter(|it| it["type"] == kind).filter_map(|it| it[key].as_str()).collect()
    };
    let (refusal, reason) = (joined("refusal", "refusal"), &body["incomplete_details"]["reason"]);
    let explanation = if reason.is_null() { &body["error"]["message"] } else { reason };
    match body["status"].as_str() {
        _ if !refusal.is_empty() => Completion::Refused(refusal),
        Some("completed") => Completion::Text(joined("output_text", "text")),
        Some("incomplete") if reason == "max_output_tokens" => Completion::Truncated,
        _ => Completion::Refused(format!("its status is {}: {explanation}", body["status"])),
    }
}

fn chat_completion(body: &Value) -> Completion {
    let choice = &body["choices"][0];
    let text = |key: &str| choice["message"][key].as_str().unwrap_or_default().to_owned();
    match choice["finish_reason"].as_str() {
        _ if !text("refusal").is_empty() => Completion::Refused(text("refusal")),
        Some("stop") => Completion::Text(text("content")),
        Some("length") => Completion::Truncated,
        _ => Completion::Refused(format!("it finished for the reason {}", choice["finish_reason"])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_that_do_not_add_up_are_no_figures() {
        let metered = |usage| {
            reply(Api::Responses, &json!({"status": "completed", "usage": usage}))
                .map(|it| it.tokens)
        };
        let good = json!({"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 2}});
        assert_eq!(
            metered(good),
            Some(Tokens { input: 9, cached: 2, output: 4, ..Tokens::default() })
        );
        for bad in [
            json!(null),
            json!({"input_tokens": 9}),
            json!({"input_tokens": 0, "output_tokens": 0}),
            json!({"input_tokens": 9, "output_tokens": -1}),
            json!({"input_tokens": "9", "output_tokens": 1}),
            json!({"input_tokens": 9, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 10}}),
        ] {
            assert_eq!(metered(bad.clone()), None, "{bad}");
        }
    }

    #[test]
    fn only_the_token_limit_is_a_truncation() {
        let completion = |reason| {
            response_completion(
                &json!({"status": "incomplete", "incomplete_details": {"reason": reason}}),
            )
        };
        assert_eq!(completion("max_output_tokens"), Completion::Truncated);
        assert!(matches!(completion("content_filter"), Completion::Refused(_)));
        assert_eq!(
            chat_completion(&json!({"choices": [{"finish_reason": "length"}]})),
            Completion::Truncated
        );
        assert!(matches!(
            chat_completion(&json!({"choices": [{"finish_reason": "content_filter"}]})),
            Completion::Refused(_)
        ));
    }
}
