//! The arguments of `project.render`, taken from a package's inputs.

use serde::Serialize;
use stillmade_protocol::{Label, Name, json::Error, worker::Object};

/// This limit is over 46 hours at 60 frames a second. Frames start at 0, because Natron's command
/// line cannot express a negative frame.
const MAX_FRAME: u64 = 10_000_000;

/// The tool's adapter receives the fields that are serialized.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Invocation {
    /// The placement that holds the document.
    #[serde(skip)]
    pub project_id: Label,
    /// The input port that carries the video.
    #[serde(skip)]
    pub input: Name,
    pub reader: Label,
    pub writer: Label,
    pub first_frame: u64,
    pub last_frame: u64,
}

impl Invocation {
    pub fn frames(&self) -> u64 {
        self.last_frame - self.first_frame + 1
    }

    pub(super) fn new(inputs: &Object, port_of: impl Fn(&str) -> Name) -> Result<Self, Error> {
        let refuse = |argument, reason: &str| Error::new(port_of(argument), reason);
        let value = |argument| {
            let missing =
                || refuse(argument, &format!("missing; the action needs it as {argument}"));
            inputs.get(port_of(argument).as_str()).ok_or_else(missing)
        };
        let name = |argument| {
            let name = value(argument)?.as_str().and_then(|it| it.parse().ok());
            name.ok_or_else(|| refuse(argument, "expected 1 to 256 bytes and no control character"))
        };
        let frame = |argument| {
            let frame =
                value(argument)?.as_f64().filter(|it| (0.0..=MAX_FRAME as f64).contains(it));
            let out_of_range = || refuse(argument, &format!("a frame is from 0 to {MAX_FRAME}"));
            frame.map(|it| it as u64).ok_or_else(out_of_range)
        };
        if !value("input")?["sha256"].is_string() {
            return Err(refuse("input", "it lacks the \"sha256\" that binds it to its content"));
        }
        let (first_frame, last_frame) = (frame("firstFrame")?, frame("lastFrame")?);
        if last_frame < first_frame {
            return Err(refuse("lastFrame", &format!("it is before the first, {first_frame}")));
        }
        Ok(Self {
            project_id: name("projectId")?,
            input: port_of("input"),
            reader: name("reader")?,
            writer: name("writer")?,
            first_frame,
            last_frame,
        })
    }
}
