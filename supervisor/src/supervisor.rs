//! The state that every connection and every run share.

use std::sync::Arc;

use crate::{
    account::Account, cores::Cores, fence::Fences, runtime::Runtimes, slots::Slots,
    systemd::Manager, tree_cache::TreeCache,
};

pub struct Supervisor {
    pub broker: Account,
    pub systemd: Manager,
    pub cores: Arc<Cores>,
    pub fences: Fences,
    pub runtimes: Runtimes,
    pub slots: Slots,
    pub trees: TreeCache,
}
