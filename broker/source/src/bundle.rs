//! Turns a local repository into a bundle of one commit. `stillmadectl` does this itself, because
//! the broker never reads a caller's paths.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use gix_config::file::Metadata;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::data::{self, entry};
use gix_zlib::{
    Compression, Status,
    stream::deflate::{Compress, FlushCompress},
};
use stillmade_protocol::tree::MAX_FILE_BYTES;

use crate::{
    error::{Error, GitObject},
    header::BundleHeader,
    limits::{Budget, MAX_BUNDLE_BYTES},
    objects::ObjectStore,
    repository::Repository,
    url::Url,
    walk::{self, Choice, Listing},
};

const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// Writes a bundle that holds one commit of the repository at `folder`, with its trees, blobs
/// and submodules, and no history. Returns the commit's ID, which is the revision to give to [`crate::seal`].
pub fn bundle_folder(
    folder: &Path,
    revision: Option<&str>,
    choice: Choice,
    bundle: &mut File,
) -> Result<String, Error> {
    let mut repositories = vec![Repository::open(folder)?];
    let (commit, root) = repositories[0].resolve(revision)?;
    let mut objects =
        vec![(GitObject::new(commit, ""), Kind::Commit), (GitObject::new(root, ""), Kind::Tree)];
    let mut seen = HashSet::new();
    for node in list(&mut repositories, folder, root, choice)?.nodes {
        let kind = node.object_kind();
        objects.extend(seen.insert((node.id, kind)).then(|| (node.object(), kind)));
    }

    let failed = Error::io("write the bundle");
    let mut output = BufWriter::with_capacity(WRITE_BUFFER_BYTES, bundle);
    output.write_all(BundleHeader::text_for(commit).as_bytes()).map_err(failed)?;
    let mut pack = gix_hash::io::Write::new(output, commit.kind());
    pack.write_all(&data::header::encode(data::Version::V2, objects.len() as u32))
        .map_err(failed)?;
    let mut total = Budget::new(MAX_BUNDLE_BYTES, "bytes in a bundle");
    // The bundle stays on this machine, where compressing takes longer than copying.
    let mut zlib = Compress::new(Compression::NONE);
    let mut buffer = vec![0; WRITE_BUFFER_BYTES];
    for (object, kind) in objects {
        let bytes = repositories.read_as(&object, kind, MAX_FILE_BYTES)?;
        let header = match kind {
            Kind::Commit => entry::Header::Commit,
            Kind::Tree => entry::Header::Tree,
            _ => entry::Header::Blob,
        };
        total.spend(bytes.len() as u64)?;
        header.write_to(bytes.len() as u64, &mut pack).map_err(failed)?;
        deflate(&mut zlib, &bytes, &mut buffer, &mut pack).map_err(failed)?;
    }
    let checksum = pack.hash.try_finalize().map_err(|error| failed(io::Error::other(error)))?;
    pack.inner.write_all(checksum.as_slice()).and_then(|()| pack.inner.flush()).map_err(failed)?;
    Ok(commit.to_string())
}

/// Returns the URL that the repository at `folder` was cloned from, if that is on a Git host.
pub fn origin_of(folder: &Path) -> Option<Url> {
    let own = Repository::open(folder).ok()?.git_folder;
    let main = gix_discover::path::from_plain_file(&own.join("commondir")).and_then(Result::ok);
    let text = fs::read(own.join(main.unwrap_or_default()).join("config")).ok()?;
    let config =
        gix_config::File::from_bytes_no_includes(&text, Metadata::api(), Default::default());
    config.ok()?.string("remote.origin.url")?.to_string().parse().ok()
}

/// Lists the commit's tree, and adds each submodule's repository to `repositories`. A submodule is
/// found either checked out or below `.git/modules`.
fn list(
    repositories: &mut Vec<Repository>,
    folder: &Path,
    root: ObjectId,
    choice: Choice,
) -> Result<Listing, Error> {
    loop {
        let mut missing = match walk::list(repositories, root, choice) {
            Err(Error::Submodules(missing)) => missing,
            other => return other,
        };
        let git_folder = repositories[0].git_folder.clone();
        missing.retain(|it| {
            let places = it.store.iter().map(|store| git_folder.join(store));
            let places = places.chain([folder.join(&it.submodule.path)]);
            let has_it = |repository: &Repository| {
                it.submodule.commit.parse().is_ok_and(|id| repository.has(id))
            };
            let found = places.filter_map(|place| Repository::open(&place).ok()).find(has_it);
            found.map(|repository| repositories.push(repository)).is_none()
        });
        if !missing.is_empty() {
            return Err(Error::Submodules(missing));
        }
    }
}

/// Writes one zlib stream. Reusing `zlib` and `buffer` saves two large allocations for each file.
fn deflate(
    zlib: &mut Compress,
    bytes: &[u8],
    buffer: &mut [u8],
    output: &mut impl Write,
) -> io::Result<()> {
    zlib.reset();
    loop {
        let (rest, before) = (&bytes[zlib.total_in() as usize..], zlib.total_out());
        let status =
            zlib.compress(rest, buffer, FlushCompress::Finish).map_err(io::Error::other)?;
        output.write_all(&buffer[..(zlib.total_out() - before) as usize])?;
        if status == Status::StreamEnd {
            return Ok(());
        }
    }
}
