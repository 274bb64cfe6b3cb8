//! Obtains a runtime's release, from a file that root gives or from the source in the
//! configuration.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    os::unix::fs::FileExt,
    sync::Arc,
    time::Duration,
};

use stillmade_domain::{Cause, InstallPhase, RuntimeVersion};
use stillmade_engine::transactions::runtimes;
use stillmade_package::ensure;
use stillmade_policy::config::Config;
use stillmade_protocol::{
    Name, journal, runtime,
    worker::{Error, RuntimePlan},
};
use stillmade_release::{Header, Manifest, ReleaseError, architecture};
use stillmade_store::{Cache, HEADROOM_BYTES, Records, Store};
use tokio::sync::Mutex;
use tracing::warn;
use ureq::{
    Body,
    http::{Response, StatusCode},
};

use crate::https::{self, ANSWER_TIMEOUT};

/// This folder holds at most one unfinished download for each runtime name.
const DOWNLOADS: &str = "/var/lib/stillmade/cache/downloads";
/// A download that takes longer resumes in another request, so this timeout ends only a stalled
/// one.
const BODY_TIMEOUT: Duration = Duration::from_secs(600);
const CHUNK_BYTES: usize = 256 << 10;

enum ReleaseSource {
    File(File),
    Url(String),
}

/// A release whose manifest is verified. The image is verified later, when the supervisor seals it.
pub struct Release {
    pub header: Header,
    source: ReleaseSource,
}

impl Release {
    /// Reads the manifest of the release in `file`, or else of the configured source's release of
    /// `name`. The image is not read.
    pub fn open(config: &Config, name: Option<Name>, file: Option<File>) -> Result<Self, Error> {
        match (name, file, config.runtimes.source()) {
            (None, Some(file), _) => Self::of_file(file),
            (Some(name), None, Some(folder)) => Self::of_source(folder, name),
            (Some(name), None, None) => Err(Cause::NoSource.refuse_runtime(format!(
                "no source of runtimes is configured; to make a release, as root, run stillmadectl runtime build {name}"
            ))),
            _ => Err(Error::invalid("name", "give either a name or a descriptor")),
        }
    }

    fn of_file(file: File) -> Result<Self, Error> {
        ensure(file.metadata()?.is_file(), "", "the release must be a regular file")?;
        Ok(Self { header: read_header(&file, Error::from)?, source: ReleaseSource::File(file) })
    }

    fn of_source(folder: &str, name: Name) -> Result<Self, Error> {
        let url = format!("{folder}/{name}-{}.runtime", architecture());
        let header = read_header(get(&url, 0)?.into_body().into_reader(), |it| failed(&url, it))?;
        if header.manifest.name != name {
            let reason = format!("{url} is a release of {}", header.manifest.name);
            return Err(Cause::OtherName.refuse_runtime(reason));
        }
        Ok(Self { header, source: ReleaseSource::Url(url) })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.header.manifest
    }

    /// Refuses a downloaded release that is older than one which this worker has enabled under the
    /// same name. A signature never expires, so a source could otherwise bring back a flaw that was
    /// fixed. Root can still go back by installing from a file.
    pub fn check_not_older(&self, records: &Records) -> Result<(), Error> {
        let (ReleaseSource::Url(_), offered) = (&self.source, self.manifest()) else {
            return Ok(());
        };
        let history = history(records, &offered.name)?;
        let known = history.iter().position(|(it, _)| it.digest == offered.digest);
        let current = history.iter().position(|(it, _)| it.phase == InstallPhase::Enabled);
        let is_newer = |index: usize, signed: Option<u64>| match known {
            // The offered version is the enabled one, so only its own signing date could go back.
            Some(known) if Some(known) == current => {
                index == known && signed > offered.signed_unix_seconds
            }
            // If the dates are equal, the version that was installed later counts as newer.
            Some(known) if index < known => signed >= offered.signed_unix_seconds,
            _ => signed > offered.signed_unix_seconds,
        };
        let newer = history.iter().enumerate().find(|(index, (_, it))| is_newer(*index, *it));
        let Some((_, (newer, _))) = newer else { return Ok(()) };
        let reason = format!(
            "the source offers an older release of {} than {}, which this worker has had; \
             to go back on purpose, root installs the release from its file",
            offered.name, newer.digest
        );
        Err(Cause::OlderRelease.refuse_runtime(reason))
    }

