//! A fake of the supervisor, which speaks the real interface and starts no process.
//!
//! It understands three commands. `write TEXT` writes that text into every file that is asked for,
//! and ends. `fail` ends with status 1. `wait` goes on until the test ends it.

use std::{fs::File, io::Write, os::fd::AsFd, sync::Arc};

use stillmade_engine::{Connecting, Engine, Supervisor};
use stillmade_policy::{COMPUTE, config::Config};
use stillmade_protocol::{
    CaptureId, Digest, RunId,
    supervisor::{
        Captured, Cause, Fences, Prepared, Progress, Released, Request, Role, RunEnding, Stopped,
        Wanted,
    },
    varlink::{Call, Client, Empty, Server},
    worker::OutputFile,
};
use stillmade_store::Store;
use tempfile::TempDir;
use tokio::{net::UnixListener, sync::watch};

use crate::fixtures::new_signer;

pub struct FakeSupervisor {
    folder: TempDir,
    pub state: watch::Sender<FakeState>,
}

#[derive(Default)]
pub struct FakeState {
    /// The command of each run that has been released.
    pub released: Vec<String>,
    pub stopped: usize,
    pub is_frozen: bool,
    /// What a `wait` command has written so far.
    pub text: String,
    /// Setting this ends every `wait` command with that status.
    pub exit_status: Option<i32>,
}

impl Supervisor for FakeSupervisor {
    fn connect(&self) -> Connecting {
        Box::pin(Client::connect(self.folder.path().join("socket")))
    }
}

impl FakeSupervisor {
    pub fn start() -> Arc<Self> {
        let (folder, state) = (TempDir::new().unwrap(), watch::Sender::default());
        let listener = UnixListener::bind(folder.path().join("socket")).unwrap();
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(Server::new(socket), shared.clone()));
            }
        });
        Arc::new(Self { folder, state })
    }

    pub async fn engine(self: &Arc<Self>, store: &Arc<Store>) -> Arc<Engine> {
        let config = Config::parse(&format!("slots = {{ \"{}\" = 1 }}", COMPUTE.name)).unwrap();
        Engine::start(store.clone(), new_signer(store), self.clone(), config).await.unwrap()
    }

    pub async fn await_releases(&self, count: usize) {
        self.state.subscribe().wait_for(|it| it.released.len() >= count).await.unwrap();
    }
}

async fn serve(
    mut server: Server<Request>,
    state: watch::Sender<FakeState>,
) -> std::io::Result<()> {
    let mut command = Vec::new();
    while let Some(Call { request, descriptors, .. }) = server.next().await? {
        match request {
            Request::Prepare(_) => {
                let (stdout, stderr) = (std::io::pipe()?.0, std::io::pipe()?.0);
                let role = Role {
                    name: "job".into(),
                    uid: 1,
                    stdout: 0,
                    stderr: 1,
                    stdin: None,
                    proxy: None,
                };
                let prepared = Prepared { run: RunId::random(), roles: vec![role], channels: None };
                server.reply_with(prepared, &[stdout.as_fd(), stderr.as_fd()]).await
            }
            Request::Release(mut release) => {
                command = release.commands.remove(0).arguments;
                state.send_modify(|it| it.released.push(command.join(" ")));
                server.reply(Released { limits: COMPUTE.limits }).await
            }
            Request::Wait(_) => {
                let mut changes = state.subscribe();
                let status = match command[0].as_str() {
                    "write" => Some(0),
                    "fail" => Some(1),
                    _ => tokio::select! {
                        status = async { changes.wait_for(|it| it.exit_status.is_some()).await.unwrap().exit_status } => status,
                        () = server.stream().has_input() => None,
                    },
                };
                let ending = status.map(|status| RunEnding::with_code(Cause::Exited, status));
                server.reply(Progress { command: 0, ending }).await
            }
            Request::Capture(capture) => {
                let text = command.get(1).cloned().unwrap_or_else(|| state.borrow().text.clone());
                if let Some(pack) = descriptors.into_iter().next() {
                    File::from(pack).write_all(text.repeat(capture.files.len()).as_bytes())?;
                }
                let (sha256, length) = (Digest::of(&text), text.len() as u64);
                let describe =
                    |Wanted { path, .. }| OutputFile { path, sha256, length, executable: false };
                let files = capture.files.into_iter().map(describe).collect();
                state.send_modify(|it| it.is_frozen = true);
                server.reply(Captured { capture: CaptureId::random(), files, appended: true }).await
            }
            Request::Resume(_) => {
                state.send_modify(|it| it.is_frozen = false);
                server.reply(Empty {}).await
            }
            Request::Stop(_) => {
                state.send_modify(|it| it.stopped += 1);
                server.reply(Stopped { usage: None }).await
            }
            Request::Report(_) => server.reply(Fences { fences: Vec::new() }).await,
            _ => panic!("the fake does not know this call"),
        }?;
    }
    Ok(())
}
