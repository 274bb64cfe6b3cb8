//! Receives small blobs inline, and sends any blob, either inline or as raw bytes in constant memory.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::{
    Digest,
    varlink::Server,
    worker::{BlobPart, Download, Downloading, Error, GetBlob, PutBlob, Request, Stored},
};
use stillmade_store::Store;
use tokio::io::AsyncReadExt;

pub const CHUNK_BYTES: u64 = 1 << 20;

pub fn put(store: &Store, PutBlob { base64 }: PutBlob) -> Result<Stored, Error> {
    let bytes = stillmade_jobs::decode_base64("base64", &base64)?;
    Ok(Stored { blob: store.content.put(&bytes)? })
}

pub fn get(store: &Store, GetBlob { blob, offset }: GetBlob) -> Result<BlobPart, Error> {
    let (mut file, rest) = open(store, blob, offset)?;
    let (mut bytes, length) = (vec![0; rest.min(CHUNK_BYTES) as usize], rest + offset.unwrap_or(0));
    file.read_exact(&mut bytes)?;
    Ok(BlobPart { base64: BASE64_STANDARD.encode(bytes), length })
}

pub async fn download(
    store: &Arc<Store>,
    server: &mut Server<Request>,
    Download { blob, offset }: Download,
) -> io::Result<()> {
    let (mut file, length) = match store.with(move |store| open(store, blob, offset)).await {
        Ok((file, length)) => (tokio::fs::File::from_std(file), length),
        Err(error) => return server.refuse(error).await,
    };
    server.reply(Downloading { length }).await?;
    let mut chunk = vec![0; length.min(CHUNK_BYTES) as usize];
    loop {
        match file.read(&mut chunk).await? {
            0 => return Ok(()),
            read => server.stream().write_raw(&chunk[..read]).await?,
        }
    }
}

/// Opens a blob at an offset, and says how many bytes follow.
fn open(store: &Store, blob: Digest, offset: Option<u64>) -> Result<(File, u64), Error> {
    let (mut file, length) = stillmade_jobs::open_blob(store, blob)?;
    let offset = offset.unwrap_or(0);
    let too_far = || Error::invalid("offset", format!("the blob has {length} bytes"));
    let rest = length.checked_sub(offset).ok_or_else(too_far)?;
    file.seek(SeekFrom::Start(offset))?;
    Ok((file, rest))
}
