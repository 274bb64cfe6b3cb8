//! Moves blobs in and out: small ones inline, large ones as raw bytes in flat memory.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::Arc,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use stillmade_protocol::{
    Digest, HashingWriter,
    varlink::Server,
    worker::{
        BlobPart, Download, Downloading, Error, GetBlob, MAX_BLOB_BYTES, PutBlob, Request, Stored,
        Upload, Uploaded,
    },
};
use stillmade_store::{NewBlob, Store};
use tokio::{io::AsyncReadExt, time::timeout};

const CHUNK_BYTES: u64 = 1 << 20;
/// An upload that stalls gives its disk space back.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(300);

pub fn put(store: &Store, PutBlob { base64 }: PutBlob) -> Result<Stored, Error> {
    let bytes = stillmade_jobs::decode_base64("base64", &base64)?;
    check_room(store, bytes.len() as u64)?;
    Ok(Stored { blob: publish(store, store.content.receive(&bytes[..], bytes.len() as u64)?)? })
}

pub fn get(store: &Store, GetBlob { blob, offset }: GetBlob) -> Result<BlobPart, Error> {
    let ((file, length), offset) = (open(store, blob)?, offset.unwrap_or(0));
    let rest = length
        .checked_sub(offset)
        .ok_or_else(|| Error::invalid("offset", format!("the blob has {length} bytes")))?;
    let mut bytes = vec![0; rest.min(CHUNK_BYTES) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(BlobPart { base64: BASE64_STANDARD.encode(bytes), length })
}

pub async fn upload(
    store: &Arc<Store>,
    server: &mut Server<Request>,
    Upload { length }: Upload,
) -> io::Result<()> {
    let begin = move |store: &Store| {
        check_room(store, length)?;
        Ok(store.content.blob_file()?)
    };
    let mut file = match store.with(begin).await {
        Ok(file) => Ok(HashingWriter::new(file)),
        Err(error) => return server.refuse(error).await,
    };
    server.reply(Uploaded { blob: None }).await?;

    // After a failed write the rest is still read, so that the client gets to hear the error.
    let mut remaining = length;
    while remaining > 0 {
        let mut chunk = vec![0; remaining.min(CHUNK_BYTES) as usize];
        timeout(CHUNK_TIMEOUT, server.stream().read_raw(&mut chunk)).await??;
        remaining -= chunk.len() as u64;
        file = store
            .with(move |_| file.and_then(|mut file| file.write_all(&chunk).map(|()| file)))
            .await;
    }
    let finish = |store: &Store| {
        let (file, digest) = file?.finish();
        Ok(Uploaded { blob: Some(publish(store, NewBlob::finish(file, digest)?)?) })
    };
    server.answer(store.with(finish).await).await
}

pub async fn download(
    store: &Arc<Store>,
    server: &mut Server<Request>,
    Download { blob }: Download,
) -> io::Result<()> {
    let (mut file, length) = match store.with(move |store| open(store, blob)).await {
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

fn open(store: &Store, blob: Digest) -> Result<(File, u64), Error> {
    store.content.blob(blob)?.ok_or_else(|| Error::not_found("blob", blob))
}

fn publish(store: &Store, blob: NewBlob) -> io::Result<Digest> {
    let digest = blob.digest();
    store.content.publish(vec![blob]).map(|()| digest)
}

fn check_room(store: &Store, length: u64) -> Result<(), Error> {
    if length > MAX_BLOB_BYTES {
        return Err(Error::invalid("length", format!("a blob has at most {MAX_BLOB_BYTES} bytes")));
    }
    Ok(store.content.check_room(length)?)
}
