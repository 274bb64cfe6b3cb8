//! The context that identifies an adapter session, and the replies that an adapter may send.
//! There is no I/O here.

use serde::{Deserialize, Serialize};
use stillmade_domain::Cause;
use stillmade_protocol::{Digest, json, worker::Failure};

const PROTOCOL: &str = "stillmade.native.adapter/1";
const SCHEMA_VERSION: u32 = 1;
pub const MAX_REPLY_BYTES: u64 = 8 << 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Context {
    schema_version: u32,
    protocol: &'static str,
    session_id: String,
    pub(crate) application_sha256: Digest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AdapterReply {
    schema_version: u32,
    protocol: String,
    session_id: String,
    application_sha256: Digest,
    pub request_id: String,
    phase: Phase,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Phase {
    Working,
    Completed,
    Failed,
}

impl Context {
    pub fn new(session_id: String, application_sha256: Digest) -> Self {
        Self { schema_version: SCHEMA_VERSION, protocol: PROTOCOL, session_id, application_sha256 }
    }
}

impl AdapterReply {
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        if bytes.len() as u64 > MAX_REPLY_BYTES {
            return Err(refused(format!("it has more than {MAX_REPLY_BYTES} bytes")));
        }
        json::parse(bytes).map_err(refused)
    }

    pub fn expect_context(&self, context: &Context) -> Result<(), Failure> {
        if (self.schema_version, &*self.protocol) != (SCHEMA_VERSION, PROTOCOL)
            || self.session_id != context.session_id
            || self.application_sha256 != context.application_sha256
        {
            return Err(refused("its identities are not this session's"));
        }
        Ok(())
    }

    /// Whether the reply says only that the adapter is still working on the request.
    pub fn is_working(&self) -> bool {
        matches!((&self.phase, &self.message), (Phase::Working, None))
    }

    pub fn outcome(self, action: &str) -> Result<(), Failure> {
        match (self.phase, self.message) {
            (Phase::Completed, None) => Ok(()),
            (Phase::Working, None) => Err(refused("it is not an answer yet")),
            (Phase::Completed | Phase::Working, Some(_)) => {
                Err(refused("only a failure has a message"))
            }
            (Phase::Failed, message) => {
                let message = message.as_deref().unwrap_or("it gave no reason").replace('\0', "");
                Err(Cause::AdapterFailed.failure(format!("{action} failed: {message}")))
            }
        }
    }
}

pub(crate) fn refused(reason: impl std::fmt::Display) -> Failure {
    Cause::ReplyRefused.failure(format!("the adapter's reply is refused: {reason}"))
}