    /// Describes the installation, and whatever would keep it from succeeding.
    pub fn plan(&self, store: &Store) -> io::Result<RuntimePlan> {
        let Manifest { name, digest, architecture, disk_bytes, .. } = self.manifest();
        let found = store.read(|records| runtimes::find(records, &digest.to_string()));
        let installed = found.is_ok_and(|it| it.bytes.is_some());
        let disk = rustix::fs::statvfs(runtime::FOLDER)?;
        let free_bytes = disk.f_bavail * disk.f_frsize;
        let download_bytes = if installed { 0 } else { self.bytes_to_download() };
        let needed = download_bytes.saturating_add(*disk_bytes).saturating_add(HEADROOM_BYTES);
        let needed_bytes = if installed { 0 } else { needed };
        let reason =
            format!("installing needs {needed_bytes} bytes, and the disk has {free_bytes} free");
        let obstacle = store
            .read(|records| runtimes::expect_installable(records, name, *digest))
            .and_then(|()| store.read(|records| self.check_not_older(records)))
            .and_then(|()| Ok(self.manifest().check_platform()?))
            .err()
            .or((free_bytes < needed_bytes).then_some(Error::DiskFull { reason }));
        Ok(RuntimePlan {
            name: name.clone(),
            digest: *digest,
            architecture: architecture.clone(),
            installed,
            download_bytes,
            disk_bytes: *disk_bytes,
            needed_bytes,
            free_bytes,
            obstacle: obstacle.map(|it| it.to_string()),
        })
    }

    pub fn bytes_to_download(&self) -> u64 {
        match self.source {
            ReleaseSource::File(_) => 0,
            ReleaseSource::Url(_) => self.header.release_bytes() - self.received(),
        }
    }

    /// Returns the whole release as an open file, which is already unlinked if it was downloaded.
    /// `progress` is called with the number of bytes left.
    pub fn fetch(&self, mut progress: impl FnMut(u64)) -> Result<File, Error> {
        let url = match &self.source {
            ReleaseSource::File(file) => return Ok(file.try_clone()?),
            ReleaseSource::Url(url) => url,
        };
        let mut part = File::options().read(true).append(true).create(true).open(self.part())?;
        part.set_len(self.received())?;
        let total = self.header.release_bytes();
        loop {
            let before = part.metadata()?.len();
            match self.append(url, &mut part, &mut progress) {
                // A failed transfer is resumed only if it made progress.
                Err(Error::RuntimeRefused { .. }) if part.metadata()?.len() > before => {}
                Err(error) if before < total => return Err(error),
                // If the source's own file is too short, sealing the runtime refuses it.
                _ => break,
            }
        }
        fs::remove_file(self.part())?;
        part.rewind()?;
        Ok(part)
    }

