//! Receives a large blob as raw bytes, in constant memory. An upload that has a name can be resumed.
//!
//! Disk space is reserved before the first byte, so uploads that are admitted together all fit.

use std::{
    collections::HashMap,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use stillmade_protocol::{
    HashingWriter, RequestId,
    varlink::Server,
    worker::{Error, MAX_BLOB_BYTES, Request, Upload, Uploaded},
};
use stillmade_store::{NewBlob, Priority, Reservation, Store, TempFile, file_cost};
use tokio::time::{Instant, sleep_until, timeout};

use crate::blobs::CHUNK_BYTES;

/// An upload that stalls gives its connection back.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(300);
const KEEP_UNFINISHED: Duration = Duration::from_secs(3600);
const MAX_UNFINISHED: usize = 256;

#[derive(Default)]
pub struct Uploads {
    unfinished: Mutex<HashMap<RequestId, SharedUpload>>,
}

type SharedUpload = Arc<tokio::sync::Mutex<PartialUpload>>;

struct PartialUpload {
    /// This becomes an error once a write has failed, or the transfer is over.
    file: io::Result<HashingWriter<TempFile>>,
    length: u64,
    received: u64,
    /// The number of the newest connection. Only that one may write, since an older one may be dead.
    connection: u64,
    active_at: Instant,
}

pub async fn upload(
    store: &Arc<Store>,
    uploads: &Arc<Uploads>,
    server: &mut Server<Request>,
    request: Upload,
) -> io::Result<()> {
    let (shared, connection, received) = match begin(store, uploads, &request).await {
        Ok(begun) => begun,
        Err(error) => return server.refuse(error).await,
    };
    let outcome = receive(store, uploads, server, &request, &shared, connection, received).await;
    // A transfer that may never be resumed must not keep others from the room for its rest.
    let mut transfer = shared.lock().await;
    if transfer.connection == connection {
        transfer.reservation().into_iter().for_each(|it| it.spend(u64::MAX));
    }
    outcome
}

async fn receive(
    store: &Arc<Store>,
    uploads: &Uploads,
    server: &mut Server<Request>,
    request: &Upload,
    shared: &SharedUpload,
    connection: u64,
    mut received: u64,
) -> io::Result<()> {
    server.reply(Uploaded { blob: None, offset: Some(received) }).await?;

    // After a failed write the rest is still read, so that the client gets to hear the error.
    let mut chunk = Vec::new();
    while received < request.length {
        chunk.resize((request.length - received).min(CHUNK_BYTES) as usize, 0);
        timeout(CHUNK_TIMEOUT, server.stream().read_raw(&mut chunk)).await??;
        received += chunk.len() as u64;
        let mut transfer = shared.clone().lock_owned().await;
        if transfer.connection != connection {
            return Err(io::Error::other("another connection has taken the upload over"));
        }
        chunk = store.with(move |_| transfer.append(chunk)).await;
    }
    request.resume.iter().for_each(|name| uploads.forget(name, shared));
    let file = shared.lock().await.take();
    let finish = |store: &Store| {
        let (file, digest) = file?.finish();
        let blob = store.content.publish_upload(NewBlob::finish(file, digest)?)?;
        Ok(Uploaded { blob: Some(blob), offset: None })
    };
    server.answer(store.with(finish).await).await
}

/// Returns the transfer, this connection's number, and how many bytes have arrived already.
async fn begin(
    store: &Arc<Store>,
    uploads: &Arc<Uploads>,
    request: &Upload,
) -> Result<(SharedUpload, u64, u64), Error> {
    let Upload { length, ref resume } = *request;
    if length > MAX_BLOB_BYTES {
        return Err(Error::invalid("length", format!("a blob has at most {MAX_BLOB_BYTES} bytes")));
    }
    let known = resume.as_ref().and_then(|name| uploads.unfinished.lock().get(name).cloned());
    let shared = match known {
        Some(shared) => shared,
        None => {
            let create = move |store: &Store| {
                let room = store.content.space.reserve(file_cost(length), Priority::New)?;
                store.content.temp_file(room)
            };
            let file = Ok(HashingWriter::new(store.with(create).await?));
            let transfer = PartialUpload {
                file,
                length,
                received: 0,
                connection: 0,
                active_at: Instant::now(),
            };
            let shared = Arc::new(tokio::sync::Mutex::new(transfer));
            resume.iter().try_for_each(|name| keep(uploads, name, &shared))?;
            shared
        }
    };
    let mut transfer = shared.clone().lock_owned().await;
    if transfer.length != length {
        return Err(Error::invalid("length", format!("that upload has {} bytes", transfer.length)));
    }
    let take_over = move |_: &Store| {
        let rest = length - transfer.received;
        // A new transfer has its room already, and one that was cut has given it back.
        if let Some(reservation) = transfer.reservation().filter(|it| it.bytes() < rest) {
            reservation.grow_to(rest)?;
        }
        (transfer.connection, transfer.active_at) = (transfer.connection + 1, Instant::now());
        Ok((shared, transfer.connection, transfer.received))
    };
    store.with(take_over).await
}

fn keep(uploads: &Arc<Uploads>, name: &RequestId, shared: &SharedUpload) -> Result<(), Error> {
    let mut table = uploads.unfinished.lock();
    if table.len() >= MAX_UNFINISHED {
        return Err(Error::Busy { reason: format!("{MAX_UNFINISHED} uploads are unfinished") });
    }
    table.insert(name.clone(), shared.clone());
    let (uploads, name, shared) = (uploads.clone(), name.clone(), Arc::downgrade(shared));
    tokio::spawn(async move {
        while let Some(kept) = shared.upgrade() {
            let expiry = kept.lock().await.active_at + KEEP_UNFINISHED;
            if expiry <= Instant::now() {
                return uploads.forget(&name, &kept);
            }
            // Holding the transfer during the sleep would keep its memory after it has finished.
            drop(kept);
            sleep_until(expiry.min(Instant::now() + CHUNK_TIMEOUT)).await;
        }
    });
    Ok(())
}

impl Uploads {
    fn forget(&self, name: &RequestId, shared: &SharedUpload) {
        self.unfinished.lock().retain(|key, kept| key != name || !Arc::ptr_eq(kept, shared));
    }
}

impl PartialUpload {
    /// Returns the buffer, so that the caller can use it again.
    fn append(&mut self, chunk: Vec<u8>) -> Vec<u8> {
        self.file = self.take().and_then(|mut file| file.write_all(&chunk).map(|()| file));
        (self.received, self.active_at) = (self.received + chunk.len() as u64, Instant::now());
        chunk
    }

    fn reservation(&mut self) -> Option<&mut Reservation> {
        self.file.as_mut().ok().map(|file| file.get_mut().reservation())
    }

    fn take(&mut self) -> io::Result<HashingWriter<TempFile>> {
        std::mem::replace(&mut self.file, Err(io::Error::other("the upload is over")))
    }
}
