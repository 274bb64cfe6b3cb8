//! Obtains a runtime's release, from a file that root gives or from the source in the
//! configuration.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use stillmade_domain::Cause;
use stillmade_domain::{InstallPhase, RuntimeVersion};
use stillmade_protocol::{
    Name, runtime,
    worker::{Error, RuntimePlan},
};
use stillmade_release::{Header, architecture};
use stillmade_store::{HEADROOM_BYTES, Records};
use ureq::{
    Body,
    http::{Response, StatusCode},
};

use crate::https::{self, ANSWER_TIMEOUT};

/// This folder holds at most one unfinished download for each runtime name.
pub const DOWNLOADS: &str = "/var/lib/stillmade/cache/downloads";
/// A download that takes longer resumes in another request, so this timeout ends only a stalled
/// one.
const BODY_TIMEOUT: Duration = Duration::from_secs(600);
const CHUNK_BYTES: usize = 256 << 10;

pub enum ReleaseSource {
    File(File),
    Source { folder: String, name: Name },
}

/// A release whose manifest is verified. The image is verified later, when the supervisor seals it.
pub struct Release {
    pub header: Header,
    origin: ReleaseSource,
}

impl Release {
    /// Reads only the manifest, and not the image.
    pub fn open(origin: ReleaseSource) -> Result<Self, Error> {
        let header = match &origin {
            ReleaseSource::File(file) if !file.metadata()?.is_file() => {
                return Err(Error::invalid("", "the release must be a regular file"));
            }
            ReleaseSource::File(file) => Header::read(BufReader::new(file))??,
            ReleaseSource::Source { folder, name } => {
                let url = url(folder, name);
                let body = get(&url, 0)?.into_body().into_reader();
                let header =
                    Header::read(BufReader::new(body)).map_err(|it| failed(&url, it))??;
                if header.manifest.name != *name {
                    let reason = format!("{url} is a release of {}", header.manifest.name);
                    return Err(Cause::OtherName.refuse_runtime(reason));
                }
                header
            }
        };
        Ok(Self { header, origin })
    }

    /// Refuses a downloaded release that is older than one which this worker has enabled under the
    /// same name. A signature never expires, so a source could otherwise bring back a flaw that was
    /// fixed. Root can still go back by installing from a file.
    pub fn check_not_older(&self, records: &Records) -> Result<(), Error> {
        let (ReleaseSource::Source { .. }, offered) = (&self.origin, &self.header.manifest) else {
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

    /// Describes the installation. If something is in the way, also returns the error that
    /// installing would end with.
    pub fn plan(&self, installed: bool) -> io::Result<(RuntimePlan, Option<Error>)> {
        let manifest = &self.header.manifest;
        let download_bytes = match self.origin {
            ReleaseSource::Source { .. } if !installed => {
                self.header.release_bytes() - self.received()
            }
            _ => 0,
        };
        let disk = rustix::fs::statvfs(runtime::FOLDER)?;
        let free_bytes = disk.f_bavail * disk.f_frsize;
        let needed =
            download_bytes.saturating_add(manifest.disk_bytes).saturating_add(HEADROOM_BYTES);
        let needed_bytes = if installed { 0 } else { needed };
        let shortage = (free_bytes < needed_bytes).then(|| Error::DiskFull {
            reason: format!(
                "installing needs {needed_bytes} bytes, and the disk has {free_bytes} free"
            ),
        });
        let obstacle = manifest.check_platform().err().map(Error::from).or(shortage);
        let plan = RuntimePlan {
            name: manifest.name.clone(),
            digest: manifest.digest,
            architecture: manifest.architecture.clone(),
            installed,
            download_bytes,
            disk_bytes: manifest.disk_bytes,
            needed_bytes,
            free_bytes,
            obstacle: obstacle.as_ref().map(Error::to_string),
        };
        Ok((plan, obstacle))
    }

    /// Returns the whole release as an open file, which is already unlinked if it was downloaded.
    /// `progress` is called with the number of bytes left.
    pub fn fetch(&self, progress: impl Fn(u64)) -> Result<File, Error> {
        let url = match &self.origin {
            ReleaseSource::File(file) => return Ok(file.try_clone()?),
            ReleaseSource::Source { folder, name } => url(folder, name),
        };
        let mut part = File::options().read(true).append(true).create(true).open(self.part())?;
        part.set_len(self.received())?;
        let total = self.header.release_bytes();
        loop {
            let before = part.metadata()?.len();
            match self.append(&url, &mut part, before, &progress) {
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

    fn append(
        &self,
        url: &str,
        part: &mut File,
        start: u64,
        progress: impl Fn(u64),
    ) -> Result<(), Error> {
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
            progress(left);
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

    fn part(&self) -> PathBuf {
        format!("{DOWNLOADS}/{}.part", self.header.manifest.name).into()
    }
}

/// Removes the unfinished downloads that have not grown for `older_than`, and returns their size.
pub fn discard_downloads(older_than: Duration) -> io::Result<u64> {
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

fn url(folder: &str, name: &Name) -> String {
    format!("{folder}/{name}-{}.runtime", architecture())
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
