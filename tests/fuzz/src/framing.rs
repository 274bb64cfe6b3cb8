//! Varlink's frames and envelopes, through a real socket.

use std::{
    io::{Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
};

use serde_json::{Value, json};
use stillmade_protocol::{
    varlink::{Empty, Interface, Message, Server, Stream},
    worker,
};
use tokio::runtime::{Builder, Runtime};

/// So that the input fits in a socket's buffer.
pub const MAX_INPUT_BYTES: usize = 16 << 10;
const MAX_MESSAGES: usize = 8;
const FRAME_LIMIT: usize = 40;

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_all().build().expect("it starts");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let calls = [
        json!({"method": "org.varlink.service.GetInfo"}),
        json!({"method": "io.stillmade.Worker.Describe", "oneway": true}),
        json!({"method": "org.varlink.service.GetInterfaceDescription", "parameters": {"interface": "a"}}),
        json!({"method": "io.stillmade.Worker.Upload", "parameters": {"length": 1}, "upgrade": true}),
        json!({"method": "io.stillmade.Worker.Submit", "more": true, "parameters": {
            "requestId": "é", "exec": {"command": ["true"], "files": [{"path": "a", "text": ""}]},
        }}),
    ];
    calls.windows(2).map(|pair| format!("{}\0{}\0", pair[0], pair[1]).into()).collect()
}

pub fn check(input: &[u8]) -> bool {
    let messages = input.iter().filter(|byte| **byte == 0).count();
    if input.len() > MAX_INPUT_BYTES || messages > MAX_MESSAGES {
        return false;
    }
    expect_frames(input);
    let (calls, replies) = serve::<worker::Request>(input);
    let (whole, _) = input.split_at(input.iter().rposition(|it| *it == 0).map_or(0, |it| it + 1));
    let may_be_oneway = |message: &&[u8]| {
        let text = String::from_utf8_lossy(message);
        let call = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}'));
        call.is_ok_and(|call| call["oneway"] == true) || text.contains("oneway")
    };
    let silent = whole.split(|byte| *byte == 0).filter(may_be_oneway).count();
    assert!((messages - silent..=messages).contains(&replies), "a call has one reply");
    !calls.is_empty()
}

/// However the bytes are cut, each message comes whole or is reported once as too large.
fn expect_frames(input: &[u8]) {
    let mut pieces = Vec::from_iter(input.split(|byte| *byte == 0));
    pieces.pop_if(|unfinished| unfinished.len() <= FRAME_LIMIT);
    let expected = pieces.iter().map(|it| (it.len() <= FRAME_LIMIT).then(|| it.to_vec()));
    let found = RUNTIME.with(|runtime| {
        runtime.block_on(async {
            let (near, far) = tokio::net::UnixStream::pair().expect("a pair can be made");
            let (mut near, mut far) = (Stream::new(near, 0, 0), Stream::new(far, FRAME_LIMIT, 0));
            let send = async move {
                for chunk in input.chunks(1 + input.len() / 7) {
                    near.write_raw(chunk).await.expect("the reader stays");
                    tokio::task::yield_now().await;
                }
            };
            let receive = async {
                let mut found = Vec::new();
                loop {
                    found.push(match far.receive().await.expect("the socket is sound") {
                        Message::Whole(bytes, _) => Some(bytes),
                        Message::TooLarge => None,
                        Message::Stalled => unreachable!("this stream has no budget"),
                        Message::Closed => return found,
                    });
                }
            };
            tokio::join!(send, receive).1
        })
    });
    assert_eq!(found, Vec::from_iter(expected));
}

/// Returns the calls that got through, and how many replies the client has.
pub fn serve<I: Interface>(input: &[u8]) -> (Vec<I>, usize) {
    let (mut client, socket) = UnixStream::pair().expect("a pair can be made");
    client.write_all(input).and_then(|()| client.shutdown(Shutdown::Write)).expect("it fits");
    socket.set_nonblocking(true).expect("it is a socket");
    // An interface's description is larger than the buffer.
    let read = move || {
        let mut replies = Vec::new();
        client.read_to_end(&mut replies).map(|_| replies).expect("the socket is sound")
    };
    let serve = async {
        let replies = tokio::task::spawn_blocking(read);
        let socket = tokio::net::UnixStream::from_std(socket).expect("it is a socket");
        let (mut server, mut calls) = (Server::<I>::new(socket), Vec::new());
        while let Some(call) = server.next().await.expect("no input closes the connection") {
            calls.push(call.request);
            server.reply(Empty {}).await.expect("the client stays");
        }
        drop(server);
        (calls, replies.await.expect("it does not panic"))
    };
    let (calls, replies) = RUNTIME.with(|runtime| runtime.block_on(serve));
    let replies = Vec::from_iter(replies.split_inclusive(|byte| *byte == 0));
    for reply in &replies {
        let reply: Value =
            serde_json::from_slice(&reply[..reply.len() - 1]).expect("a reply is JSON");
        assert!(reply["parameters"].is_object(), "{reply}");
    }
    (calls, replies.len())
}
