//! Keyboard and pointer input as a person or a model describes it, and its conversion to a recording.

use schemars::JsonSchema;
use serde::Deserialize;
use stillmade_protocol::worker::{InputStep, Recording};

/// After a pause of this length, the player also waits for the screen to be still.
const PAUSE_MILLISECONDS: u32 = 400;
/// An application may merge pointer motions that come too fast for it, and then draws another line.
const MOTION_MILLISECONDS: u32 = 120;
const LEFT_BUTTON: u8 = 1;
const F1: u32 = 0xFFBE;
/// The X11 keysyms of the keys that have names.
const KEYS: [(&str, u32); 31] = [
    ("ctrl", 0xFFE3),
    ("control", 0xFFE3),
    ("shift", 0xFFE1),
    ("alt", 0xFFE9),
    ("return", 0xFF0D),
    ("enter", 0xFF0D),
    ("escape", 0xFF1B),
    ("esc", 0xFF1B),
    ("tab", 0xFF09),
    ("space", 0x20),
    ("plus", 0x2B),
    ("comma", 0x2C),
    ("minus", 0x2D),
    ("period", 0x2E),
    ("slash", 0x2F),
    ("semicolon", 0x3B),
    ("equal", 0x3D),
    ("bracketleft", 0x5B),
    ("backslash", 0x5C),
    ("bracketright", 0x5D),
    ("backspace", 0xFF08),
    ("delete", 0xFFFF),
    ("insert", 0xFF63),
    ("home", 0xFF50),
    ("end", 0xFF57),
    ("left", 0xFF51),
    ("up", 0xFF52),
    ("right", 0xFF53),
    ("down", 0xFF54),
    ("pageup", 0xFF55),
    ("pagedown", 0xFF56),
];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Gesture {
    /// Keys to hold down together, such as `ctrl+shift+s`.
    Keys(String),
    Type(String),
    Click(Point),
    /// Move through these points with the left button down.
    Drag(Vec<Point>),
    WaitMilliseconds(u32),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Point {
    x: u16,
    y: u16,
}

pub fn record(gestures: &[Gesture]) -> Result<Recording, String> {
    let mut steps = Vec::new();
    let after = |wait| InputStep { wait: Some(wait), ..InputStep::default() };
    for gesture in gestures {
        steps.push(after(PAUSE_MILLISECONDS));
        match gesture {
            Gesture::Keys(names) => {
                let keys = keysyms(names)?;
                let key = |down, key: &u32| InputStep {
                    key: Some(*key),
                    down: Some(down),
                    ..InputStep::default()
                };
                steps.extend(keys.iter().map(|it| key(true, it)));
                steps.extend(keys.iter().rev().map(|it| key(false, it)));
            }
            Gesture::Type(text) => {
                steps.push(InputStep { text: Some(text.clone()), ..InputStep::default() })
            }
            Gesture::Click(point) => steps.extend(stroke(&[*point])),
            Gesture::Drag(points) if points.len() < 2 => {
                return Err("a drag has two points or more".into());
            }
            Gesture::Drag(points) => steps.extend(stroke(points)),
            Gesture::WaitMilliseconds(wait) => steps.push(after(*wait)),
        }
    }
    steps.iter().try_for_each(|it| it.gesture().map(drop))?;
    Ok(Recording { format_version: Recording::FORMAT_VERSION, steps })
}

fn stroke(points: &[Point]) -> impl Iterator<Item = InputStep> {
    let held = points.iter().map(|it| (*it, LEFT_BUTTON));
    let all = [(points[0], 0)].into_iter().chain(held).chain([(points[points.len() - 1], 0)]);
    all.map(|(Point { x, y }, buttons)| InputStep {
        wait: Some(MOTION_MILLISECONDS),
        x: Some(x),
        y: Some(y),
        buttons: Some(buttons),
        ..InputStep::default()
    })
}

fn keysyms(names: &str) -> Result<Vec<u32>, String> {
    let names = names.to_lowercase();
    // A keysym names the character that results, so the display would release Shift for a small letter.
    let has_shift = names.split('+').any(|it| it == "shift");
    let keysym = |name: &str| {
        let function = name.strip_prefix('f').and_then(|it| it.parse::<u32>().ok());
        match (name.as_bytes(), function) {
            ([letter], _) if has_shift => Some(letter.to_ascii_uppercase().into()),
            ([character], _) => Some((*character).into()),
            (_, Some(number @ 1..=12)) => Some(F1 + number - 1),
            _ => KEYS.iter().find(|(known, _)| *known == name.replace('_', "")).map(|it| it.1),
        }
    };
    let unknown = |name| {
        format!(
            "{name:?} is no key; name a character, F1 to F12, or one of {:?}",
            KEYS.map(|it| it.0)
        )
    };
    names.split('+').map(|name| keysym(name).ok_or_else(|| unknown(name))).collect()
}

#[test]
fn keys_are_pressed_in_order_and_released_in_reverse() {
    let steps = record(&[Gesture::Keys("Ctrl+Shift+s".into())]).unwrap().steps;
    let keys = Vec::from_iter(steps.iter().filter_map(|it| it.key));
    assert_eq!(keys, [0xFFE3, 0xFFE1, 0x53, 0x53, 0xFFE1, 0xFFE3]);
    assert_eq!(keysyms("alt+F4"), Ok(vec![0xFFE9, 0xFFC1]));
    assert_eq!(keysyms("Control+slash"), keysyms("ctrl+/"));
    assert!(keysyms("meta+x").unwrap_err().contains("\"meta\" is no key"));
    assert!(record(&[Gesture::WaitMilliseconds(10_001)]).is_err());
}
