//! Between jobs, a slot retires its last run and starts a spare: a run that waits at its gate, so
//! that the next job need not wait for systemd.
//!
//! A spare has the last run's profile and runtime, which is the best guess at the next job. Each
//! spare serves at most one job.

use std::{sync::Arc, time::Duration};

use stillmade_policy::unit::SPARE_SECONDS;
use stillmade_protocol::{RunId, journal};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, warn};

use crate::{
    error::Result,
    fence::retirement,
    hold::{HeldRun, RunTemplate},
    slots::{FinishedRun, Occupant, Slot, SlotHandle},
    staging,
    supervisor::Supervisor,
};

/// How long a slot waits before its work between jobs. On a busy processor, systemd's work on units
/// would delay the last job's receipt. The next job never waits for this delay, because it takes
/// the slot in whatever state the slot is.
const IDLE_DELAY: Duration = Duration::from_millis(25);

/// Frees the slot at once, and starts a spare in it in the background.
pub fn start_in_background(supervisor: Arc<Supervisor>, slot: Slot, template: RunTemplate) {
    let (last, handle) = (slot.occupant.as_ref().map(Occupant::run), SlotHandle::unlock(slot));
    tokio::spawn(async move {
        sleep(IDLE_DELAY).await;
        if let Err(error) = keep_spare(&supervisor, &handle, last, template).await {
            warn!(
                message_id = journal::SPARE_FAILED,
                stillmade_profile = template.profile.name,
                stillmade_reason = %error,
                "Cannot keep a spare run: {error}",
            );
        }
    });
}

/// Keeps a spare in the slot until a job takes the slot or the spare dies. Only a spare that has
/// grown too old is replaced.
async fn keep_spare(
    supervisor: &Arc<Supervisor>,
    handle: &SlotHandle,
    mut last: Option<RunId>,
    template: RunTemplate,
) -> Result<()> {
    let mut wants_spare = true;
    while let Some(slot) =
        handle.try_take().filter(|it| it.occupant.as_ref().map(Occupant::run) == last)
    {
        let slot = retire_occupant(supervisor, slot).await?;
        if !wants_spare {
            break;
        }
        // Let a waiting job take the slot first, because the job may need another kind of run.
        let Some(slot) = SlotHandle::unlock(slot).try_take() else { break };
        let device = supervisor.runtimes.mount(&supervisor.systemd, template.runtime).await?;
        let (hold, mut slot) = HeldRun::start(supervisor, slot, template, device, None).await?;
        let death = hold.death();
        (last, slot.occupant) = (Some(hold.run), Some(Occupant::Spare(hold.into())));
        drop(slot);
        wants_spare = timeout(Duration::from_secs(SPARE_SECONDS), death?).await.is_err();
    }
    Ok(())
}

/// Takes the slot's spare, if the spare suits `template`.
pub fn take(slot: &mut Slot, template: &RunTemplate) -> Option<HeldRun> {
    match slot.occupant.take_if(|it| matches!(it, Occupant::Spare(hold) if hold.suits(template)))? {
        Occupant::Spare(hold) => Some(*hold),
        Occupant::Finished(_) => None,
    }
}

/// Retires the run that occupies the slot, if there is one.
pub async fn retire_occupant(supervisor: &Arc<Supervisor>, mut slot: Slot) -> Result<Slot> {
    let FinishedRun { run, span, resources } = match slot.occupant.take() {
        None => return Ok(slot),
        Some(Occupant::Finished(finished)) => finished,
        Some(Occupant::Spare(hold)) => FinishedRun {
            run: hold.run,
            span: hold.template.span(Some(hold.run), None),
            resources: hold,
        },
    };
    let retired = retirement::retire(supervisor, run, slot, Vec::new()).instrument(span).await;
    staging::discard(resources);
    retired
}
