//! A slot is an account for each role. Its holder has those UIDs alone, until the run's fence is
//! released.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::select_all;
use nix::unistd::User;
use stillmade_policy::{PROFILES, Profile, config::Config, layout};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::error::{Context, Error, Result};

/// The broker keeps its own queue, so this only covers a slot whose last run is still ending.
const WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    pub fn look_up(name: String) -> Result<Self> {
        let step = format!("use the account {name}");
        match User::from_name(&name).context(&step)? {
            None => Err("it does not exist; run systemd-sysusers").context(step),
            Some(user) if user.uid.is_root() || user.gid.as_raw() == 0 => {
                Err("it has root's UID or GID").context(step)
            }
            Some(user) => Ok(Self { name, uid: user.uid.as_raw(), gid: user.gid.as_raw() }),
        }
    }
}

/// In the order of the profile's roles.
pub type Slot = OwnedMutexGuard<Vec<Account>>;

pub struct Slots(HashMap<&'static str, Vec<Arc<Mutex<Vec<Account>>>>>);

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
        for profile in PROFILES.iter().flat_map(|it| std::iter::repeat_n(it, config.slots(it))) {
            let accounts = profile.roles.iter().map(|_| next_account()).collect::<Result<_>>()?;
            slots.entry(profile.name).or_default().push(Arc::new(Mutex::new(accounts)));
        }
        Ok(Self(slots))
    }

    /// Prefers the first free slot, whose account most likely has the job's trees staged.
    pub async fn acquire(&self, profile: &Profile) -> Result<Slot> {
        let slots = self.0.get(profile.name);
        let slots = slots.ok_or_else(|| Error::invalid("profile", "root has not enabled it"))?;
        let any = select_all(slots.iter().map(|it| Box::pin(it.clone().lock_owned())));
        tokio::time::timeout(WAIT, any)
            .await
            .map(|(slot, ..)| slot)
            .map_err(|_| Error::Busy { profile: profile.name.into() })
    }

    /// Takes the free slots that a fence from before this start may still be using.
    pub fn reserve(&self, may_be_in_use: impl Fn(&Account) -> bool) -> Vec<Slot> {
        let free = self.0.values().flatten().filter_map(|slot| slot.clone().try_lock_owned().ok());
        free.filter(|slot| slot.iter().any(&may_be_in_use)).collect()
    }
}