    fn append(&self, url: &str, part: &mut File, mut report: impl FnMut(u64)) -> Result<(), Error> {
        let start = part.metadata()?.len();
        let mut left = self.header.release_bytes() - start;
        let response = get(url, start)?;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(());
        }
        let repeated = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { start };
        let mut body = response.into_body().into_reader();
        io::copy(&mut body.by_ref().take(repeated), &mut io::sink())
            .map_err(|it| failed(url, it))?;
        let (mut body, mut chunk) = (body.take(left), vec![0; CHUNK_BYTES]);
        loop {
            report(left);
            match body.read(&mut chunk).map_err(|error| failed(url, error))? {
                0 => return Ok(()),
                length => part.write_all(&chunk[..length]).map(|()| left -= length as u64)?,
            }
        }
    }

    /// Returns how many bytes of this release an earlier download has left on disk.
    fn received(&self) -> u64 {
        let mut start = vec![0; self.header.line.len()];
        let length =
            |part: File| part.read_exact_at(&mut start, 0).and(part.metadata()).map(|it| it.len());
        let length = File::open(self.part()).and_then(length).unwrap_or(0);
        if start == self.header.line { length.min(self.header.release_bytes()) } else { 0 }
    }

    fn part(&self) -> String {
        format!("{DOWNLOADS}/{}.part", self.manifest().name)
    }
}

/// The unfinished downloads, which are kept so that a download can resume.
pub struct Downloads {
    /// An install holds this lock, and still needs its download meanwhile.
    pub install_lock: Arc<Mutex<()>>,
}

impl Cache for Downloads {
    fn evict(&self, bytes: u64) -> u64 {
        let mut freed = 0;
        for idle in [Duration::from_hours(1), Duration::from_mins(1), Duration::ZERO] {
            if freed < bytes {
                freed += self.expire(idle);
            }
        }
        freed
    }

    fn expire(&self, idle: Duration) -> u64 {
        let Ok(_lock) = self.install_lock.try_lock() else { return 0 };
        discard_downloads(idle).unwrap_or_else(|error| {
            warn!(message_id = journal::WORKER_FAULT, "Cannot remove a download: {error}");
            0
        })
    }
}

/// Removes the unfinished downloads that have not grown for `older_than`, and returns their size.
fn discard_downloads(older_than: Duration) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(DOWNLOADS)? {
        let (path, metadata) = entry.and_then(|it| Ok((it.path(), it.metadata()?)))?;
        if metadata.modified()?.elapsed().is_ok_and(|age| age >= older_than) {
            fs::remove_file(path)?;
            bytes += metadata.len();
        }
    }
    Ok(bytes)
}

/// Lists the versions that have been enabled under a name, latest first, with their signing times.
fn history(records: &Records, name: &Name) -> io::Result<Vec<(RuntimeVersion, Option<u64>)>> {
    let mut versions = Vec::new();
    for runtime in records.runtimes().list()?.into_iter().filter(|it| it.name == *name) {
        let manifest = records.runtimes().manifest(runtime.digest)?;
        // A manifest is stored only once its version has been enabled. A version that root has
        // blocked does not count, so that a bad release does not bar the releases before it.
        let counts = runtime.phase == InstallPhase::Enabled
            || manifest.is_some() && runtime.blocked.is_none();
        if counts {
            versions.push((runtime, manifest.and_then(|it| it.get("signedUnixSeconds")?.as_u64())));
        }
    }
    Ok(versions)
}

/// `unreadable` words the error for a release that could not be read, and so was not judged.
fn read_header(
    release: impl Read,
    unreadable: impl Fn(io::Error) -> Error,
) -> Result<Header, Error> {
    Header::read(BufReader::new(release)).map_err(|error| match error {
        ReleaseError::Io(error) => unreadable(error),
        ReleaseError::Refused(refusal) => refusal.into(),
    })
}

fn get(url: &str, start: u64) -> Result<Response<Body>, Error> {
    let settings = https::settings()
        .timeout_recv_response(Some(ANSWER_TIMEOUT))
        .timeout_recv_body(Some(BODY_TIMEOUT));
    let request = settings.build().new_agent().get(url).header("Range", format!("bytes={start}-"));
    let response = request.call().map_err(|error| failed(url, error))?;
    match response.status() {
        StatusCode::OK | StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
            Ok(response)
        }
        status => Err(failed(url, status)),
    }
}

fn failed(url: &str, error: impl Display) -> Error {
    Cause::DownloadFailed.refuse_runtime(format!("cannot download {url}: {error}"))
}
