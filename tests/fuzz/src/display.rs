//! Both directions of RFB. The first byte of the input says into what pieces the rest is cut.

use stillmade_session::rfb::{Input, InputReader, OutputFilter, PressTracker};

const FROM_BROWSER: &[u8] = b"RFB 003.008\n\x01\x01";
const FROM_DISPLAY: &[u8] =
    b"RFB 003.008\n\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

pub fn seeds() -> Vec<Vec<u8>> {
    let rectangle = |encoding: i32, body: &[u8]| {
        [&b"\x03\0\0\0\x01\0\0\0\0\0\x02\0\x01"[..], &encoding.to_be_bytes(), body].concat()
    };
    vec![
        b"\x02\0\0\0\0\x20\x18\0\x01\0\xff\0\xff\0\xff\x10\x08\0\0\0\0\x03\0\0\0\0\0\0\x01\0\x01"
            .into(),
        b"\x05\x02\0\0\x02\0\0\0\x07\xff\xff\xfe\xfe\x04\x01\0\0\0\0\0a\x05\x01\0\x02\0\x03".into(),
        b"\0\x06\0\0\0\0\0\0\x02ab\xf8\0\0\0\0\0\0\x01\x01a\xfb\0\x01\0\x01\0\0\0".into(),
        b"\x01\x03\0\0\0\0\0\0\x02ab\x02\x96".into(),
        rectangle(0, b"\x03\0\0\0\0\0\0\0"),
        rectangle(7, b"\x40\x01\x01\0\0\0\0\0\0\x03"),
        rectangle(7, b"\x90\x02ab"),
        rectangle(16, b"\0\0\0\x01a"),
        rectangle(-239, &[3; 9]),
    ]
}

pub fn check(input: &[u8]) -> bool {
    let Some((piece, bytes)) = input.split_first() else { return false };
    let piece = usize::from(*piece) + 1;
    check_input(&[FROM_BROWSER, bytes].concat(), piece)
        | check_output(&[FROM_DISPLAY, bytes].concat(), piece)
}

/// The messages up to the first fault, and whether there was none.
fn read(bytes: &[u8], piece: usize) -> (Vec<Input>, bool) {
    let (mut reader, mut inputs) = (InputReader::default(), Vec::new());
    for chunk in bytes.chunks(piece) {
        reader.push(chunk);
        loop {
            match reader.next_input() {
                Ok(Some(input)) => inputs.push(input),
                Ok(None) => break,
                Err(_) => return (inputs, false),
            }
        }
    }
    (inputs, true)
}

fn check_input(bytes: &[u8], piece: usize) -> bool {
    let ((inputs, is_sound), whole) = (read(bytes, piece), read(bytes, bytes.len()));
    assert_eq!((&inputs, is_sound), (&whole.0, whole.1));

    // What is passed on for a viewer must read as those same messages, and hide no other.
    let viewing = || whole.0.iter().filter(|it| matches!(it, Input::Viewing(_)));
    let passed = viewing().flat_map(|it| if let Input::Viewing(it) = it { &it[..] } else { &[] });
    assert!(read(&Vec::from_iter(passed.copied()), piece).0.iter().eq(viewing()));

    let mut held = PressTracker::default();
    let mut sent = Vec::from_iter(inputs.into_iter().flat_map(|input| held.pass(input)));
    sent.extend(held.release());
    let (mut display, (seen, is_clean)) = (PressTracker::default(), read(&sent, piece));
    seen.into_iter().for_each(|input| drop(display.pass(input)));
    assert!(is_clean && display.is_empty(), "a key or button stays down");
    is_sound
}

fn filter(bytes: &[u8], piece: usize, with_clipboard: bool) -> Option<Vec<u8>> {
    let mut filter = OutputFilter::default();
    let passed = bytes.chunks(piece).map(|chunk| filter.pass(chunk, with_clipboard).ok());
    passed.collect::<Option<Vec<_>>>().map(|it| it.concat())
}

fn check_output(bytes: &[u8], piece: usize) -> bool {
    let [without, with] = [false, true].map(|with_clipboard| {
        let passed = filter(bytes, piece, with_clipboard);
        assert_eq!(passed, filter(bytes, bytes.len(), with_clipboard));
        passed
    });
    let Some((without, with)) = without.zip(with) else { return false };
    // Were a clipboard left in it, filtering it again would take that out.
    for passed in [&without, &with] {
        assert_eq!(filter(passed, piece, false).as_ref(), Some(&without));
    }
    true
}
