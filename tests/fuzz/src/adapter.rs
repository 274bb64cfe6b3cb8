//! What an application's adapter replies.

use serde_json::{Value, json};
use stillmade_protocol::Digest;
use stillmade_session::reply::{AdapterReply, Context};

use crate::to_bytes;

const SESSION: &str = "00000000-0000-4000-8000-000000000000";

fn identities() -> Value {
    json!({
        "schemaVersion": 1, "protocol": "stillmade.native.adapter/1",
        "sessionId": SESSION, "applicationSha256": Digest::of(""),
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let reply = |phase: &str, message: Value| {
        let mut reply = identities();
        (reply["requestId"], reply["phase"], reply["message"]) =
            ("1".into(), phase.into(), message);
        to_bytes(reply)
    };
    vec![
        reply("completed", Value::Null),
        reply("working", Value::Null),
        reply("failed", "é\0".into()),
    ]
}

pub fn check(input: &[u8]) -> bool {
    let context = Context::new(SESSION.into(), Digest::of(""));
    let Some(reply) =
        AdapterReply::parse(input).ok().filter(|it| it.expect_context(&context).is_ok())
    else {
        return false;
    };
    // Another reader must find the same in it.
    let text = str::from_utf8(input).expect("it is UTF-8").trim_start_matches('\u{feff}');
    let mut read: Value = serde_json::from_str(text).expect("it is JSON");
    // A digest is the same in capitals.
    read["applicationSha256"] = read["applicationSha256"].as_str().map(str::to_lowercase).into();
    for (key, value) in identities().as_object().into_iter().flatten() {
        assert_eq!(read[key], *value);
    }
    assert_eq!(read["requestId"], reply.request_id);
    match reply.outcome("save") {
        Ok(()) => assert!(read["phase"] == "completed" && read["message"].is_null(), "{read}"),
        Err(failure) => assert!(!failure.message.contains('\0')),
    }
    true
}
