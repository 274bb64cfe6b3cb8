//! A run is one sandbox, from writing its fence to tearing it down. The broker's calls move a run
//! through its phases, and each call is refused outside its own phase.

use std::{collections::BTreeMap, fs::File, mem, os::fd::OwnedFd, sync::Arc, time::Duration};

use stillmade_policy::{Profile, layout::TreeMount, unit::Names};
use stillmade_protocol::{
    CaptureId, RunId, journal,
    supervisor::{
        Capture, Captured, CopyFiles, Prepare, Prepared, Progress, Release, Released, Stage,
        Staged, Stop, Stopped, check_commands,
    },
    worker::OutputFile,
};
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_blocking},
};
use tracing::{Instrument, Span, info};

use crate::{
    account::Account,
    capture,
    error::{Error, Result, blocking},
    hold::{HeldRun, RunTemplate},
    layers, monitor,
    sandbox::Sandbox,
    slots::{FinishedRun, Occupant, Slot},
    spare,
    staging::{Owner, PartialTree, StagedTree},
    supervisor::Supervisor,
};

pub struct SandboxRun {
    id: RunId,
    slot: Slot,
    /// This span puts the run's IDs on every journal entry.
    pub span: Span,
    template: RunTemplate,
    supervisor: Arc<Supervisor>,
    trees: BTreeMap<TreeMount, Arc<StagedTree>>,
    phase: Phase,
    /// The files that the latest capture found, which `copy_files` refers to by index.
    captured: Vec<OutputFile>,
}

enum Phase {
    Held(Box<HeldPhase>),
    Released(ReleasedPhase),
    /// The release failed, so `Stop` is the only call still allowed.
    Spoilt,
}

struct HeldPhase {
    hold: HeldRun,
    copy: Option<(TreeMount, PartialTree)>,
}

struct ReleasedPhase {
    sandbox: Arc<Sandbox>,
    progress: watch::Receiver<Progress>,
    monitor: JoinHandle<()>,
}

impl ReleasedPhase {
    /// Whether the kernel shows that none of the job's processes is left: the run is frozen and has
    /// at most one task. That task must be the gate, because the death of PID 1 kills all the
    /// others.
    fn has_only_its_gate(&self) -> bool {
        self.progress.borrow().ending.as_ref().is_some_and(monitor::ended_by_itself)
            && self.sandbox.cgroup.counter("cgroup.events", "frozen ").is_ok_and(|it| it == 1)
            && self.sandbox.cgroup.counter("pids.current", "").is_ok_and(|tasks| tasks <= 1)
    }
}

/// Aborting the monitor closes the gates' sockets, which makes the gates exit.
impl Drop for ReleasedPhase {
    fn drop(&mut self) {
        self.monitor.abort();
    }
}

impl SandboxRun {
    /// Takes a spare run or starts a new one. Also returns the reply to `Prepare`, and the
    /// descriptors that the reply refers to.
    pub async fn prepare(
        supervisor: &Arc<Supervisor>,
        request: Prepare,
    ) -> Result<(Self, Prepared, Vec<OwnedFd>)> {
        let profile = Profile::named(&request.profile)
            .ok_or_else(|| Error::invalid("profile", "there is no such profile"))?
            .tightened(request.ceilings.unwrap_or_default())
            .map_err(|reason| Error::invalid("ceilings", reason))?;
        let (template, execution) =
            (RunTemplate { profile, runtime: request.runtime }, request.execution);
        let mounting = supervisor.runtimes.mount(&supervisor.systemd, template.runtime);
        let device = mounting.instrument(template.span(None, Some(execution))).await?;
        let is_fresh = request.fresh == Some(true);
        let mut slot = supervisor.slots.acquire(&template, is_fresh).await?;
        let spare = (!is_fresh).then(|| spare::take(&mut slot, &template));
        let (mut hold, slot) = match spare.flatten() {
            Some(spare) => {
                let assign =
                    || supervisor.fences.assign(spare.run, execution, slot.accounts[0].uid);
                template.span(Some(spare.run), Some(execution)).in_scope(assign);
                (spare, slot)
            }
            None => {
                // If the slot's earlier run cannot be retired, that run keeps the slot. The new job
                // has not started, so the broker can try again.
                let busy = |_| Error::Busy { profile: profile.name.into() };
                let slot = spare::retire_occupant(supervisor, slot).await.map_err(busy)?;
                HeldRun::start(supervisor, slot, template, device, Some(execution)).await?
            }
        };
        let (prepared, descriptors) = hold.reply.take().expect("a hold is used once");
        let (id, span) = (hold.run, template.span(Some(hold.run), Some(execution)));
        let (supervisor, trees) = (supervisor.clone(), BTreeMap::new());
        let phase = Phase::Held(HeldPhase { hold, copy: None }.into());
        let run = Self { id, slot, span, template, supervisor, trees, phase, captured: Vec::new() };
        Ok((run, prepared, descriptors))
    }

