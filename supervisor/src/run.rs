//! One sandbox, from its fence to its teardown. Each verb is allowed only in its phase.

use std::{collections::BTreeMap, fs::File, mem, os::fd::OwnedFd, sync::Arc, time::Duration};

use stillmade_policy::{Profile, layout::TreeMount, unit::Names, verdict};
use stillmade_protocol::{
    CaptureId, RunId, journal,
    supervisor::{
        Capture, Captured, Prepare, Prepared, Progress, Release, Released, Stage, Staged, Stopped,
        check_commands,
    },
};
use tokio::{sync::watch, task::JoinHandle};
use tracing::{Instrument, Span, info, info_span};

use crate::{
    Supervisor, capture,
    error::{Error, Result, blocking, mismatch},
    fence,
    hold::Hold,
    monitor::{self, Sandbox},
    slots::Slot,
    staging::{self, Tree},
};

pub struct Run {
    id: RunId,
    slot: Slot,
    /// Puts the run's IDs on every journal entry.
    pub span: Span,
    profile: Profile,
    supervisor: Arc<Supervisor>,
    trees: BTreeMap<TreeMount, Arc<Tree>>,
    phase: Phase,
}

enum Phase {
    Held(Box<Held>),
    Released(Live),
    /// A step failed. Only Stop remains.
    Spoilt,
}

struct Held {
    hold: Hold,
    copy: Option<(TreeMount, staging::Copy)>,
}

struct Live {
    sandbox: Arc<Sandbox>,
    progress: watch::Receiver<Progress>,
    monitor: JoinHandle<()>,
}

impl Run {
    /// Also returns the reply, and the descriptors that it refers to.
    pub async fn prepare(
        supervisor: &Arc<Supervisor>,
        request: Prepare,
    ) -> Result<(Self, Prepared, Vec<OwnedFd>)> {
        let profile = Profile::named(&request.profile)
            .ok_or_else(|| Error::invalid("profile", "there is no such profile"))?
            .tightened(request.ceilings.unwrap_or_default())
            .map_err(|reason| Error::invalid("ceilings", reason))?;
        let id = RunId::random();
        let span = info_span!(
            "run",
            stillmade_run_id = %id,
            stillmade_execution_id = %request.execution,
            stillmade_profile = profile.name,
            stillmade_runtime = %request.runtime,
        );
        let mounting = supervisor.runtimes.mount(&supervisor.systemd, request.runtime);
        let runtime = mounting.instrument(span.clone()).await?;
        let slot = supervisor.slots.acquire(&profile).await?;
        let (supervisor, trees) = (supervisor.clone(), BTreeMap::new());
        let mut run = Self { id, slot, span, supervisor, profile, trees, phase: Phase::Spoilt };

        let start = async {
            let Run { supervisor, slot, .. } = &run;
            supervisor.fences.write(id, request.execution, &profile, slot).await?;
            Hold::start(supervisor, id, request.execution, profile, slot, &runtime).await
        };
        match start.instrument(run.span.clone()).await {
            Ok((hold, prepared, descriptors)) => {
                run.phase = Phase::Held(Held { hold, copy: None }.into());
                Ok((run, prepared, descriptors))
            }
            Err(error) => {
                // No job code has run, so the first failure is the one to report.
                let _ = run.stop().await;
                Err(error)
            }
        }
    }

    /// A batch that fails discards its tree, and leaves the run as it was.
    pub async fn stage(&mut self, request: Stage, contents: File) -> Result<Staged> {
        let Stage { mount, tree: digest, entries, last } = request;
        let Phase::Held(held) = &mut self.phase else { return Err(self.out_of_order()) };
        if self.trees.contains_key(&mount) {
            return Err(Error::invalid("mount", "a tree is already staged there"));
        }
        if held.copy.as_ref().is_some_and(|(at, copy)| (*at, copy.digest) != (mount, digest)) {
            return Err(Error::invalid("tree", "another tree is not finished"));
        }
        let copy = held.copy.take().map(|(_, copy)| copy);
        let cached = self.supervisor.trees.get(digest, &self.slot[0]).filter(|_| copy.is_none());
        let was_cached = cached.is_some();
        let tree = match cached {
            Some(tree) => tree,
            None => {
                let account = self.slot[0].clone();
                let copy = blocking(move || {
                    let mut copy =
                        copy.map_or_else(|| staging::Copy::begin(digest, account), Ok)?;
                    copy.add(entries, &contents)?;
                    Ok(copy)
                });
                let copy = copy.await?;
                if !last {
                    held.copy = Some((mount, copy));
                    return Ok(Staged { staged: false });
                }
                let tree = Arc::new(blocking(|| copy.finish()).await?);
                if mount.is_cached() {
                    self.supervisor.trees.insert(tree.clone());
                }
                tree
            }
        };
        info!(
            message_id = journal::TREE_STAGED,
            stillmade_tree = %digest,
            stillmade_cached = was_cached,
            "Staged {}",
            mount.path(),
        );
        self.trees.insert(mount, tree);
        Ok(Staged { staged: true })
    }

