//! The unprivileged system accounts of the broker and the jobs.

use nix::unistd::User;

use crate::error::{Context, Result};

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
