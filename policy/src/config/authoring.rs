//! Which model writes adapters, what it costs, and how much may be spent on it.

use std::net::IpAddr;

use serde::Deserialize;
use toml::Spanned;

use super::{error::SettingError, sources::check_credential};

const OPENAI: &str = "https://api.openai.com/v1";
/// StillMade's contract names this model and its price in dollars for a million tokens, so a file
/// that names the model needs no prices. The model is not the default, because OpenAI has shut it
/// down.
const CONTRACT_MODEL: &str = "gpt-5-mini";
const CONTRACT_INPUT_USD: f64 = 0.25;
const CONTRACT_OUTPUT_USD: f64 = 2.0;
/// The models that OpenAI lists as shut down, each with its date.
const SHUT_DOWN: [(&str, &str); 2] =
    [(CONTRACT_MODEL, "2026-12-11"), ("gpt-5-mini-2025-08-07", "2026-12-11")];
/// OpenAI and Anthropic both charge this share of the input price for writing to their caches.
const CACHE_WRITE_PERCENT: u64 = 125;
const MAX_USD: f64 = 1_000_000.0;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Authoring {
    pub enabled: bool,
    pub api: Api,
    endpoint: Spanned<String>,
    model: Option<Spanned<String>>,
    credential: Spanned<String>,
    input_usd_per_million: Option<Spanned<f64>>,
    cached_input_usd_per_million: Option<Spanned<f64>>,
    cache_write_usd_per_million: Option<Spanned<f64>>,
    output_usd_per_million: Option<Spanned<f64>>,
    native_output_tokens: Spanned<u32>,
    browser_output_tokens: Spanned<u32>,
    timeout_seconds: Spanned<u32>,
    source_kib: Spanned<u32>,
    source_limit_usd: Spanned<f64>,
    account_limit_usd: Spanned<f64>,
    global_limit_usd: Spanned<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Responses,
    ChatCompletions,
}

/// A model's prices, in millionths of a dollar for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prices {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// The most that may ever be spent, in millionths of a dollar. The totals are never reset.
#[derive(Clone, Copy, Debug)]
pub struct SpendLimits {
    pub source: u64,
    pub account: u64,
    pub global: u64,
}

impl Default for Authoring {
    fn default() -> Self {
        fn without_span<T>(value: T) -> Spanned<T> {
            Spanned::new(0..0, value)
        }
        Self {
            enabled: false,
            api: Api::Responses,
            endpoint: without_span(OPENAI.into()),
            model: None,
            credential: without_span("stillmade.model-key".into()),
            input_usd_per_million: None,
            cached_input_usd_per_million: None,
            cache_write_usd_per_million: None,
            output_usd_per_million: None,
            native_output_tokens: without_span(8192),
            browser_output_tokens: without_span(4096),
            timeout_seconds: without_span(600),
            source_kib: without_span(256),
            source_limit_usd: without_span(2.0),
            account_limit_usd: without_span(10.0),
            global_limit_usd: without_span(100.0),
        }
    }
}

impl Authoring {
    /// Returns the endpoint without a trailing slash, so that a path can be appended.
    pub fn endpoint(&self) -> &str {
        self.endpoint.get_ref().trim_end_matches('/')
    }

    /// OpenAI also has regional hosts, such as `eu.api.openai.com`.
    pub fn is_openai(&self) -> bool {
        self.host().is_some_and(|host| {
            format!(".{host}").to_ascii_lowercase().ends_with(".api.openai.com")
        })
    }

    pub fn is_loopback(&self) -> bool {
        let is_loopback_ip = |host: &str| host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        self.host().is_some_and(|host| host == "localhost" || is_loopback_ip(host))
    }

    /// Returns `None` if the configuration names no model. There is no default.
    pub fn model(&self) -> Option<&str> {
        self.model.as_ref().map(|it| it.get_ref().as_str())
    }

