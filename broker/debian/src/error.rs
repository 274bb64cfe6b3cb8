//! Why packages could not be had.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot download {url}: {reason}")]
    Unreachable { url: String, reason: String },
    #[error("the mirror has no {url}; it may be in the middle of an update")]
    Absent { url: String },
    #[error("{url} is refused: {reason}")]
    BadSignature { url: String, reason: String },
    #[error(
        "{url} is not the file that the signed index describes; the mirror may be in the middle of an update"
    )]
    Mismatch { url: String },
    #[error("Debian's {suite} has no package {name:?}{}", needed_by(.by))]
    Unknown { suite: String, name: String, by: Option<String> },
    #[error("the admin does not allow the package {name:?}{}; see [packages] in worker.toml", needed_by(.by))]
    NotAllowed { name: String, by: Option<String> },
    /// The worker's own disk failed, and the mirror is not to blame.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let is_full = error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull);
        let kind = if is_full { io::ErrorKind::StorageFull } else { io::ErrorKind::Other };
        io::Error::new(kind, format!("Debian's index: {error}")).into()
    }
}

fn needed_by(package: &Option<String>) -> String {
    package.as_ref().map_or(String::new(), |it| format!(", which {it} needs"))
}
