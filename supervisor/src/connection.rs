//! Serves one connection from the broker. A connection owns at most one run, and closing the
//! connection stops that run.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use stillmade_protocol::{
    supervisor::{Fences, Prepare, Request, Stop},
    varlink::{Call, Empty, Server},
};
use tracing::{Instrument, Span};

use crate::{
    error::{Context, Error, Result},
    run::SandboxRun,
    supervisor::Supervisor,
};

struct Connection {
    supervisor: Arc<Supervisor>,
    server: Server<Request>,
    run: Option<SandboxRun>,
}

pub async fn serve(supervisor: Arc<Supervisor>, server: Server<Request>) {
    let mut connection = Connection { supervisor, server, run: None };
    while let Ok(Some(call)) = connection.server.next().await {
        let span = connection.run.as_ref().map_or_else(Span::none, |run| run.span.clone());
        if connection.answer(call).instrument(span).await.is_err() {
            break;
        }
    }
    if let Some(run) = connection.run {
        // The broker has gone, so nobody can be told of a failure. A fence that remains is logged.
        let _ = run.stop(Stop::default()).await;
    }
}

impl Connection {
    async fn answer(&mut self, Call { request, descriptors, .. }: Call<Request>) -> io::Result<()> {
        let Self { supervisor, server, run } = self;
        match (request, run.as_mut()) {
            (Request::Report(_), _) => {
                server.reply(Fences { fences: supervisor.fences.list() }).await
            }
            (Request::TrimCache(request), _) => {
                server.answer(supervisor.trees.trim(*request).await).await
            }
            (Request::SealRuntime(_), _) => {
                let Supervisor { runtimes, systemd, .. } = &**supervisor;
                let sealed = async { runtimes.seal(systemd, only_file(descriptors)?).await };
                server.answer(sealed.await).await
            }
            (Request::RemoveRuntime(request), _) => {
                let removed = supervisor.runtimes.remove(&supervisor.systemd, request.runtime);
                server.answer(removed.await.map(|()| Empty {})).await
            }
            (Request::Prepare(request), None) => self.prepare(*request).await,
            (Request::Prepare(_), Some(_)) => server.refuse(out_of_order("prepared")).await,
            (_, None) => server.refuse(out_of_order("unprepared")).await,
            (Request::Stage(request), Some(run)) => {
                let staged = async { run.stage(*request, only_file(descriptors)?).await };
                server.answer(staged.await).await
            }
            (Request::Release(request), Some(run)) => {
                server.answer(run.release(*request).await).await
            }
            (Request::Wait(_), Some(run)) => {
                let progress = run.wait(server.stream().has_input()).await;
                server.answer(progress).await
            }
            (Request::Capture(request), Some(run)) => {
                let destinations = destinations(descriptors, request.files.len());
                let captured = async { run.capture(*request, destinations?).await };
                server.answer(captured.await).await
            }
            (Request::CopyFiles(request), Some(run)) => {
                let destinations = destinations(descriptors, request.files.len());
                let copied = async { run.copy_files(*request, destinations?).await };
                server.answer(copied.await.map(|()| Empty {})).await
            }
            (Request::Resume(request), Some(run)) => {
                server.answer(run.resume(request.capture).map(|()| Empty {})).await
            }
            (Request::Stop(request), Some(_)) => {
                let run = run.take().expect("it was matched");
                server.answer(run.stop(*request).await).await
            }
        }
    }

    async fn prepare(&mut self, request: Prepare) -> io::Result<()> {
        match SandboxRun::prepare(&self.supervisor, request).await {
            Ok((run, prepared, descriptors)) => {
                self.run = Some(run);
                let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
                self.server.reply_with(prepared, &descriptors).await
            }
            Err(error) => self.server.refuse(error).await,
        }
    }
}

fn out_of_order(phase: &str) -> Error {
    Error::OutOfOrder { phase: phase.into() }
}

fn no_file() -> Error {
    Error::invalid("", "the call needs a descriptor of a regular file on disk, and no other")
}

fn destinations(descriptors: Vec<OwnedFd>, wanted_files: usize) -> Result<Vec<File>> {
    if descriptors.is_empty() && wanted_files > 0 {
        return Err(no_file());
    }
    descriptors.into_iter().map(regular_file).collect()
}

fn only_file(descriptors: Vec<OwnedFd>) -> Result<File> {
    let [descriptor] = descriptors.try_into().map_err(|_| no_file())?;
    regular_file(descriptor)
}

/// Accepts only a regular file on a real file system, because any other descriptor could block or
/// have side effects. Files in `/proc` and `/sys` claim to be regular, but a write to them would
/// carry root's authority.
fn regular_file(descriptor: OwnedFd) -> Result<File> {
    let file = File::from(descriptor);
    let is_regular = file.metadata().context("inspect the descriptor")?.is_file();
    let has_storage = rustix::fs::fstatvfs(&file).context("inspect the descriptor")?.f_blocks > 0;
    if is_regular && has_storage { Ok(file) } else { Err(no_file()) }
}
