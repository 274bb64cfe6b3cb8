//! Takes a session from its start to its end, one order at a time.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use stillmade_domain::JobError;
use stillmade_engine::{JobPlan, SessionRun, ledger::Submission};
use stillmade_protocol::{
    ExecutionId, Label, Name,
    worker::{Checkpointed, Error, Failure, Lease, SessionState},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use crate::{
    Session,
    access::time_until,
    adapter::Adapter,
    board::Board,
    lifetimes::{Closing, Lifetimes},
    notices::{Notices, UserCommand},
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

/// What the attendant does next.
pub enum Task {
    Order(Order),
    /// The editor's input is waiting already.
    RecoveryPoint,
}

pub struct Attendant {
    pub session: Arc<Session>,
    orders: mpsc::Receiver<Order>,
    lifetimes: Lifetimes,
    /// A recovery point is not activity, so only orders and input put off an idle ending.
    pub last_order_at: Timestamp,
    pub closed: Option<Closing>,
}

impl Order {
    /// One that the worker gives itself, and whose answer nobody awaits.
    fn own_close(closing: Closing) -> Self {
        Self::Close { closing, reply: oneshot::channel().0 }
    }
}

impl Attendant {
    pub fn new(session: Arc<Session>, orders: mpsc::Receiver<Order>, lifetimes: Lifetimes) -> Self {
        Self { session, orders, lifetimes, last_order_at: Timestamp::now(), closed: None }
    }

    pub async fn next_task(
        &mut self,
        notices: &Notices,
        (ends_at, at_end): (Timestamp, Closing),
    ) -> Task {
        loop {
            let active_at = self.session.board.borrow().last_input.max(self.last_order_at);
            let until_closing = match [ends_at, active_at + self.lifetimes.idle].map(time_until) {
                [Duration::ZERO, _] => return Task::Order(Order::own_close(at_end)),
                [_, Duration::ZERO] => return Task::Order(Order::own_close(Closing::Idle)),
                [total, idle] => total.min(idle),
            };
            let until_recovery = self.pause_if_recovery_is_due();
            if self.session.board.borrow().holds_input() {
                return Task::RecoveryPoint;
            }
            tokio::select! {
                order = self.orders.recv() => {
                    return Task::Order(order.expect("the session holds a sender"));
                }
                command = notices.next_command() => {
                    if let Some(order) = self.order_for(command) {
                        return Task::Order(order);
                    }
                }
                () = self.session.edited.notified() => {}
                () = sleep(until_closing.min(until_recovery)) => {}
            }
        }
    }

    /// Has the relay stop input at its next rest. Returns how soon this must be called again.
    fn pause_if_recovery_is_due(&self) -> Duration {
        let now = Instant::now();
        let pause = |board: &mut Board| {
            let was_holding = board.holds_input();
            let next_change = board.recovery.next_change(now);
            board.pause = board.recovery.may_be_pressed(now);
            (next_change.map_or(Duration::MAX, |it| it - now), was_holding && !board.holds_input())
        };
        self.session.change_and_tell(pause, |(_, is_released)| *is_released).0
    }

    /// A save needs input before it, so that an application cannot add revisions by itself.
    fn order_for(&self, command: UserCommand) -> Option<Order> {
        let board = self.session.board.borrow();
        match command {
            UserCommand::Close => Some(Order::own_close(Closing::Quit)),
            UserCommand::Save => board.unsaved_by().map(|editor| Order::Save {
                actor: board.expect_editor(editor, Timestamp::now()).ok().map(|()| editor.clone()),
                reply: oneshot::channel().0,
            }),
        }
    }

    pub async fn plan(&self, export: Option<Name>) -> Result<JobPlan, Error> {
        let (session, store) = (self.session.clone(), &self.session.engine.ledger.store);
        store.with(move |store| session.blueprint.plan(store, export)).await
    }
}

impl stillmade_engine::SessionDriver for Attendant {
    async fn attend(&mut self, mut console: SessionRun<'_, '_>) -> Result<(), JobError> {
        let (session, channels) = (self.session.clone(), Arc::new(console.take_channels()?));
        let (blueprint, end) = (&session.blueprint, self.lifetimes.end(Timestamp::now()));
        let adapter = Adapter::open(channels.clone(), blueprint.package, blueprint.acknowledge)
            .map_err(|it| JobError::fault(format!("cannot open the adapter's channel: {it}")))?;
        session.change(|board| {
            (board.state, board.ends_at) = (SessionState::Starting, Some(end.0));
            board.requests_left = adapter.requests_left;
        });
        console.release().await?;
        session.change(|board| board.channels = Some(channels));
        let patience = START_PATIENCE.min(time_until(end.0));
        let greeted = console.during(timeout(patience, adapter.await_read())).await?;
        session.change(|board| board.has_adapter = greeted.is_ok());

        self.last_order_at = Timestamp::now();
        Visit::new(self, console, adapter).last_until(end).await
    }

    fn ended(self, failure: Option<Failure>) {
        let cause = failure.as_ref().map(|failure| failure.cause.as_str());
        let ending = cause.or(self.closed.map(Closing::name)).unwrap_or_default().into();
        self.session.change(|board| board.end(ending, failure));
    }
}
