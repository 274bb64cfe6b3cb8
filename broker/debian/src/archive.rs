//! Downloads a suite's indexes and packages, and checks each against what was signed.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use stillmade_protocol::{Digest, HashingWriter, json::shorten};
use ureq::{Agent, Body, http::StatusCode};

use crate::{
    cache::CachedIndex,
    error::Error,
    files::FileIndex,
    packages::{Package, PackageIndex},
    release::Release,
};

const MAX_RELEASE_BYTES: u64 = 4 << 20;
const RELEASE_TIMEOUT: Duration = Duration::from_mins(1);
/// No index or package takes this long on a link that anybody would use.
const BODY_TIMEOUT: Duration = Duration::from_mins(30);
const BUFFER_BYTES: usize = 256 << 10;
/// Each suite, and the one before it.
const PREDECESSORS: [(&str, &str); 2] = [("trixie", "bookworm"), ("forky", "trixie")];

/// The component `main` of one suite, with its updates.
pub struct Archive {
    pub agent: Agent,
    pub mirror: String,
    pub security_mirror: Option<String>,
    pub keyring: PathBuf,
    pub suite: String,
    pub architecture: String,
    /// Where the indexes are kept.
    pub folder: PathBuf,
}

impl Archive {
    pub fn packages(&self) -> Result<PackageIndex, Error> {
        let cache = self.cache("packages");
        Ok(PackageIndex::new(cache.open(|| self.update_packages(&cache))?, &self.suite))
    }

    /// While this time stays the same, so does the index of packages. `None` means that it may change now.
    pub fn packages_confirmed_at(&self) -> Option<SystemTime> {
        self.cache("packages").confirmed_at()
    }

    /// Asks the mirror for news now. Unlike [`Self::packages`], this fails if the mirror does.
    pub fn refresh_packages(&self) -> Result<(), Error> {
        let cache = self.cache("packages");
        cache.refresh(|| self.update_packages(&cache))
    }

    /// If the mirror's lists of files fail verification, those of the previous suite serve as advice.
    pub fn files(&self) -> Result<FileIndex, Error> {
        let cache = self.cache("files");
        let previous = PREDECESSORS.iter().find(|(suite, _)| *suite == self.suite);
        let update = || match (self.update_files(&cache, &self.suite), previous) {
            (Err(Error::Mismatch { .. } | Error::Absent { .. }), Some((_, previous))) => {
                self.update_files(&cache, previous)
            }
            (updated, _) => updated,
        };
        FileIndex::new(cache.open(update)?, &self.suite)
    }

    /// Writes a package's `.deb`. After an error, what was written must not be used.
    pub fn download(&self, package: &Package, output: impl Write) -> Result<(), Error> {
        let mirror = self.security_mirror.as_ref().filter(|_| package.is_security_update);
        let url = format!("{}/{}", mirror.unwrap_or(&self.mirror), package.path);
        let downloaded = self.copy(&url, (package.sha256, package.bytes), output);
        if matches!(downloaded, Err(Error::Absent { .. })) {
            // A mirror drops a version when a newer one arrives.
            self.cache("packages").expire();
        }
        downloaded
    }

    fn update_packages(&self, cache: &CachedIndex) -> Result<(), Error> {
        let Self { mirror, suite, architecture, .. } = self;
        let mut releases = vec![self.release(mirror, suite)?];
        match self.release(mirror, &format!("{suite}-updates")) {
            Err(Error::Absent { .. }) => {}
            updates => releases.push(updates?),
        }
        let first_security_release = releases.len();
        for mirror in self.security_mirror.iter() {
            releases.push(self.release(mirror, &format!("{suite}-security"))?);
        }
        let path = format!("main/binary-{architecture}/Packages.xz");
        let contents = Vec::from_iter(releases.iter().map(|it| it.indexes.get(&path)));
        cache.update(&releases, &format!("{contents:?}"), |database| {
            let list = |(index, release)| {
                let text = XzDecoder::new(self.index(release, &path)?);
                Ok((BufReader::with_capacity(BUFFER_BYTES, text), index >= first_security_release))
            };
            PackageIndex::fill(database, releases.iter().enumerate().map(list))
        })
    }

