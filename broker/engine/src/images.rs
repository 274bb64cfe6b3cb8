//! Has the supervisor seal and delete runtimes' images.

use std::{fs::File, os::fd::AsFd, sync::Arc};

use stillmade_protocol::{
    Digest,
    supervisor::{self, RemoveRuntime, Request, SealRuntime},
    varlink::{CallError, Client},
    worker::Error,
};

use crate::{Engine, JobError};

impl Engine {
    /// `digest` is what the release's manifest says.
    pub async fn seal_image(&self, release: &File, digest: Digest) -> Result<(), Error> {
        let call = async { connect().await?.call_with(&SealRuntime {}, &[release.as_fd()]).await };
        match call.await.map_err(translate)?.runtime {
            sealed if sealed == digest => Ok(()),
            _ => Err(Error::Fault { reason: "the release changed while it was read".into() }),
        }
    }

    pub async fn delete_image(&self, runtime: Digest) -> Result<(), Error> {
        let call = async { connect().await?.call(&RemoveRuntime { runtime }).await };
        call.await.map(drop).map_err(translate)
    }

    /// Returns once they have ended.
    pub async fn stop_jobs_on(
        self: &Arc<Self>,
        runtime: Digest,
        reason: JobError,
    ) -> Result<(), Error> {
        let jobs =
            self.ledger.store.with(move |store| store.read(|it| it.jobs_on(runtime))).await?;
        self.stop(jobs.into_iter().map(|job| (job, reason.clone())).collect()).await;
        Ok(())
    }
}

async fn connect() -> std::io::Result<Client<Request>> {
    Client::connect(supervisor::SOCKET).await
}

fn translate(error: CallError<supervisor::Error>) -> Error {
    use supervisor::Error::{DiskFull, RuntimeRefused};
    match error {
        CallError::Refused(RuntimeRefused { cause, reason }) => {
            Error::RuntimeRefused { cause, reason }
        }
        CallError::Refused(DiskFull { reason }) => Error::DiskFull { reason },
        other => Error::Fault { reason: format!("the supervisor failed: {other}") },
    }
}
