//! What a slot does between jobs: it clears the last run away, and holds the next at its gate.
//!
//! The next is started as the last was, since that is the best guess. One job may take it.

use std::{sync::Arc, time::Duration};

use stillmade_policy::unit::SPARE_SECONDS;
use stillmade_protocol::{RunId, journal};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span, warn};

use crate::{
    Supervisor,
    error::Result,
    fence,
    hold::{Hold, Template},
    slots::{Occupant, Seat, Slot},
    staging,
};

/// On a busy processor, systemd's work on units would delay the last job's receipt. The next job
/// never waits for this, since it takes the slot as it finds it.
const RECEIPT_FIRST: Duration = Duration::from_millis(25);

/// A run that is over, and still fenced.
pub struct Spent {
    pub run: RunId,
    pub span: Span,
    /// Its scratch and its trees.
    pub remains: Box<dyn Send + Sync>,
}

/// Frees the slot at once.
pub fn restock(supervisor: Arc<Supervisor>, slot: Slot, template: Template) {
    let (last, seat) = (slot.occupant.as_ref().map(Occupant::run), Seat::vacate(slot));
    tokio::spawn(async move {
        sleep(RECEIPT_FIRST).await;
        if let Err(error) = keep(&supervisor, &seat, last, template).await {
            warn!(
                message_id = journal::SPARE_FAILED,
                stillmade_profile = template.profile.name,
                stillmade_reason = %error,
                "Cannot keep a spare run: {error}",
            );
        }
    });
}

/// Ends when a job has had the slot, or the spare has died. Only age gets a spare a successor.
async fn keep(
    supervisor: &Arc<Supervisor>,
    seat: &Seat,
    mut last: Option<RunId>,
    template: Template,
) -> Result<()> {
    let mut wants_spare = true;
    while let Some(slot) =
        seat.try_take().filter(|it| it.occupant.as_ref().map(Occupant::run) == last)
    {
        let slot = clear(supervisor, slot).await?;
        if !wants_spare {
            break;
        }
        // A job that has come meanwhile goes first, and may want another kind of run.
        let Some(slot) = Seat::vacate(slot).try_take() else { break };
        let device = supervisor.runtimes.mount(&supervisor.systemd, template.runtime).await?;
        let (hold, mut slot) = Hold::start(supervisor, slot, template, device, None).await?;
        let death = hold.death();
        (last, slot.occupant) = (Some(hold.run), Some(Occupant::Spare(hold.into())));
        drop(slot);
        wants_spare = timeout(Duration::from_secs(SPARE_SECONDS), death?).await.is_err();
    }
    Ok(())
}

/// The slot's spare, if that suits.
pub fn take(slot: &mut Slot, template: &Template) -> Option<Hold> {
    match slot.occupant.take_if(|it| matches!(it, Occupant::Spare(hold) if hold.suits(template)))? {
        Occupant::Spare(hold) => Some(*hold),
        Occupant::Spent(_) => None,
    }
}

pub async fn clear(supervisor: &Arc<Supervisor>, mut slot: Slot) -> Result<Slot> {
    let Spent { run, span, remains } = match slot.occupant.take() {
        None => return Ok(slot),
        Some(Occupant::Spent(spent)) => spent,
        Some(Occupant::Spare(hold)) => {
            Spent { run: hold.run, span: hold.template.span(Some(hold.run), None), remains: hold }
        }
    };
    let retired = fence::retire(supervisor, run, slot, Vec::new()).instrument(span).await;
    staging::discard(remains);
    retired
}
