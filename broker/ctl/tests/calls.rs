//! How `stillmadectl` sends its calls, tested against a broker that answers from a script.

use std::{
    io::{BufRead, BufReader, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    process::{Command, Output},
    thread,
};

use serde_json::{Value, json};

/// Runs `stillmadectl jobs`, which asks for pages until one is empty. Each reply is given on a
/// connection of its own, which accepts no further call.
fn list_jobs(replies: Vec<Value>) -> Output {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let socket = folder.path().join("worker.sock");
    let listener = UnixListener::bind(&socket).expect("a new socket");
    thread::spawn(move || {
        for (reply, connection) in replies.iter().zip(listener.incoming().flatten()) {
            answer_once(&connection, reply).expect("the command is still connected");
        }
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_stillmadectl"));
    command.arg("jobs").env("STILLMADE_SOCKET", socket).output().expect("the command starts")
}

fn answer_once(mut connection: &UnixStream, reply: &Value) -> std::io::Result<()> {
    BufReader::new(connection).skip_until(0)?;
    connection.shutdown(Shutdown::Read)?;
    connection.write_all(format!("{reply}\0").as_bytes())
}

fn page(jobs: Value) -> Value {
    json!({"parameters": {"jobs": jobs}})
}

#[test]
fn a_call_that_is_refused_as_busy_is_sent_again() {
    let busy = json!({"error": "io.stillmade.Worker.Busy", "parameters": {"reason": "no room"}});
    let done = list_jobs(vec![busy.clone(), busy, page(json!([]))]);
    assert_eq!(done.status.code(), Some(0));
    assert_eq!(String::from_utf8_lossy(&done.stderr), "==> no room; trying again for up to 10 s\n");
}

#[test]
fn any_other_refusal_ends_the_command() {
    let fault = json!({"error": "io.stillmade.Worker.Fault", "parameters": {"reason": "broken"}});
    let done = list_jobs(vec![fault, page(json!([]))]);
    assert_eq!(done.status.code(), Some(3));
    assert_eq!(String::from_utf8_lossy(&done.stderr), "stillmadectl: broken\n");
}

#[test]
fn a_connection_that_the_broker_has_closed_is_replaced() {
    let execution = "158d27da-f875-4f5b-9de8-38d08d654547";
    let job = json!({
        "number": 1, "execution": execution, "state": "queued", "profile": "compute",
        "submittedAt": "2026-01-01T00:00:00Z",
    });
    let done = list_jobs(vec![page(json!([job])), page(json!([]))]);
    assert_eq!(done.status.code(), Some(0), "{done:?}");
    assert!(String::from_utf8_lossy(&done.stdout).contains(execution));
}

#[test]
fn an_interrupt_while_the_worker_is_busy_submits_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("worker.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_stillmadectl"));
    command.args(["exec", "--", "true"]).env("STILLMADE_SOCKET", socket);
    let mut running = command.spawn().unwrap();
    let (connection, _) = listener.accept().unwrap();
    drop(listener);

    Command::new("kill").args(["-INT", &running.id().to_string()]).status().unwrap();
    let busy = json!({"error": "io.stillmade.Worker.Busy", "parameters": {"reason": "no room"}});
    answer_once(&connection, &busy).unwrap();
    // A second call would find no broker, which gives another status.
    assert_eq!(running.wait().unwrap().code(), Some(2));
}
