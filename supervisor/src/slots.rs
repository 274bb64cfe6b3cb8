//! A slot is the right to run one sandbox, with one account for each of the profile's roles. No
//! other run uses those accounts until the run's fence is released.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::select_all;
use stillmade_policy::{PROFILES, config::Config, layout};
use stillmade_protocol::RunId;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tracing::Span;

use crate::{
    account::Account,
    error::{Context, Error, Result},
    hold::{HeldRun, RunTemplate},
};

/// How long to wait for a free slot. The broker queues the jobs, so the wait only has to cover a
/// run that is ending or a spare that is starting.
const WAIT: Duration = Duration::from_secs(2);

pub struct SlotState {
    /// One account for each of the profile's roles, in the same order.
    pub accounts: Vec<Account>,
    /// A run that still uses the accounts. Whoever takes the slot must use that run or retire it.
    pub occupant: Option<Occupant>,
}

pub enum Occupant {
    Spare(Box<HeldRun>),
    Finished(FinishedRun),
}

/// A run whose job is over, but whose fence has not been released yet.
pub struct FinishedRun {
    pub run: RunId,
    pub span: Span,
    /// The run's scratch and staged trees, which are kept until the run has been retired.
    pub resources: Box<dyn Send + Sync>,
}

impl Occupant {
    pub fn run(&self) -> RunId {
        match self {
            Self::Spare(hold) => hold.run,
            Self::Finished(finished) => finished.run,
        }
    }
}

/// Exclusive use of a slot, until the guard is dropped.
pub type Slot = OwnedMutexGuard<SlotState>;

/// A reference to a slot, whether the slot is free or taken.
#[derive(Clone)]
pub struct SlotHandle(Arc<Mutex<SlotState>>);

impl SlotHandle {
    pub fn unlock(slot: Slot) -> Self {
        Self(Slot::mutex(&slot).clone())
    }

    pub fn try_take(&self) -> Option<Slot> {
        self.0.clone().try_lock_owned().ok()
    }
}

pub struct Slots(HashMap<&'static str, Vec<SlotHandle>>);

impl Slots {
    pub fn new(config: &Config, broker: &Account) -> Result<Self> {
        let mut taken = vec![broker.uid];
        let mut next_account = || {
            let account = Account::look_up(layout::account_name(taken.len() - 1))?;
            if taken.contains(&account.uid) {
                return Err("it shares its UID")
                    .context(format!("use the account {}", account.name));
            }
            taken.push(account.uid);
            Ok(account)
        };
        let mut slots = HashMap::<_, Vec<_>>::new();
        for profile in PROFILES.iter().flat_map(|it| std::iter::repeat_n(it, config.sandboxes(it)))
        {
            let accounts = profile.roles.iter().map(|_| next_account()).collect::<Result<_>>()?;
            let contents = Mutex::new(SlotState { accounts, occupant: None });
            slots.entry(profile.name).or_default().push(SlotHandle(contents.into()));
        }
        Ok(Self(slots))
    }

    /// Takes a free slot, preferring one with a suitable spare and then an empty one. Ties go to
    /// the first slot, whose account is the most likely to have the job's trees cached. With
    /// `is_fresh`, no spare is suitable.
    pub async fn acquire(&self, template: &RunTemplate, is_fresh: bool) -> Result<Slot> {
        let name = template.profile.name;
        let handles = self.0.get(name);
        let handles =
            handles.ok_or_else(|| Error::invalid("profile", "root has not enabled it"))?;
        let cost = |slot: &Slot| match &slot.occupant {
            Some(Occupant::Spare(hold)) if !is_fresh && hold.suits(template) => 0,
            None => 1,
            Some(_) => 2,
        };
        if let Some(free) = handles.iter().filter_map(SlotHandle::try_take).min_by_key(cost) {
            return Ok(free);
        }
        let any = select_all(handles.iter().map(|it| Box::pin(it.0.clone().lock_owned())));
        let first = tokio::time::timeout(WAIT, any).await;
        first.map(|(slot, ..)| slot).map_err(|_| Error::Busy { profile: name.into() })
    }

    /// Takes the free slots whose accounts may still be in use by a run of an earlier supervisor
    /// process.
    pub fn reserve(&self, may_be_in_use: impl Fn(&Account) -> bool) -> Vec<Slot> {
        let free = self.0.values().flatten().filter_map(SlotHandle::try_take);
        free.filter(|slot| slot.accounts.iter().any(&may_be_in_use)).collect()
    }
}
