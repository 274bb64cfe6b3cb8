//! Takes a session from its start to its end, one order at a time.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_lifecycle::{Console, Plan, Run, Setback, ledger::Submission};
use stillmade_protocol::{
    ExecutionId, Label, Name, journal,
    worker::{Checkpointed, Error, Failure, Lease, SessionState},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tracing::info;

use crate::{
    Session,
    access::time_until,
    adapter::Adapter,
    lifetimes::{Closing, Lifetimes},
    visit::Visit,
};

/// How long orders wait for an application whose adapter has not shown itself.
const START_PATIENCE: Duration = Duration::from_secs(60);

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Order {
    Save {
        actor: Option<Label>,
        reply: Reply<Checkpointed>,
    },
    Export {
        submission: Box<Submission>,
        operation: Name,
        reply: Reply<ExecutionId>,
    },
    HandOver {
        actor: Label,
        term: Duration,
        takes_over: bool,
        is_forced: bool,
        reply: Reply<Lease>,
    },
    Close {
        closing: Closing,
        reply: Reply<()>,
    },
}

pub struct Attendant {
    pub session: Arc<Session>,
    orders: mpsc::Receiver<Order>,
    lifetimes: Lifetimes,
    /// Set when it first gets a slot.
    end: Option<(Timestamp, Closing)>,
    /// The order that is to be carried out once the application has been reopened.
    pub deferred: Option<Order>,
    pub closed: Option<Closing>,
}

impl Attendant {
    pub fn new(session: Arc<Session>, orders: mpsc::Receiver<Order>, lifetimes: Lifetimes) -> Self {
        Self { session, orders, lifetimes, end: None, deferred: None, closed: None }
    }

    pub async fn next_order(&mut self, (ends_at, at_end): (Timestamp, Closing)) -> Order {
        let own = |closing| Order::Close { closing, reply: oneshot::channel().0 };
        let waiting_since = Timestamp::now();
        loop {
            let active_at = self.session.board.borrow().last_input.max(waiting_since);
            match (time_until(ends_at), time_until(active_at + self.lifetimes.idle)) {
                (Duration::ZERO, _) => return own(at_end),
                (_, Duration::ZERO) => return own(Closing::Idle),
                (total, idle) => {
                    if let Ok(order) = timeout(total.min(idle), self.orders.recv()).await {
                        return order.expect("the session holds a sender");
                    }
                }
            }
        }
    }

    pub async fn plan(&self, export: Option<Name>) -> Result<Plan, Error> {
        let (session, store) = (self.session.clone(), &self.session.lifecycle.ledger.store);
        store.with(move |store| session.blueprint.plan(store, export)).await
    }
}

impl stillmade_lifecycle::Attendant for Attendant {
    async fn attend(&mut self, mut console: Console<'_, '_>) -> Result<Option<Run>, Setback> {
        let (session, channels) = (self.session.clone(), Arc::new(console.take_channels()?));
        let end = *self.end.get_or_insert_with(|| self.lifetimes.end(Timestamp::now()));
        let (adapter, greeting) = Adapter::open(
            channels.clone(),
            session.blueprint.package,
            session.blueprint.acknowledge,
        )
        .map_err(|error| Setback::fault(format!("cannot open the adapter's channel: {error}")))?;
        session.change(|board| {
            (board.state, board.ends_at) = (SessionState::Starting, Some(end.0));
            board.requests_left = adapter.requests_left;
        });
        console.release().await?;
        session.change(|board| board.channels = Some(channels));
        let greeted =
            console.during(timeout(START_PATIENCE.min(time_until(end.0)), greeting)).await?;
        session.change(|board| board.has_adapter = greeted.is_ok());

        Visit::new(self, console, adapter).last_until(end).await?;
        if self.closed.is_some() {
            return Ok(None);
        }
        info!(
            message_id = journal::SESSION_CLOSING,
            stillmade_reason = "reopening",
            "Reopening the application from its last save, since its requests are used",
        );
        session.change(|board| (board.state, board.channels) = (SessionState::Starting, None));
        Ok(Some(self.plan(None).await?.run))
    }

    fn ended(self, failure: Option<Failure>) {
        let cause = failure.as_ref().map(|failure| failure.cause.as_str());
        let ending = cause.or(self.closed.map(Closing::name)).unwrap_or_default().into();
        self.session.change(|board| board.end(ending, failure));
    }
}