    pub async fn release(&mut self, request: Release) -> Result<Released> {
        let profile = self.profile;
        let commands: Vec<_> = request.commands.into_iter().map(|it| it.arguments).collect();
        check_commands(&commands).map_err(|reason| Error::invalid("commands", reason))?;
        let wall_seconds = profile
            .wall_seconds(request.timeout_seconds)
            .map_err(|reason| Error::invalid("timeoutSeconds", reason))?;
        let Held { hold, .. } = match mem::replace(&mut self.phase, Phase::Spoilt) {
            Phase::Held(held) if held.copy.is_none() => *held,
            other => {
                self.phase = other;
                return Err(self.out_of_order());
            }
        };

        let trees = self.trees.iter().map(|(mount, tree)| (*mount, tree.path().into())).collect();
        let (sandbox, gates, mut limits) = hold.release(trees, commands).await?;
        limits.wall_seconds = wall_seconds;
        info!(
            message_id = journal::RUN_RELEASED,
            "Released the run: the kernel's view is the profile's"
        );

        let (sender, progress) = watch::channel(Progress::default());
        let (supervisor, wall) = (self.supervisor.clone(), Duration::from_secs(wall_seconds));
        let monitor = monitor::watch(supervisor, sandbox.clone(), gates, wall, sender);
        let monitor = tokio::spawn(monitor.in_current_span());
        self.phase = Phase::Released(Live { sandbox, progress, monitor });
        Ok(Released { limits })
    }

    pub async fn wait(&mut self, interruption: impl Future<Output = ()>) -> Result<Progress> {
        let Phase::Released(Live { progress, .. }) = &mut self.phase else {
            return Err(self.out_of_order());
        };
        if progress.borrow().ending.is_none() {
            tokio::select! {
                _ = progress.changed() => {}
                () = interruption => {}
            }
        }
        Ok(progress.borrow_and_update().clone())
    }

    pub async fn capture(&mut self, request: Capture, destination: File) -> Result<Captured> {
        let (profile, outputs) = (self.profile, self.profile.outputs);
        if request.files.len() as u64 > outputs.files {
            return Err(Error::invalid(
                "files",
                format!("a capture has at most {}", outputs.files),
            ));
        }
        let Live { sandbox, progress, .. } = match &self.phase {
            Phase::Released(live) if live.sandbox.freeze().is_none() => live,
            _ => return Err(self.out_of_order()),
        };
        let capture = CaptureId::random();
        sandbox.set_freeze(Some(capture));
        let copy = async {
            sandbox.cgroup.freeze().await?;
            let killed = progress.borrow().ending.clone().filter(|it| !monitor::is_natural(it));
            if let Some(ending) = killed.or(sandbox.breach()?) {
                return Err(Error::Ended { ending });
            }
            verdict::limits(&profile, &sandbox.observe_limits(profile.roles)?).map_err(mismatch)?;
            let sandbox = sandbox.clone();
            blocking(move || capture::copy(&sandbox.work, request.files, outputs, &destination))
                .await
        };
        match copy.await {
            Ok(files) => {
                info!(
                    message_id = journal::RUN_CAPTURED,
                    "Froze the run and captured {} files",
                    files.len()
                );
                Ok(Captured { capture, files })
            }
            Err(error @ Error::OutputRefused { .. }) => self.resume(capture).and(Err(error)),
            Err(error) => {
                // A run that may be outside its profile is never thawed.
                let _ = sandbox.cgroup.kill();
                Err(error)
            }
        }
    }

    pub fn resume(&self, capture: CaptureId) -> Result<()> {
        let Phase::Released(Live { sandbox, .. }) = &self.phase else {
            return Err(self.out_of_order());
        };
        let (current, since) = sandbox.freeze().ok_or_else(|| self.out_of_order())?;
        if current != capture {
            return Err(Error::invalid("capture", "this is not the current freeze"));
        }
        sandbox.cgroup.thaw()?;
        sandbox.set_freeze(None);
        info!(
            message_id = journal::RUN_RESUMED,
            stillmade_frozen_microseconds = since.elapsed().as_micros() as u64,
            "Thawed the run"
        );
        Ok(())
    }

    pub async fn stop(self) -> Result<Stopped> {
        let Self { id, slot, span, supervisor, trees, phase, profile } = self;
        let mut usage = None;
        if let Phase::Released(Live { sandbox, monitor, .. }) = &phase {
            monitor.abort();
            // The counters go with the slice, so they are read first.
            let _ = sandbox.cgroup.kill();
            usage = sandbox.usage().ok();
        }
        // These are ordered to outlive the unit that saves the sessions, which may be waiting for this.
        for role in profile.roles.iter().filter(|_| profile.has_display()) {
            // Only retiring the run decides whether it is gone.
            let _ = supervisor.systemd.stop_out_of_turn(&Names::of(id).service(*role)).await;
        }
        let retired = fence::retire(&supervisor, id, vec![slot], Vec::new()).instrument(span).await;
        staging::discard((phase, trees));
        retired.map(|()| Stopped { usage })
    }

    fn out_of_order(&self) -> Error {
        let phase = match &self.phase {
            Phase::Held(held) if held.copy.is_some() => "staging",
            Phase::Held(_) => "held",
            Phase::Released(live) if live.sandbox.freeze().is_some() => "frozen",
            Phase::Released(_) => "released",
            Phase::Spoilt => "spoilt",
        };
        Error::OutOfOrder { phase: phase.into() }
    }
}
