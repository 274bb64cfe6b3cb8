//! Collects an archive's files in a temporary file, and then writes them out as a sealed tree.
//!
//! An archive lists its files in any order, while a tree needs path order, and nothing may be
//! written until every entry has been checked.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::File,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
};

use stillmade_protocol::{
    RelativePath,
    tree::{
        Builder, Inventory, Kind, MAX_FILE_BYTES, MAX_LINK_BYTES, MAX_NODES, MAX_PATH_TOTAL_BYTES,
        MAX_TOTAL_BYTES,
    },
};

use crate::{
    error::{Error, UntrustedText},
    limits::{self, Budget},
    links,
    scratch::Scratch,
    walk,
};

/// How to find the top of the tree in an archive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Top {
    /// Every path is kept as the archive gives it.
    AsItIs,
    /// If one folder contains everything, as in a download of a repository, that folder is dropped.
    Unwrapped,
    /// Like `Unwrapped`, but links that lead out of the tree are omitted, as they are for a commit.
    Source,
    /// Like `AsItIs`, but the tree is part of a system, so its links may lead anywhere.
    System,
}

#[derive(Clone, Copy)]
struct Member {
    kind: Kind,
    executable: bool,
    offset: u64,
    length: u64,
}

/// The contents of an archive's files, end to end in one temporary file, with an index by path.
pub struct Spool {
    file: BufWriter<File>,
    scratch: Scratch,
    end: u64,
    /// How many bytes of the file have been reserved on disk.
    allocated: u64,
    members: BTreeMap<RelativePath, Member>,
    pub entries: Budget,
    bytes: Budget,
    path_bytes: Budget,
}

impl Spool {
    pub fn new(scratch: Scratch) -> Result<Self, Error> {
        Ok(Self {
            file: BufWriter::new(scratch.file().map_err(spool_failed)?),
            scratch,
            end: 0,
            allocated: 0,
            members: BTreeMap::new(),
            entries: Budget::new(MAX_NODES, "files and folders"),
            bytes: Budget::new(MAX_TOTAL_BYTES, "bytes"),
            path_bytes: Budget::new(MAX_PATH_TOTAL_BYTES, "bytes of paths and link targets"),
        })
    }

    pub fn add(
        &mut self,
        name: &[u8],
        kind: Kind,
        executable: bool,
        length: u64,
        mut content: impl Read,
    ) -> Result<(), Error> {
        match kind {
            Kind::File => limits::check(length, MAX_FILE_BYTES, "bytes in one file")?,
            Kind::Link => limits::check(length, MAX_LINK_BYTES, "bytes in a link")
                .and(self.path_bytes.spend(length))?,
        }
        self.insert(name, Member { kind, executable, offset: self.end, length })?;
        if self.end + length > self.allocated {
            // Reserve whole MiBs, so that small files do not cost a call each.
            let more = (self.end + length - self.allocated).next_multiple_of(1 << 20);
            let file = self.file.get_ref();
            self.scratch.allocate(file, self.allocated, more).map_err(spool_failed)?;
            self.allocated += more;
        }
        let (mut chunk, mut left) = ([0; 32 << 10], length);
        // Read to the end, because a ZIP entry verifies its checksum only there.
        while let read @ 1.. = content.read(&mut chunk).map_err(bad_archive)? {
            let rest = left.checked_sub(read as u64);
            left = rest.ok_or_else(|| bad_archive("a file is longer than it declares"))?;
            self.file.write_all(&chunk[..read]).map_err(spool_failed)?;
        }
        self.end += length;
        if left == 0 { Ok(()) } else { Err(bad_archive("it is cut short")) }
    }

    pub fn add_hard_link(&mut self, name: &[u8], target: &[u8]) -> Result<(), Error> {
        let member = self.members.get(&parse_path(target)?).copied();
        self.insert(name, member.ok_or_else(|| bad_archive("a hard link names no earlier file"))?)
    }

    fn insert(&mut self, name: &[u8], member: Member) -> Result<(), Error> {
        self.bytes.spend(member.length)?;
        self.path_bytes.spend(name.len() as u64)?;
        match self.members.insert(parse_path(name)?, member) {
            None => Ok(()),
            Some(_) => Err(Error::bad_path(name, "is given twice")),
        }
    }

    pub fn finish(self, top: Top, contents: impl Write) -> Result<Inventory, Error> {
        let mut file = self.file.into_inner().map_err(|it| spool_failed(it.into_error()))?;
        // Skip the metadata files that the Finder and macOS's tar add to an archive.
        let is_apple_metadata = |path: &RelativePath| {
            path.as_str().starts_with("__MACOSX/") || path.split().1.starts_with("._")
        };
        let is_literal = matches!(top, Top::AsItIs | Top::System);
        let members = || self.members.iter().filter(|(it, _)| is_literal || !is_apple_metadata(it));
        let outer = members().next().and_then(|(path, _)| path.folders().next());
        let outer = outer
            .filter(|_| !is_literal && members().all(|(path, _)| path.folders().next() == outer));

        let mut targets = BTreeMap::new();
        for (path, link) in members().filter(|(_, it)| it.kind == Kind::Link && top != Top::System)
        {
            let mut target = vec![0; link.length as usize];
            file.read_exact_at(&mut target, link.offset).map_err(spool_failed)?;
            targets.insert(strip_outer(path, outer), target);
        }
        let outside = links::find_outside(&targets)?;
        if let Some((path, target)) = outside.first_key_value().filter(|_| top != Top::Source) {
            return Err(links::bad_link(path, target, "leaves the tree"));
        }

        let (mut builder, mut contents) = (Builder::default(), BufWriter::new(contents));
        for (path, &Member { kind, executable, offset, length }) in members() {
            let path = strip_outer(path, outer);
            if !outside.contains_key(path) {
                file.seek(SeekFrom::Start(offset)).map_err(spool_failed)?;
                builder.add(parse_path(path)?, kind, executable, length, &file, &mut contents)?;
            }
        }
        contents.flush().map_err(spool_failed)?;
        Ok(builder.finish())
    }
}

/// The path without the folder that is around all of the archive's files, if there is one.
fn strip_outer<'a>(path: &'a RelativePath, outer: Option<&str>) -> &'a [u8] {
    &path.as_str().as_bytes()[outer.map_or(0, |outer| outer.len() + 1)..]
}

fn parse_path(name: &[u8]) -> Result<RelativePath, Error> {
    let name = name.strip_prefix(b"./").unwrap_or(name);
    let checked = name.split(|byte| *byte == b'/').try_for_each(walk::check_name);
    checked.and_then(|()| walk::parse_path(name)).map_err(|fault| Error::bad_path(name, fault))
}

pub fn bad_archive(reason: impl Display) -> Error {
    Error::BadArchive(UntrustedText::new(reason.to_string()))
}

fn spool_failed(source: io::Error) -> Error {
    Error::Io { step: "unpack the archive", source }
}
