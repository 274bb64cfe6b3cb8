//! Takes the files of a frozen run into the store, without writing those that the store has already.
//!
//! The supervisor lists the files with their digests. The broker reserves room for the new ones, has
//! the supervisor copy them, and reads each copy back to check its digest.

use std::{
    io::{self, Read, Seek, SeekFrom},
    os::fd::AsFd,
    sync::Arc,
};

use stillmade_domain::JobError;
use stillmade_protocol::{
    CaptureId, RelativePath,
    supervisor::{self, Capture, CopyFiles, Error, Request, Resume, Wanted},
    varlink::{CallError, Interface},
    worker::{Failure, OutputFile},
};
use stillmade_store::{Draft, Priority, Reservation, Store, TempFile, file_cost};

use crate::{plan::Captured, supervisor::RunConnection};

/// Files up to this size share one call and one temporary file. This much is also reserved before
/// a capture, so that a job with small outputs needs no second call.
const SMALL_FILE_BYTES: u64 = 64 << 10;

/// Why a checkpoint, a snapshot or an export did not succeed.
#[derive(Debug)]
pub enum CaptureError {
    /// Only this attempt failed, and the run goes on.
    Failed(Failure),
    RunEnded(JobError),
}

impl From<Failure> for CaptureError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<JobError> for CaptureError {
    fn from(error: JobError) -> Self {
        Self::RunEnded(error)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Store(#[from] io::Error),
    #[error(transparent)]
    Supervisor(#[from] CallError<Error>),
}

/// The files that one freeze took, by their paths below `/work`.
#[derive(Default)]
pub struct CapturedFiles {
    files: Vec<OutputFile>,
    /// Each file's blob, at the file's index. A file that has no blob yet is in the pack.
    drafts: Vec<Option<Draft>>,
    pack: Option<PackedFiles>,
}

/// The content of small files, one after another, and the room to give each a file of its own.
struct PackedFiles {
    file: TempFile,
    reservation: Reservation,
}

/// Freezes the run and copies its files. The run is thawed again if the store fails, if the disk is
/// full, or if the supervisor refuses a file.
pub async fn capture(
    run: &mut RunConnection,
    store: &Arc<Store>,
    files: Vec<Wanted>,
    priority: Priority,
) -> Result<(CaptureId, CapturedFiles), CopyError> {
    let request = Capture { files, room_bytes: Some(SMALL_FILE_BYTES) };
    if request.files.is_empty() {
        return Ok((run.call(&request, &[]).await?.capture, CapturedFiles::default()));
    }
    let make_pack = move |store: &Store| {
        store.content.temp_file(store.content.space.reserve(SMALL_FILE_BYTES, priority)?)
    };
    let pack = store.with(make_pack).await?;
    let listed = run.call(&request, &[pack.as_fd()]).await?;
    let capture = listed.capture;
    let copied = copy(run, store, listed, pack, priority).await;
    if let Err(
        CopyError::Store(_) | CopyError::Supervisor(CallError::Refused(Error::DiskFull { .. })),
    ) = copied
    {
        // If this fails too, the supervisor ends the frozen run by itself.
        let _ = run.call(&Resume { capture }, &[]).await;
    }
    Ok((capture, copied?))
}

async fn copy(
    run: &mut RunConnection,
    store: &Arc<Store>,
    supervisor::Captured { capture, files, appended }: supervisor::Captured,
    pack: TempFile,
    priority: Priority,
) -> Result<CapturedFiles, CopyError> {
    let reserve = move |store: &Store| -> io::Result<_> {
        // If the supervisor has appended the files, they are in the pack even if the store has them.
        let reuse = |it: &OutputFile| (!appended).then(|| store.content.reuse(it.sha256)).flatten();
        let drafts: Vec<_> = files.iter().map(reuse).collect();
        let new: Vec<_> = (0..files.len()).filter(|index| drafts[*index].is_none()).collect();
        let bytes: u64 = new.iter().map(|index| file_cost(files[*index].length)).sum();
        Ok((files, drafts, new, store.content.space.reserve(bytes, priority)?))
    };
    let (files, mut drafts, new, mut reservation) = store.with(reserve).await?;
    let (small, large): (Vec<_>, Vec<_>) =
        new.into_iter().partition(|index| files[*index].length <= SMALL_FILE_BYTES);

    for batch in large.chunks(Request::MAX_DESCRIPTORS) {
        let rooms: Vec<_> =
            batch.iter().map(|it| reservation.split_off(file_cost(files[*it].length))).collect();
        let create = |store: &Store| -> io::Result<Vec<_>> {
            rooms.into_iter().map(|room| store.content.temp_file(room)).collect()
        };
        let destinations = store.with(create).await?;
        let descriptors: Vec<_> = destinations.iter().map(AsFd::as_fd).collect();
        run.call(&CopyFiles { capture, files: batch.into() }, &descriptors).await?;
        for (index, destination) in batch.iter().zip(destinations) {
            drafts[*index] = Some(Draft::of(destination, files[*index].sha256));
        }
    }
    if !appended && !small.is_empty() {
        run.call(&CopyFiles { capture, files: small }, &[pack.as_fd()]).await?;
    }
    Ok(CapturedFiles { files, drafts, pack: Some(PackedFiles { file: pack, reservation }) })
}

impl CapturedFiles {
    /// Gives each file a blob, and its name relative to `folder`. Returns the report apart.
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

impl PackedFiles {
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