    fn update_files(&self, cache: &CachedIndex, suite: &str) -> Result<(), Error> {
        let releases = [self.release(&self.mirror, suite)?];
        let paths = [&self.architecture, "all"].map(|it| format!("main/Contents-{it}.gz"));
        let contents = paths.each_ref().map(|path| releases[0].indexes.get(path));
        cache.update(&releases, &format!("{contents:?}"), |database| {
            let list = |path: &String| {
                let text = MultiGzDecoder::new(self.index(&releases[0], path)?);
                Ok(BufReader::with_capacity(BUFFER_BYTES, text))
            };
            FileIndex::fill(database, suite, paths.iter().map(list))
        })
    }

    /// Another mirror or keyring starts from nothing, so that it is not judged by the last one's.
    fn cache(&self, kind: &str) -> CachedIndex {
        let Self { mirror, security_mirror, keyring, suite, architecture, .. } = self;
        let origin = Digest::of(format!("{mirror} {security_mirror:?} {keyring:?}")).to_string();
        CachedIndex(self.folder.join(format!("{suite}-{architecture}-{kind}-v1-{:.12}.db", origin)))
    }

    fn release(&self, mirror: &str, suite: &str) -> Result<Release, Error> {
        let folder = format!("{mirror}/dists/{suite}");
        let url = format!("{folder}/InRelease");
        let text = self
            .get(&url, RELEASE_TIMEOUT)?
            .into_with_config()
            .limit(MAX_RELEASE_BYTES)
            .lossy_utf8(true);
        let text = text.read_to_string().map_err(|error| unreachable(&url, error))?;
        Release::verify(folder, suite, &text, &self.keyring)
            .map_err(|reason| Error::BadSignature { url, reason })
    }

    /// Returns an index only once all of it has been verified, so that no parser sees other bytes.
    fn index(&self, release: &Release, path: &str) -> Result<impl BufRead + use<>, Error> {
        let url = format!("{}/{path}", release.url);
        let Some(&expected @ (digest, _)) = release.indexes.get(path) else {
            return Err(Error::Absent { url });
        };
        let attempt = |url: &str| -> Result<File, Error> {
            let mut file = tempfile::tempfile_in(&self.folder)?;
            self.copy(url, expected, &mut file)?;
            file.rewind()?;
            Ok(file)
        };
        let (folder, _) = url.rsplit_once('/').expect("the address has a path");
        let by_hash =
            release.has_by_hash.then(|| attempt(&format!("{folder}/by-hash/SHA256/{digest}")));
        let file = by_hash.and_then(Result::ok).map_or_else(|| attempt(&url), Ok)?;
        Ok(BufReader::with_capacity(BUFFER_BYTES, file))
    }

    fn copy(
        &self,
        url: &str,
        (digest, length): (Digest, u64),
        output: impl Write,
    ) -> Result<(), Error> {
        let (body, mismatch) =
            (self.get(url, BODY_TIMEOUT)?, || Error::Mismatch { url: url.into() });
        if body.content_length().is_some_and(|it| it != length) {
            return Err(mismatch());
        }
        let (mut input, mut output) = (body.into_reader().take(length), HashingWriter::new(output));
        let mut buffer = vec![0; BUFFER_BYTES];
        while let read @ 1.. = input.read(&mut buffer).map_err(|it| unreachable(url, it))? {
            output.write_all(&buffer[..read])?;
        }
        if input.limit() > 0 {
            return Err(unreachable(url, io::Error::from(io::ErrorKind::UnexpectedEof)));
        }
        if output.digest() == digest { Ok(()) } else { Err(mismatch()) }
    }

    fn get(&self, url: &str, timeout: Duration) -> Result<Body, Error> {
        let request = self.agent.get(url).config().timeout_global(Some(timeout)).build();
        let response = request.call().map_err(|error| unreachable(url, error))?;
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            StatusCode::NOT_FOUND | StatusCode::GONE => Err(Error::Absent { url: url.into() }),
            status => Err(unreachable(url, format!("it answers {status}"))),
        }
    }
}

fn unreachable(url: &str, reason: impl std::fmt::Display) -> Error {
    Error::Unreachable { url: url.into(), reason: shorten(reason) }
}
