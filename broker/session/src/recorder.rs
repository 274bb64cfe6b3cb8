//! Records the keys and clicks of a session's editors, so that a review can replay them.

use jiff::Timestamp;
use stillmade_domain::Cause;
use stillmade_protocol::worker::{Error, InputStep, Recording};

use crate::rfb::Input;

/// A longer wait is shortened to this, because the player waits for the application in any case.
const MAX_WAIT_MILLISECONDS: i128 = 2000;

#[derive(Default)]
pub struct Recorder {
    /// Grows to one step over the limit, which marks the recording as too long.
    steps: Vec<InputStep>,
    last_at: Option<Timestamp>,
}

impl Recorder {
    pub fn note(&mut self, input: &Input, now: Timestamp) {
        let pair =
            |bytes: &[u8]| [0, 2].map(|at| Some(u16::from_be_bytes([bytes[at], bytes[at + 1]])));
        let mut step = InputStep::default();
        match input {
            Input::Key { is_down, symbol } => {
                (step.key, step.down) = (Some(*symbol), Some(*is_down))
            }
            Input::Pointer { buttons, position } => {
                ([step.x, step.y], step.buttons) = (pair(position), Some(*buttons));
            }
            Input::Resize(message) => [step.width, step.height] = pair(&message[2..]),
            _ => return,
        }
        let waited = self.last_at.replace(now).map(|last| now.duration_since(last).as_millis());
        step.wait = waited.map(|it| it.clamp(0, MAX_WAIT_MILLISECONDS) as u32);
        if self.steps.len() <= Recording::MAX_STEPS {
            self.steps.push(step);
        }
    }

    pub fn recording(&self) -> Result<Recording, Error> {
        if self.steps.len() > Recording::MAX_STEPS {
            let most = Recording::MAX_STEPS;
            let reason =
                format!("it has had more than {most} steps of input; record a shorter edit");
            return Err(Cause::RecordingTooLong.refuse_session(reason));
        }
        Ok(Recording { format_version: Recording::FORMAT_VERSION, steps: self.steps.clone() })
    }
}
