//! The only code that calls the model provider or holds its key. Every call blocks.
//!
//! A request is sent once, because there is no idempotency key and a repeat could be billed again.
//! The exception is a request that was refused for its dialect, which costs nothing.

mod names;
mod wire;

use std::{io::ErrorKind, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use stillmade_jobs::https;
use stillmade_policy::config::{Api, Authoring, PATH};
use stillmade_protocol::{
    json,
    worker::{self, Blocker},
};
use ureq::{Agent, Body, Error, Proxy, RequestBuilder, Timeout, http::Response};

use self::wire::Dialect;
pub use self::{
    names::is_same_model,
    wire::{Completion, MeteredReply, Prompt},
};
use crate::cause::AuthoringCause::*;

const MAX_REPLY_BYTES: u64 = 8 << 20;
/// An allowance for the tokens that a provider's own template adds to a request.
const FRAMING_TOKENS: usize = 512;
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// A shorter key is a placeholder that could occur in any text, so it is not redacted.
const SHORTEST_SECRET: usize = 8;
const SEE_SETTINGS: &str = "see model, api, endpoint and source_kib under [authoring]";

pub struct Provider {
    settings: Authoring,
    pub model: String,
    key: Option<String>,
}

pub enum ProviderAnswer {
    Metered(MeteredReply),
    /// The provider did not accept the request, so the request cost nothing.
    Rejected(Blocker),
    Unknown(String),
}

/// Returns advice for the admin if the configured model is listed as shut down.
pub fn shut_down_notice(settings: &Authoring) -> Option<String> {
    settings.shut_down_on().map(|day| shut_down(settings, day))
}

fn shut_down(settings: &Authoring, day: &str) -> String {
    let model = settings.model().unwrap_or_default();
    format!(
        "{model} is listed as shut down on {day}; set model and its prices under [authoring] in {PATH}"
    )
}

impl Provider {
    /// Fails if the settings or the key do not allow the model to be asked.
    pub fn new(settings: &Authoring) -> Result<Self, worker::Error> {
        if !settings.enabled {
            let notice = shut_down_notice(settings).map(|it| format!("; {it}")).unwrap_or_default();
            return Err(AuthoringOff.refuse(format!(
                "authoring is off until root sets enabled, model and its prices under [authoring] in {PATH}{notice}"
            )));
        }
        let Some(model) = settings.model() else {
            return Err(ModelMissing.refuse(format!(
                "no model is named; set model, input_usd_per_million and output_usd_per_million under [authoring] in {PATH}"
            )));
        };
        // Only OpenAI has shut the model down. Another server may still have a model of that name.
        if let Some(notice) = shut_down_notice(settings).filter(|_| settings.is_openai()) {
            return Err(ModelShutDown.refuse(notice));
        }
        let key = settings.credential().map(https::credential).transpose();
        let key = key.map_err(|it| KeyMissing.refuse(it))?;
        let is_one_word = |it: &String| !it.is_empty() && it.chars().all(|c| c.is_ascii_graphic());
        if !key.iter().all(is_one_word) {
            let reason = "the model's credential must hold only its key, in ASCII and on one line";
            return Err(KeyMissing.refuse(reason));
        }
        Ok(Self { settings: settings.clone(), model: model.into(), key })
    }

    /// Returns an upper bound, since no token is shorter than a byte and the body includes the schema.
    pub fn max_input_tokens(&self, prompt: &Prompt) -> u32 {
        let bytes = |dialect| self.body(prompt, dialect).len();
        let most = bytes(self.first_dialect()).max(bytes(Dialect::OpenAi));
        (most + FRAMING_TOKENS).try_into().unwrap_or(u32::MAX)
    }

    pub fn ask(&self, prompt: &Prompt) -> ProviderAnswer {
        self.send(prompt, self.first_dialect())
    }

    fn first_dialect(&self) -> Dialect {
        let is_other_chat = self.settings.api == Api::ChatCompletions && !self.settings.is_openai();
        if is_other_chat { Dialect::Compatible } else { Dialect::OpenAi }
    }

    fn body(&self, prompt: &Prompt, dialect: Dialect) -> String {
        wire::request(self.settings.api, dialect, &self.model, prompt).to_string()
    }

    fn send(&self, prompt: &Prompt, dialect: Dialect) -> ProviderAnswer {
        let agent = self.agent(Duration::from_secs(self.settings.timeout_seconds()));
        let address = format!("{}/{}", self.settings.endpoint(), wire::path(self.settings.api));
        let request = self.authorize(agent.post(address)).content_type("application/json");
        let response = match request.send(self.body(prompt, dialect)) {
            Ok(response) => response,
            Err(error) if was_never_sent(&error) => {
                return ProviderAnswer::Rejected(self.unreachable(&error));
            }
            Err(error) => {
                let reason = self.redact(&error.to_string());
                return ProviderAnswer::Unknown(format!("no reply came: {reason}"));
            }
        };
        match (response.status().as_u16(), self.read(response)) {
            (400, Ok(body)) if dialect != Dialect::OpenAi && wire::wants_openai_dialect(&body) => {
                self.send(prompt, Dialect::OpenAi)
            }
            (200, Ok(body)) => match wire::reply(self.settings.api, &body) {
                Some(metered) => ProviderAnswer::Metered(metered),
                None => {
                    ProviderAnswer::Unknown("the reply has no usage figures that add up".into())
                }
            },
            (200, Err(reason)) => {
                ProviderAnswer::Unknown(format!("the reply is not whole: {reason}"))
            }
            // A proxy sends 408 or 499 after it has forwarded the request, so those may have been
            // billed.
            (status @ 300..=498, body) if status != 408 => {
                ProviderAnswer::Rejected(self.rejection(status, &body.unwrap_or_default()))
            }
            (status, body) => ProviderAnswer::Unknown(format!(
                "the provider answered {status}{}",
                message_in(&body.unwrap_or_default())
            )),
        }
    }

    /// Fetches the model's description, which is free. Many compatible servers have no such page, so
    /// its absence is not an error.
    pub fn probe(&self) -> Result<(), Blocker> {
        let page = format!("{}/models/{}", self.settings.endpoint(), self.model);
        let get = |request: RequestBuilder<_>| -> Result<_, Blocker> {
            let response = request.call().map_err(|it| self.unreachable(&it))?;
            Ok((response.status().as_u16(), self.read(response).unwrap_or_default()))
        };
        let agent = self.agent(PROBE_TIMEOUT);
        let (mut status, mut body) = get(self.authorize(agent.get(&page)))?;
        // Anthropic takes a bearer token for completions, but wants its own headers on this page.
        if let (401, Api::ChatCompletions, Some(key)) = (status, self.settings.api, &self.key) {
            let request = agent.get(&page).header("x-api-key", key);
            (status, body) = get(request.header("anthropic-version", "2023-06-01"))?;
        }
        match body["shutdown_date"].as_str() {
            _ if matches!(status, 401 | 403) || wire::error(&body)["code"] == "model_not_found" => {
                Err(self.rejection(status, &body))
            }
            Some(day) if *day <= *Timestamp::now().to_string() => {
                Err(ModelShutDown.because(shut_down(&self.settings, &json::shorten(day))))
            }
            _ => Ok(()),
        }
    }

    /// Each request gets a new agent. If a reused connection failed, nobody could tell whether the
    /// request had been sent.
    fn agent(&self, patience: Duration) -> Agent {
        let proxy = Proxy::try_from_env().filter(|_| !self.settings.is_loopback());
        let settings = https::settings().https_only(!self.settings.is_loopback()).proxy(proxy);
        settings.max_redirects(0).timeout_global(Some(patience)).build().into()
    }

    fn authorize<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.key {
            Some(key) => request.header("Authorization", format!("Bearer {key}")),
            None => request,
        }
    }

    /// Redacts the key, because a server can echo it and the reply ends up in records and in jobs.
    fn read(&self, response: Response<Body>) -> Result<Value, String> {
        let body = response.into_body().into_with_config().limit(MAX_REPLY_BYTES);
        let bytes = body.read_to_vec().map_err(|it| it.to_string())?;
        json::check_parts(&bytes).map_err(|it| it.to_string())?;
        let mut body = serde_json::from_slice(&bytes).map_err(|it| it.to_string())?;
        self.redact_all(&mut body);
        Ok(body)
    }

    fn redact_all(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.redact_all(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.redact_all(it)),
            _ => {}
        }
    }

    fn redact(&self, text: &str) -> String {
        let secret = self.key.as_ref().filter(|key| key.len() >= SHORTEST_SECRET);
        secret.map_or(text.into(), |key| text.replace(key, "[key]"))
    }

    fn unreachable(&self, error: &Error) -> Blocker {
        let endpoint = self.settings.endpoint();
        ProviderUnreachable
            .because(format!("cannot reach {endpoint}: {error}; see endpoint under [authoring]"))
    }

    fn rejection(&self, status: u16, body: &Value) -> Blocker {
        let error = wire::error(body);
        let is = |name: &str| error["type"] == name || error["code"] == name;
        let (cause, advice) = match (status, shut_down_notice(&self.settings)) {
            (402 | 429, _) if status == 402 || is("insufficient_quota") => {
                (ProviderQuota, "the provider's account has no credit left".into())
            }
            (429, _) => (ProviderBusy, "resume the candidate later".into()),
            (401 | 403, _) => (KeyRefused, "see credential under [authoring]".into()),
            (400 | 404 | 410, Some(notice)) => (ModelShutDown, notice),
            _ => (ProviderRefused, SEE_SETTINGS.into()),
        };
        cause.because(format!("the provider answered {status}{}; {advice}", message_in(body)))
    }
}

fn message_in(body: &Value) -> String {
    let message = wire::error(body)["message"].as_str().map(json::shorten);
    message.map(|it| format!(": {it:?}")).unwrap_or_default()
}

fn was_never_sent(error: &Error) -> bool {
    use ErrorKind::{AddrNotAvailable, ConnectionRefused, PermissionDenied};
    // A failed DNS look-up and a refused certificate have no `ErrorKind` of their own, so they are
    // known by their text.
    const TEXTS: [&str; 2] = ["failed to lookup address", "invalid peer certificate"];
    match error {
        Error::Io(error) => {
            matches!(error.kind(), ConnectionRefused | PermissionDenied | AddrNotAvailable)
                || TEXTS.iter().any(|it| error.to_string().starts_with(it))
        }
        Error::Timeout(Timeout::Resolve | Timeout::Connect) => true,
        Error::HostNotFound | Error::ConnectionFailed => true,
        _ => matches!(error, Error::BadUri(_) | Error::ConnectProxyFailed(_)),
    }
}