    /// Adds a batch of entries to a tree. A batch that fails discards the unfinished tree, and
    /// leaves the rest of the run unchanged.
    pub async fn stage(&mut self, request: Stage, contents: File) -> Result<Staged> {
        let Stage { mount, tree: digest, entries, offset, last } = request;
        let Phase::Held(held) = &mut self.phase else { return Err(self.out_of_order()) };
        if self.trees.contains_key(&mount) {
            return Err(Error::invalid("mount", "a tree is already staged there"));
        }
        if held.copy.as_ref().is_some_and(|(at, copy)| (*at, copy.digest) != (mount, digest)) {
            return Err(Error::invalid("tree", "another tree is not finished"));
        }
        let copy = held.copy.take().map(|(_, copy)| copy);
        let Account { uid, gid, .. } = self.slot.accounts[0];
        let owner = if mount == TreeMount::Layer { Owner::LAYER } else { Owner(uid, gid) };
        let cached = self.supervisor.trees.get(digest, owner).filter(|_| copy.is_none());
        let was_cached = cached.is_some();
        let tree = match cached {
            Some(tree) => tree,
            None => {
                let copy = blocking(move || {
                    let mut copy = copy.map_or_else(|| PartialTree::begin(digest, owner), Ok)?;
                    copy.add(entries, &contents, offset)?;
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
                if mount == TreeMount::Layer {
                    // The job need not wait for the disk. A layer without a mark is only staged again
                    // after a restart.
                    let layer = tree.clone();
                    spawn_blocking(move || {
                        layers::mark_whole(layer.path(), digest, layer.disk_bytes)
                    });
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
        let profile = self.template.profile;
        let commands: Vec<_> = request.commands.into_iter().map(|it| it.arguments).collect();
        check_commands(&commands).map_err(|reason| Error::invalid("commands", reason))?;
        let wall_seconds = profile
            .wall_seconds(request.timeout_seconds)
            .map_err(|reason| Error::invalid("timeoutSeconds", reason))?;
        let HeldPhase { hold, .. } = match mem::replace(&mut self.phase, Phase::Spoilt) {
            Phase::Held(held) if held.copy.is_none() => *held,
            other => {
                self.phase = other;
                return Err(self.out_of_order());
            }
        };

        let trees = self.trees.iter().map(|(mount, tree)| (*mount, tree.path().into())).collect();
        let (sandbox, gates, mut limits) =
            hold.release(&self.supervisor.systemd, profile, trees, commands).await?;
        limits.wall_seconds = wall_seconds;
        info!(
            message_id = journal::RUN_RELEASED,
            "Released the run: the kernel's view is the profile's"
        );

        let (sender, progress) = watch::channel(Progress::default());
        let (supervisor, wall) = (self.supervisor.clone(), Duration::from_secs(wall_seconds));
        let monitor = monitor::watch(supervisor, sandbox.clone(), gates, wall, sender);
        let monitor = tokio::spawn(monitor.in_current_span());
        self.phase = Phase::Released(ReleasedPhase { sandbox, progress, monitor });
        Ok(Released { limits })
    }

    pub async fn wait(&mut self, interruption: impl Future<Output = ()>) -> Result<Progress> {
        let Phase::Released(ReleasedPhase { progress, .. }) = &mut self.phase else {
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

    pub async fn capture(&mut self, request: Capture, destinations: Vec<File>) -> Result<Captured> {
        let (profile, outputs) = (self.template.profile, self.template.profile.outputs);
        if request.files.len() as u64 > outputs.files {
            return Err(Error::invalid(
                "files",
                format!("a capture has at most {}", outputs.files),
            ));
        }
        let ReleasedPhase { sandbox, progress, .. } = match &self.phase {
            Phase::Released(released) if released.sandbox.freeze().is_none() => released,
            _ => return Err(self.out_of_order()),
        };
        self.captured.clear();
        let capture = CaptureId::random();
        sandbox.set_freeze(Some(capture));
        let copy = async {
            sandbox.cgroup.freeze().await?;
            let killed =
                progress.borrow().ending.clone().filter(|it| !monitor::ended_by_itself(it));
            if let Some(ending) = killed.or(sandbox.breach()?) {
                return Err(Error::Ended { ending });
            }
            sandbox.cgroup.check_limits(&profile, &sandbox.scratch)?;
            if request.files.is_empty() {
                return Ok((Vec::new(), true));
            }
            let sandbox = sandbox.clone();
            blocking(move || {
                let files = capture::find(&sandbox.scratch.work, request.files, outputs)?;
                let bytes = files.iter().map(|file| file.length).sum::<u64>();
                let fits = request.room_bytes.is_none_or(|room| bytes <= room);
                if fits {
                    capture::copy(&sandbox.scratch.work, &files, &destinations)?;
                }
                Ok((files, fits))
            })
            .await
        };
        match copy.await {
            Ok((files, appended)) => {
                info!(
                    message_id = journal::RUN_CAPTURED,
                    "Froze the run and captured {} files",
                    files.len()
                );
                self.captured.clone_from(&files);
                Ok(Captured { capture, files, appended })
            }
            Err(error @ (Error::OutputRefused { .. } | Error::DiskFull { .. })) => {
                self.resume(capture).and(Err(error))
            }
            Err(error) => {
                // The run may have broken its profile, so kill it without a thaw.
                let _ = sandbox.cgroup.kill();
                Err(error)
            }
        }
    }

    pub async fn copy_files(&self, request: CopyFiles, destinations: Vec<File>) -> Result<()> {
        let sandbox = self.frozen_for(request.capture)?.0.clone();
        if !request.files.is_sorted_by(|a, b| a < b)
            || request.files.last().is_some_and(|last| *last >= self.captured.len())
        {
            return Err(Error::invalid("files", "give indices into the capture, in rising order"));
        }
        let files: Vec<_> = request.files.iter().map(|it| self.captured[*it].clone()).collect();
        blocking(move || capture::copy(&sandbox.scratch.work, &files, &destinations)).await
    }

    pub fn resume(&self, capture: CaptureId) -> Result<()> {
        let (sandbox, frozen_for) = self.frozen_for(capture)?;
        sandbox.cgroup.thaw()?;
        sandbox.set_freeze(None);
        info!(
            message_id = journal::RUN_RESUMED,
            stillmade_frozen_microseconds = frozen_for.as_micros() as u64,
            "Thawed the run"
        );
        Ok(())
    }

    pub async fn stop(self, Stop { early }: Stop) -> Result<Stopped> {
        let Self { id, mut slot, span, supervisor, trees, phase, template, .. } = self;
        let (mut usage, mut may_wait) = (None, false);
        if let Phase::Released(released) = &phase {
            may_wait =
                early == Some(true) && template.profile.keeps_spare && released.has_only_its_gate();
            if !may_wait {
                released.monitor.abort();
                let _ = released.sandbox.cgroup.kill();
            }
            // Read the usage now, because the counters disappear with the slice.
            usage = released.sandbox.usage().ok();
        }
        // A session's units are ordered to stop after `stillmade-sessions.service`, which may
        // itself be waiting for this call. Bypass that order to avoid a deadlock.
        for role in template.profile.roles.iter().filter(|_| template.profile.has_display()) {
            // A failure can be ignored, because retiring the run checks that its processes are
            // gone.
            let _ = supervisor.systemd.stop_ignoring_order(&Names::of(id).service(*role)).await;
        }
        let resources = Box::new((phase, trees));
        slot.occupant = Some(Occupant::Finished(FinishedRun { run: id, span, resources }));
        if !may_wait {
            slot = spare::retire_occupant(&supervisor, slot).await?;
        }
        if template.profile.keeps_spare {
            spare::start_in_background(supervisor, slot, template);
        }
        Ok(Stopped { usage })
    }

    /// Returns the sandbox and how long it has been frozen, provided that `capture` is the current
    /// freeze.
    fn frozen_for(&self, capture: CaptureId) -> Result<(&Arc<Sandbox>, Duration)> {
        let Phase::Released(ReleasedPhase { sandbox, .. }) = &self.phase else {
            return Err(self.out_of_order());
        };
        let (current, since) = sandbox.freeze().ok_or_else(|| self.out_of_order())?;
        if current != capture {
            return Err(Error::invalid("capture", "this is not the current freeze"));
        }
        Ok((sandbox, since.elapsed()))
    }

    fn out_of_order(&self) -> Error {
        let phase = match &self.phase {
            Phase::Held(held) if held.copy.is_some() => "staging",
            Phase::Held(_) => "held",
            Phase::Released(released) if released.sandbox.freeze().is_some() => "frozen",
            Phase::Released(_) => "released",
            Phase::Spoilt => "spoilt",
        };
        Error::OutOfOrder { phase: phase.into() }
    }
}
