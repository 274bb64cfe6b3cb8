//! Validates recorded keyboard and pointer input, which a session records and a review plays back.

use super::generated::{InputStep, Recording};
use crate::json;

/// What a step does after its wait.
#[derive(Debug, PartialEq, Eq)]
pub enum Gesture<'a> {
    Nothing,
    Key { symbol: u32, is_down: bool },
    Text(&'a str),
    Pointer { x: u16, y: u16, buttons: u8 },
    Resize { width: u16, height: u16 },
}

impl Recording {
    pub const FORMAT_VERSION: u32 = 1;
    pub const MAX_BYTES: u64 = 16 << 20;
    /// Each character that a step types counts as one step toward this limit.
    pub const MAX_STEPS: usize = 50_000;
    pub const MAX_WAIT_MILLISECONDS: u32 = 10_000;
    pub const MAX_SCREEN_SIDE: u16 = 4096;

    pub fn parse(bytes: &[u8]) -> Result<Self, json::Error> {
        let recording: Self = json::parse(bytes)?;
        if recording.format_version != Self::FORMAT_VERSION {
            let reason = format!("this release reads {}", Self::FORMAT_VERSION);
            return Err(json::Error::new("formatVersion", reason));
        }
        let length =
            |step: &InputStep| step.text.as_ref().map_or(1, |it| it.chars().count().max(1));
        if !(1..=Self::MAX_STEPS).contains(&recording.steps.iter().map(length).sum()) {
            let reason = format!("a recording has 1 to {} steps and characters", Self::MAX_STEPS);
            return Err(json::Error::new("steps", reason));
        }
        for (index, step) in recording.steps.iter().enumerate() {
            step.gesture().map_err(|reason| json::Error::new(format!("steps[{index}]"), reason))?;
        }
        Ok(recording)
    }
}

impl InputStep {
    pub fn gesture(&self) -> Result<Gesture<'_>, String> {
        let Self { wait, key, down, ref text, x, y, buttons, width, height } = *self;
        if wait > Some(Recording::MAX_WAIT_MILLISECONDS) {
            return Err(format!("wait is at most {} ms", Recording::MAX_WAIT_MILLISECONDS));
        }
        let fits = |side| (1..=Recording::MAX_SCREEN_SIDE).contains(&side);
        Ok(match ((key, down), text, (x, y, buttons), (width, height)) {
            ((None, None), None, (None, None, None), (None, None)) => Gesture::Nothing,
            ((Some(symbol), Some(is_down)), None, (None, None, None), (None, None)) => {
                Gesture::Key { symbol, is_down }
            }
            ((None, None), Some(text), (None, None, None), (None, None)) => Gesture::Text(text),
            ((None, None), None, (Some(x), Some(y), buttons), (None, None)) => {
                Gesture::Pointer { x, y, buttons: buttons.unwrap_or(0) }
            }
            ((None, None), None, (None, None, None), (Some(width), Some(height)))
                if fits(width) && fits(height) =>
            {
                Gesture::Resize { width, height }
            }
            _ => {
                return Err(format!(
                    "give key and down; or text; or x, y and buttons; or a width and height of 1 to {}",
                    Recording::MAX_SCREEN_SIDE
                ));
            }
        })
    }
}

#[test]
fn a_step_does_one_thing() {
    let parse = |step| {
        let text = format!("\u{feff}{{\"formatVersion\": 1,\r\n\"steps\": [{{}}, {step}]}}");
        Recording::parse(text.as_bytes()).map(drop).map_err(|it| it.field)
    };
    for good in [r#"{"text": "é"}"#, r#"{"x": 1, "y": 2}"#, r#"{"key": 97, "down": true}"#] {
        assert_eq!(parse(good), Ok(()));
    }
    for bad in [
        r#"{"x": 1}"#,
        r#"{"key": 97}"#,
        r#"{"text": "a", "x": 1, "y": 1}"#,
        r#"{"wait": 10001}"#,
        r#"{"width": 0, "height": 9}"#,
    ] {
        assert_eq!(parse(bad), Err("steps[1]".into()), "{bad}");
    }
}
