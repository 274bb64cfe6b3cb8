//! One request to the supervisor, and the checks that come before root acts on it.

use std::io;

use serde_json::json;
use stillmade_policy::Profile;
use stillmade_protocol::{
    Digest,
    supervisor::{Request, check_commands},
    tree::{Builder, Entry},
};

use crate::{assert_stays_below, framing, to_bytes};

pub fn seeds() -> Vec<Vec<u8>> {
    let (id, digest) = ("00000000-0000-4000-8000-000000000000", Digest::of(""));
    let entry = |path, kind| json!({"executable": false, "kind": kind, "length": 1, "path": path, "sha256": digest});
    let entries = [entry("a", "link"), entry("a.b/c", "file"), entry("b/é", "file")];
    let ceilings = json!({"cpuPercent": 50, "memoryMib": 64, "tasks": 8, "scratchMib": 1});
    let wanted =
        json!({"path": "a/b", "maxBytes": 1, "folder": true, "changed": {"start": 0, "end": 1}});
    [
        ("Prepare", json!({"execution": id, "profile": "linux-native-offline/1", "runtime": digest, "ceilings": ceilings, "fresh": true})),
        ("Stage", json!({"mount": "src", "tree": digest, "entries": entries, "last": true})),
        ("Release", json!({"commands": [{"arguments": ["sh", "-c", "é"]}], "timeoutSeconds": 1})),
        ("Capture", json!({"files": [wanted]})),
        ("Resume", json!({"capture": id})),
        ("RemoveRuntime", json!({"runtime": digest})),
    ]
    .map(|(name, parameters)| {
        to_bytes(json!({"method": format!("io.stillmade.Supervisor.{name}"), "parameters": parameters}))
    })
    .into()
}

pub fn check(input: &[u8]) -> bool {
    if input.len() > framing::MAX_INPUT_BYTES || input.contains(&0) {
        return false;
    }
    match framing::serve(&[input, b"\0"].concat()).0.pop() {
        Some(Request::Prepare(request)) => {
            let Some(profile) = Profile::named(&request.profile) else { return false };
            let Ok(tightened) = profile.tightened(request.ceilings.unwrap_or_default()) else {
                return false;
            };
            let [most, granted] = [profile.limits, tightened.limits].map(|it| {
                [it.cpu_percent, it.memory_bytes, it.tasks, it.scratch_bytes, it.wall_seconds]
            });
            assert!(granted.iter().zip(most).all(|(it, most)| (1..=most).contains(it)));
            true
        }
        Some(Request::Stage(request)) => check_tree(request.entries),
        Some(Request::Release(request)) => {
            let commands = Vec::from_iter(request.commands.into_iter().map(|it| it.arguments));
            let is_accepted = check_commands(&commands).is_ok();
            let can_start = |it: &Vec<String>| !it.is_empty() && !it.concat().contains('\0');
            assert!(!is_accepted || commands.iter().all(can_start));
            is_accepted
        }
        Some(Request::Capture(request)) => {
            request.files.iter().for_each(|wanted| assert_stays_below(wanted.path.as_str()));
            true
        }
        other => other.is_some(),
    }
}

/// Staging writes an entry as soon as the builder takes it, so none may lie at or below another.
fn check_tree(entries: Vec<Entry>) -> bool {
    let (mut builder, mut written) = (Builder::default(), Vec::<String>::new());
    for Entry { executable, kind, length, path, sha256 } in entries {
        let write = |path: &stillmade_protocol::RelativePath| {
            assert_stays_below(path.as_str());
            let (new, is_within) = (format!("{path}/"), |a: &str, b: &str| a.starts_with(b));
            assert!(!written.iter().any(|old| is_within(&new, old) || is_within(old, &new)));
            written.push(new);
            Ok(sha256)
        };
        if builder.add_with(path, kind, executable, length, write).is_err() {
            return false;
        }
    }
    builder.finish().write(io::sink()).is_ok()
}
