//! Turns a message into a call. Parsing needs no connection, so a large message can be parsed on
//! another thread.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::interface::{Interface, Mode};
use crate::json;

pub const STANDARD: &str = "org.varlink.service";

pub struct Parsed<I> {
    pub header: Header,
    pub body: Body<I>,
}

/// What is needed to answer a call, and to say in the journal why it was refused.
#[derive(Default)]
pub struct Header {
    pub method: String,
    pub mode: Mode,
    pub subject: Subject,
}

pub enum Body<I> {
    /// The request, and its parameters as they were sent.
    Request(I, String),
    GetInfo,
    GetInterfaceDescription(String),
    NoSuchInterface(String),
    NoSuchMethod,
    Invalid(json::Error),
}

/// The IDs and names in a call that the journal records if the call is refused.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub execution: Option<Excerpt>,
    pub request_id: Option<Excerpt>,
    pub project: Option<Excerpt>,
    pub placement: Option<Excerpt>,
    pub actor: Option<Excerpt>,
    pub grant: Option<Excerpt>,
}

/// A client's text, cut to a length that suits the journal.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Excerpt(pub String);

impl From<String> for Excerpt {
    fn from(text: String) -> Self {
        Self(json::shorten(text))
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    method: String,
    parameters: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GetInterfaceDescription {
    interface: String,
}

pub fn parse<I: Interface>(message: &[u8]) -> Parsed<I> {
    let call: zlink::Call<Envelope> = match json::parse(message) {
        Ok(call) => call,
        Err(error) => return Parsed { header: Header::default(), body: Body::Invalid(error) },
    };
    let Envelope { method, parameters } = call.method();
    let parameters = parameters.as_deref().map_or("{}", RawValue::get);
    let mode = match (call.oneway(), call.upgrade(), call.more()) {
        (true, _, _) => Mode::Oneway,
        (_, true, _) => Mode::Upgrade,
        (_, _, true) => Mode::More,
        _ => Mode::Reply,
    };
    let subject = serde_json::from_str(parameters).unwrap_or_default();
    let header = Header { method: json::shorten(method), mode, subject };
    Parsed { header, body: body(method, parameters).unwrap_or_else(Body::Invalid) }
}

fn body<I: Interface>(method: &str, parameters: &str) -> Result<Body<I>, json::Error> {
    // Serde would also accept an array as the fields in order, which varlink does not allow.
    if !parameters.starts_with('{') {
        return Err(json::Error::new("parameters", "expected an object"));
    }
    Ok(match method.rsplit_once('.').unwrap_or((method, "")) {
        (STANDARD, "GetInfo") => Body::GetInfo,
        (STANDARD, "GetInterfaceDescription") => {
            let GetInterfaceDescription { interface } = json::decode(parameters)?;
            Body::GetInterfaceDescription(json::shorten(interface))
        }
        (STANDARD, _) => Body::NoSuchMethod,
        (interface, _) if interface != I::NAME => Body::NoSuchInterface(json::shorten(interface)),
        (_, name) => match I::parse(name, parameters) {
            Some(request) => Body::Request(request?, parameters.into()),
            None => Body::NoSuchMethod,
        },
    })
}
