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
use stillmade_release::{Header, ReleaseError};

fn main() -> io::Result<()> {
    let sealed = seal().map_err(|error| match error {
        ReleaseError::Refused(refusal) => refusal.into(),
        ReleaseError::Io(error) => {
            let reason = format!("cannot write to {FOLDER}: {error}");
            match error.kind() {
                io::ErrorKind::StorageFull => Error::DiskFull { reason },
                _ => Error::Fault { reason },
            }
        }
    });
    Ok(serde_json::to_writer(io::stdout(), &sealed)?)
}

fn seal() -> Result<Digest, ReleaseError> {
    let refuse = |cause, reason: &str| ReleaseError::Refused(Refusal::new(cause, reason));
    let mut release = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    release.rewind()?;
    let header = Header::read(&mut release)?;
    header.manifest.check_platform().map_err(ReleaseError::Refused)?;
    let manifest = header.manifest;

    let unnamed = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let copy = File::from(open(FOLDER, unnamed, Mode::empty()).map_err(io::Error::from)?);
    let writer = HashingWriter::new(disk::Unprivileged(&copy));
    let found = match writer.copy(&mut release, manifest.download_bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            return Err(refuse("cut-short", "it ends before its image does"));
        }
        found => found?,
    };
    if found != manifest.digest || !release.fill_buf()?.is_empty() {
        let reason = format!("its image is not the signed one, {}", manifest.digest);
        return Err(refuse("digest-mismatch", &reason));
    }
    publish(&copy, found)?;
    Ok(found)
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
