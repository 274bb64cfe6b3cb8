//! Where a runtime's release comes from: root's own file, or the source in the configuration.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use stillmade_protocol::{
    Name,
    runtime::{self, Refusal},
    worker::{Error, RuntimePlan},
};
use stillmade_release::{Header, architecture};
use stillmade_store::{HEADROOM_BYTES, Phase, Records, Runtime};
use ureq::{
    Body,
    http::{Response, StatusCode},
};

use crate::https::{self, ANSWER_TIMEOUT};

/// It holds at most one unfinished download for each name.
pub const DOWNLOADS: &str = "/var/lib/stillmade/cache/downloads";
/// A longer download goes on in another request, so this only bounds one that has stalled.
const BODY_TIMEOUT: Duration = Duration::from_secs(600);
const CHUNK_BYTES: usize = 256 << 10;

pub enum Origin {
    File(File),
    Source { folder: String, name: Name },
}

/// Its manifest is verified. Its image is not, until the supervisor has sealed it.
pub struct Release {
    pub header: Header,
    origin: Origin,
}

impl Release {
    /// Reads no more than the manifest.
    pub fn open(origin: Origin) -> Result<Self, Error> {
        let header = match &origin {
            Origin::File(file) if !file.metadata()?.is_file() => {
                return Err(Error::invalid("", "the release must be a regular file"));
            }
            Origin::File(file) => Header::read(BufReader::new(file))??,
            Origin::Source { folder, name } => {
                let url = url(folder, name);
                let body = get(&url, 0)?.into_body().into_reader();
                let header =
                    Header::read(BufReader::new(body)).map_err(|it| failed(&url, it))??;
                if header.manifest.name != *name {
                    let reason = format!("{url} is a release of {}", header.manifest.name);
                    return Err(Refusal::new("other-name", reason).into());
                }
                header
            }
        };
        Ok(Self { header, origin })
    }

    /// Refuses a source's release that is older than one which its name has selected here. A
    /// signature never expires, so a source could otherwise bring back a flaw that has been fixed.
    /// Root may still go back, by installing from a file.
    pub fn check_not_older(&self, records: &Records) -> Result<(), Error> {
        let (Origin::Source { .. }, offered) = (&self.origin, &self.header.manifest) else {
            return Ok(());
        };
        let history = history(records, &offered.name)?;
        let known = history.iter().position(|(it, _)| it.digest == offered.digest);
        let current = history.iter().position(|(it, _)| it.phase == Phase::Enabled);
        let is_newer = |index: usize, signed: Option<u64>| match known {
            // The name stays where it is, so only this version's own date could go back.
            Some(known) if Some(known) == current => {
                index == known && signed > offered.signed_unix_seconds
            }
            // Where the dates do not decide, the order in which the two were installed does.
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
        Err(Refusal::new("older-release", reason).into())
    }

    /// The obstacle is also returned as the error that installing would end in.
    pub fn plan(&self, installed: bool) -> io::Result<(RuntimePlan, Option<Error>)> {
        let manifest = &self.header.manifest;
        let download_bytes = match self.origin {
            Origin::Source { .. } if !installed => self.header.release_bytes() - self.received(),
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

    /// Returns the whole release, which has no name in the worker any more. `progress` is told how
    /// much is left.
    pub fn fetch(&self, progress: impl Fn(u64)) -> Result<File, Error> {
        let url = match &self.origin {
            Origin::File(file) => return Ok(file.try_clone()?),
            Origin::Source { folder, name } => url(folder, name),
        };
        let mut part = File::options().read(true).append(true).create(true).open(self.part())?;
        part.set_len(self.received())?;
        let total = self.header.release_bytes();
        loop {
            let before = part.metadata()?.len();
            match self.append(&url, &mut part, before, &progress) {
                // Only a transfer that brought something is worth another.
                Err(Error::RuntimeRefused { .. }) if part.metadata()?.len() > before => {}
                Err(error) if before < total => return Err(error),
                // A file that the source itself has cut is the sealer's to refuse.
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

    /// How much of this same release an earlier download has left.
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

/// Removes the unfinished downloads that have not grown for so long, and returns their size.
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

/// The versions that a name has selected, latest first, each with the time of its signing.
fn history(records: &Records, name: &Name) -> io::Result<Vec<(Runtime, Option<u64>)>> {
    let mut versions = Vec::new();
    for runtime in records.runtimes()?.into_iter().filter(|it| it.name == *name) {
        let manifest = records.manifest(runtime.digest)?;
        // A manifest is stored only once its version is enabled. By blocking and removing a
        // version, root withdraws it, so that a bad release does not bar those before it.
        let counts =
            runtime.phase == Phase::Enabled || manifest.is_some() && runtime.blocked.is_none();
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
    Refusal::new("download-failed", format!("cannot download {url}: {error}")).into()
}
