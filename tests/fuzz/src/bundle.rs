//! A Git bundle. Changed bytes would seldom get past its hashes, so the input is also read as a
//! sketch, from which a bundle with correct ones is made.

use std::{env, io::Write};

use flate2::{Compression, write::ZlibEncoder};
use gix_hash::ObjectId;
use stillmade_protocol::Digest;
use stillmade_source::{Choice, Container, seal};
use tempfile::NamedTempFile;

use crate::assert_stays_below;

/// In a sketch, each object starts with this and its type. The last commit is the head.
const NEXT: u8 = 0xff;
/// Each is followed by the number of an earlier object, and stands for its ID.
const RAW_ID: u8 = 0xfe;
const HEX_ID: u8 = 0xfd;
const OFFSET_DELTA: u8 = 6;

pub fn seeds() -> Vec<Vec<u8>> {
    let commit = |tree: u8| {
        let person = "a <a@example.invalid> 0 +0000";
        let rest = format!("\nauthor {person}\ncommitter {person}\n\nmessage\n");
        [&b"\xff\x01tree \xfd"[..], &[tree], rest.as_bytes()].concat()
    };
    let files = [
        &b"\xff\x03content\n\xff\x03../a"[..],
        b"\xff\x02100755 b\0\xfe\x00120000 link\0\xfe\x01",
        b"\xff\x02100644 a\0\xfe\x0040000 folder\0\xfe\x02",
        &commit(3),
        // One delta against the first object, by its offset, and one by its ID.
        b"\xff\x06\x00\x08\x09\x90\x07\x02!\n\xff\x07\x00\x08\x03\x91\x01\x03",
    ];
    let submodule = [
        &b"\xff\x03[submodule \"s\"]\n\tpath = s\n\turl = https://example.invalid/s\n"[..],
        b"\xff\x03version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
        b"\xff\x02100644 large\0\xfe\x01",
        &commit(2),
        b"\xff\x02100644 .gitmodules\0\xfe\x00160000 s\0\xfe\x03",
        &commit(4),
    ];
    vec![draw(&files.concat()), files.concat(), submodule.concat()]
}

pub fn check(input: &[u8]) -> bool {
    let mut file = NamedTempFile::new().expect("there is room");
    let bundle = if input.first() == Some(&NEXT) { &draw(input) } else { input };
    file.write_all(bundle).expect("there is room");
    let (containers, mut contents) =
        ([Container::Bundle(file.reopen().expect("it was just written"))], Vec::new());
    let sealed = match seal(&containers, None, Choice::default(), &env::temp_dir(), &mut contents) {
        Ok(sealed) => sealed,
        Err(error) => {
            assert!(!error.is_worker_fault(), "the worker is blamed: {error}");
            return false;
        }
    };
    let mut rest = &contents[..];
    for entry in sealed.inventory.entries() {
        assert_stays_below(entry.path.as_str());
        assert!(entry.path.as_str().split('/').all(|name| !name.eq_ignore_ascii_case(".git")));
        let content = rest.split_off(..entry.length as usize).expect("each entry has its bytes");
        assert_eq!(Digest::of(content), entry.sha256);
    }
    assert!(rest.is_empty());
    true
}

fn draw(sketch: &[u8]) -> Vec<u8> {
    let (mut pack, mut objects) = (Vec::new(), Vec::<(usize, ObjectId)>::new());
    let mut head = sha1(b"");
    for (kind, mut text) in sketch.split(|byte| *byte == NEXT).filter_map(<[u8]>::split_first) {
        let earlier = |text: &mut &[u8]| {
            let number = text.split_off_first().map_or(0, |it| usize::from(*it));
            objects.get(number).copied().unwrap_or((0, head))
        };
        let (kind, start) = (kind % 8, pack.len());
        let base = (kind >= OFFSET_DELTA).then(|| earlier(&mut text));
        let mut content = Vec::new();
        while let Some(byte) = text.split_off_first() {
            match *byte {
                RAW_ID => content.extend(earlier(&mut text).1.as_bytes()),
                HEX_ID => content.extend(earlier(&mut text).1.to_string().bytes()),
                other => content.push(other),
            }
        }
        let length = content.len();
        pack.extend([0x80 | kind << 4 | length as u8 & 15, 0x80 | (length >> 4) as u8]);
        pack.push((length >> 11) as u8 & 0x7f);
        match base {
            Some((at, _)) if kind == OFFSET_DELTA => pack.extend(distance(start - at)),
            Some((_, id)) => pack.extend(id.as_bytes()),
            None => {}
        }
        let mut zlib = ZlibEncoder::new(pack, Compression::none());
        pack = zlib.write_all(&content).and_then(|()| zlib.finish()).expect("it is in memory");
        let name = ["", "commit", "tree", "blob", "tag"].get(usize::from(kind)).unwrap_or(&"");
        let id = sha1(&[format!("{name} {length}\0").as_bytes(), &content].concat());
        head = if *name == "commit" { id } else { head };
        objects.push((start, id));
    }
    let pack = [b"PACK\0\0\0\x02", &(objects.len() as u32).to_be_bytes()[..], &pack].concat();
    [format!("# v2 git bundle\n{head} HEAD\n\n").as_bytes(), &pack, sha1(&pack).as_bytes()].concat()
}

/// Git's form for how far back a delta's base lies.
fn distance(mut bytes: usize) -> Vec<u8> {
    let mut digits = vec![bytes as u8 & 0x7f];
    while bytes >= 0x80 {
        bytes = (bytes >> 7) - 1;
        digits.insert(0, 0x80 | bytes as u8);
    }
    digits
}

fn sha1(bytes: &[u8]) -> ObjectId {
    let mut hasher = gix_hash::hasher(gix_hash::Kind::Sha1);
    hasher.update(bytes);
    hasher.try_finalize().expect("it is no collision")
}