    /// The day on which OpenAI stopped serving the model, if it is known to have.
    pub fn shut_down_on(&self) -> Option<&'static str> {
        SHUT_DOWN.iter().find(|(model, _)| Some(*model) == self.model()).map(|(_, day)| *day)
    }

    /// Returns the name of the credential with the API key, or `None` for a server that needs no
    /// key.
    pub fn credential(&self) -> Option<&str> {
        Some(self.credential.get_ref().as_str()).filter(|name| !name.is_empty())
    }

    pub fn prices(&self) -> Prices {
        let price = |given: &Option<Spanned<f64>>| given.as_ref().map(|it| micros(*it.get_ref()));
        let input = price(&self.input_usd_per_million).unwrap_or(micros(CONTRACT_INPUT_USD));
        Prices {
            input,
            cached_input: price(&self.cached_input_usd_per_million).unwrap_or(input),
            cache_write: price(&self.cache_write_usd_per_million)
                .unwrap_or((input * CACHE_WRITE_PERCENT).div_ceil(100)),
            output: price(&self.output_usd_per_million).unwrap_or(micros(CONTRACT_OUTPUT_USD)),
        }
    }

    pub fn limits(&self) -> SpendLimits {
        let [source, account, global] =
            [&self.source_limit_usd, &self.account_limit_usd, &self.global_limit_usd]
                .map(|it| micros(*it.get_ref()));
        SpendLimits { source, account, global }
    }

    pub fn native_output_tokens(&self) -> u32 {
        *self.native_output_tokens.get_ref()
    }

    pub fn browser_output_tokens(&self) -> u32 {
        *self.browser_output_tokens.get_ref()
    }

    pub fn timeout_seconds(&self) -> u64 {
        (*self.timeout_seconds.get_ref()).into()
    }

    /// How much of a source one candidate may read.
    pub fn source_bytes(&self) -> usize {
        (*self.source_kib.get_ref() as usize) << 10
    }

    fn host(&self) -> Option<&str> {
        let authority = self.endpoint().split_once("://")?.1.split('/').next()?;
        match authority.strip_prefix('[') {
            Some(bracketed) => bracketed.split(']').next(),
            None => authority.split(':').next(),
        }
    }

    pub(super) fn check(&self) -> Result<(), SettingError> {
        let is_plain =
            |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || ":/.-_~[]".contains(c));
        let is_private = self.endpoint().starts_with("https://")
            || self.endpoint().starts_with("http://") && self.is_loopback();
        if !is_private || !is_plain(self.endpoint()) || self.host().is_none_or(str::is_empty) {
            let rule = format!(
                "expected an address such as {OPENAI}; http:// is only for this machine's loopback"
            );
            return Err((self.endpoint.span(), rule));
        }
        self.model.iter().try_for_each(|model| self.check_model(model))?;
        self.credential().map_or(Ok(()), |_| check_credential(&self.credential))?;
        let prices = [
            &self.input_usd_per_million,
            &self.cached_input_usd_per_million,
            &self.cache_write_usd_per_million,
            &self.output_usd_per_million,
        ];
        let limits = [&self.source_limit_usd, &self.account_limit_usd, &self.global_limit_usd];
        if let Some(amount) = prices
            .into_iter()
            .flatten()
            .chain(limits)
            .find(|it| !(0.0..=MAX_USD).contains(it.get_ref()))
        {
            return Err((amount.span(), format!("an amount must be from 0 to {MAX_USD} dollars")));
        }
        for (number, range) in [
            (&self.native_output_tokens, 16..=1 << 18),
            (&self.browser_output_tokens, 16..=1 << 18),
            (&self.timeout_seconds, 1..=3600),
            (&self.source_kib, 4..=2048),
        ] {
            if !range.contains(number.get_ref()) {
                return Err((
                    number.span(),
                    format!("the value must be from {} to {}", range.start(), range.end()),
                ));
            }
        }
        Ok(())
    }

    fn check_model(&self, model: &Spanned<String>) -> Result<(), SettingError> {
        let name = model.get_ref();
        let is_priced =
            self.input_usd_per_million.is_some() && self.output_usd_per_million.is_some();
        let rule =
            if !(1..=256).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_graphic()) {
                "a model's name has 1 to 256 ASCII characters, and no space"
            } else if name != CONTRACT_MODEL && !is_priced {
                "a model needs its own input_usd_per_million and output_usd_per_million"
            } else {
                return Ok(());
            };
        Err((model.span(), rule.into()))
    }
}

fn micros(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}
