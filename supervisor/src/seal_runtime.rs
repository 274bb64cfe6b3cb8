//! A helper program that verifies the runtime release on its standard input, stores the image, and
//! prints the result as JSON.
//!
//! The copy has no file name until it is complete, verified and synced, so a failure leaves no
//! partial image.

mod disk;

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek},
    os::fd::{AsFd, AsRawFd},
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, fchmod, linkat, open};
use stillmade_protocol::{
    Digest, HashingWriter,
    runtime::{FOLDER, Refusal, image_path},
    supervisor::Error,
};
use stillmade_release::Header;

fn main() -> io::Result<()> {
    let sealed = seal().unwrap_or_else(|error| {
        let reason = format!("cannot write to {FOLDER}: {error}");
        Err(match error.kind() {
            io::ErrorKind::StorageFull => Error::DiskFull { reason },
            _ => Error::Fault { reason },
        })
    });
    Ok(serde_json::to_writer(io::stdout(), &sealed)?)
}

fn seal() -> io::Result<Result<Digest, Error>> {
    let mut release = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    release.rewind()?;
    let fitting = |header: Header| header.manifest.check_platform().map(|()| header.manifest);
    let manifest = match Header::read(&mut release)?.and_then(fitting) {
        Ok(manifest) => manifest,
        Err(refusal) => return Ok(Err(refusal.into())),
    };

    let unnamed = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let copy = File::from(open(FOLDER, unnamed, Mode::empty())?);
    let found = match HashingWriter::new(disk::Unprivileged(&copy))
        .copy(&mut release, manifest.download_bytes)
    {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            return Ok(Err(Refusal::new("cut-short", "it ends before its image does").into()));
        }
        found => found?,
    };
    if found != manifest.digest || !release.fill_buf()?.is_empty() {
        let reason = format!("its image is not the signed one, {}", manifest.digest);
        return Ok(Err(Refusal::new("digest-mismatch", reason).into()));
    }
    publish(&copy, found)?;
    Ok(Ok(found))
}

/// Gives the copy its name in two steps. A link cannot replace a damaged image, and a rename needs
/// a name to start from.
fn publish(copy: &File, digest: Digest) -> io::Result<()> {
    fchmod(copy, Mode::from_raw_mode(0o444))?;
    copy.sync_all()?;
    let (unnamed, draft) =
        (format!("/proc/self/fd/{}", copy.as_raw_fd()), format!("{FOLDER}/.new"));
    // A file with the temporary name exists only after a crash.
    let _ = fs::remove_file(&draft);
    linkat(CWD, unnamed, CWD, &draft, AtFlags::SYMLINK_FOLLOW)?;
    fs::rename(draft, image_path(digest))?;
    File::open(FOLDER)?.sync_all()
}
