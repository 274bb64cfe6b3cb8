//! Takes the files of a frozen run into the store, without writing those that it has already.
//!
//! The supervisor lists the files with their digests. The broker reserves room for the new ones,
//! has them copied, and reads each copy back to see that it has its digest.

use std::{
    io::{self, Read, Seek, SeekFrom},
    os::fd::AsFd,
};

use stillmade_protocol::{
    CaptureId, RelativePath,
    supervisor::{self, Capture, CopyFiles, Error, Request, Wanted},
    varlink::{CallError, Interface},
    worker::OutputFile,
};
use stillmade_store::{Draft, Priority, Reservation, Store, TempFile, file_cost};

use crate::{Captured, JobError, dispatch::Sandbox};

/// Files up to this size share one call and one temporary file. So much is also reserved before
/// a capture, so that a job with small outputs needs no second call.
const SMALL_FILE_BYTES: u64 = 64 << 10;

/// What one freeze took: the files, by their paths below `/work`, and their bytes.
#[derive(Default)]
pub struct Inbound {
    files: Vec<OutputFile>,
    /// For each file, its blob. One that has none is in the pack.
    drafts: Vec<Option<Draft>>,
    pack: Option<Pack>,
}

/// The content of small files, one after another, and the room to give each a file of its own.
struct Pack {
    file: TempFile,
    reservation: Reservation,
}

/// The outer error is the supervisor's. The inner one is the broker's own, and has thawed the run.
type Taken<T> = Result<Result<T, JobError>, CallError<Error>>;

/// Freezes the run and copies its files. After the supervisor's `OutputRefused` or `DiskFull`, and
/// after the inner error, the run goes on.
pub async fn capture(
    sandbox: &mut Sandbox<'_>,
    files: Vec<Wanted>,
    priority: Priority,
) -> Taken<(CaptureId, Inbound)> {
    let request = Capture { files, room_bytes: Some(SMALL_FILE_BYTES) };
    if request.files.is_empty() {
        return Ok(Ok((sandbox.call(&request, &[]).await?.capture, Inbound::default())));
    }
    let store = &sandbox.job.engine.ledger.store;
    let make_pack = move |store: &Store| {
        store.content.temp_file(store.content.space.reserve(SMALL_FILE_BYTES, priority)?)
    };
    let pack = match store.with(make_pack).await {
        Ok(pack) => pack,
        Err(error) => return Ok(Err(error.into())),
    };
    let listed = sandbox.call(&request, &[pack.as_fd()]).await?;
    let id = listed.capture;
    let copied = copy(sandbox, listed, pack, priority).await;
    if matches!(copied, Ok(Err(_)) | Err(CallError::Refused(Error::DiskFull { .. }))) {
        sandbox.resume(id).await;
    }
    Ok(copied?.map(|inbound| (id, inbound)))
}

async fn copy(
    sandbox: &mut Sandbox<'_>,
    supervisor::Captured { capture, files, appended }: supervisor::Captured,
    pack: TempFile,
    priority: Priority,
) -> Taken<Inbound> {
    let store = &sandbox.job.engine.ledger.store;
    let plan = move |store: &Store| -> io::Result<_> {
        // What has been appended is in the pack, whether or not the store has it.
        let reuse = |it: &OutputFile| (!appended).then(|| store.content.reuse(it.sha256)).flatten();
        let drafts: Vec<_> = files.iter().map(reuse).collect();
        let new: Vec<_> = (0..files.len()).filter(|index| drafts[*index].is_none()).collect();
        let bytes: u64 = new.iter().map(|index| file_cost(files[*index].length)).sum();
        let reservation = store.content.space.reserve(bytes, priority)?;
        Ok((files, drafts, new, reservation))
    };
    let (files, mut drafts, new, mut reservation) = match store.with(plan).await {
        Ok(planned) => planned,
        Err(error) => return Ok(Err(error.into())),
    };
    let (small, large): (Vec<_>, Vec<_>) =
        new.into_iter().partition(|index| files[*index].length <= SMALL_FILE_BYTES);

    for batch in large.chunks(Request::MAX_DESCRIPTORS) {
        let rooms: Vec<_> =
            batch.iter().map(|it| reservation.split_off(file_cost(files[*it].length))).collect();
        let create = |store: &Store| -> io::Result<Vec<_>> {
            rooms.into_iter().map(|room| store.content.temp_file(room)).collect()
        };
        let destinations = match store.with(create).await {
            Ok(destinations) => destinations,
            Err(error) => return Ok(Err(error.into())),
        };
        let descriptors: Vec<_> = destinations.iter().map(AsFd::as_fd).collect();
        sandbox.call(&CopyFiles { capture, files: batch.into() }, &descriptors).await?;
        for (index, destination) in batch.iter().zip(destinations) {
            drafts[*index] = Some(Draft::of(destination, files[*index].sha256));
        }
    }
    if !appended && !small.is_empty() {
        sandbox.call(&CopyFiles { capture, files: small }, &[pack.as_fd()]).await?;
    }
    Ok(Ok(Inbound { files, drafts, pack: Some(Pack { file: pack, reservation }) }))
}

impl Inbound {
    /// Gives each file a blob, and its name relative to `folder`. Also returns the report.
    pub fn store(
        self,
        store: &Store,
        folder: Option<&str>,
        report_path: Option<&RelativePath>,
    ) -> io::Result<(Captured, Option<Vec<u8>>)> {
        let Self { files: all, mut drafts, pack } = self;
        if let Some(pack) = pack {
            pack.unpack(store, &all, &mut drafts)?;
        }
        let prefix = folder.map(|folder| format!("{folder}/")).unwrap_or_default();
        let (mut files, mut outputs, mut report) = (Vec::new(), Vec::new(), None);
        for (mut file, draft) in all.into_iter().zip(drafts) {
            let draft = draft.expect("the pack had each file that had no blob");
            if Some(&file.path) == report_path {
                report = Some(store.content.read(draft.handle())?);
                continue;
            }
            let name = file.path.as_str().strip_prefix(&prefix).and_then(|it| it.parse().ok());
            file.path = name.unwrap_or(file.path);
            files.push(file);
            outputs.push(draft);
        }
        Ok((files.into_iter().zip(Draft::confirm_all(outputs)?).collect(), report))
    }
}

impl Pack {
    /// Works from the end and cuts the pack as it goes, so that its bytes are never stored twice.
    fn unpack(
        mut self,
        store: &Store,
        files: &[OutputFile],
        drafts: &mut [Option<Draft>],
    ) -> io::Result<()> {
        let mut source = self.file.reopen()?;
        let mut end = source.metadata()?.len();
        for (file, draft) in files.iter().zip(drafts).rev().filter(|(_, draft)| draft.is_none()) {
            let cut_short = || io::Error::other("the supervisor copied less than it listed");
            end = end.checked_sub(file.length).ok_or_else(cut_short)?;
            *draft = store.content.reuse(file.sha256);
            if draft.is_none() {
                let room = self.reservation.split_off(file_cost(file.length));
                let mut copy = store.content.temp_file(room)?;
                source.seek(SeekFrom::Start(end))?;
                io::copy(&mut (&source).take(file.length), &mut copy)?;
                *draft = Some(Draft::of(copy, file.sha256));
            }
            self.file.truncate(end)?;
        }
        Ok(())
    }
}
