//! Which versions of a runtime jobs may use.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{Digest, Name, worker::Error};

use crate::cause::Cause;

#[derive(Clone, Serialize, Deserialize)]
pub struct RuntimeVersion {
    pub digest: Digest,
    pub name: Name,
    pub phase: InstallPhase,
    pub since: Timestamp,
    /// A name selects its enabled version of the highest rank. The time could not decide that,
    /// because a clock can go back.
    pub rank: i64,
    /// The admin's reason, if the admin has blocked this version.
    pub blocked: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InstallPhase {
    /// Only the job that probes the runtime may run in it.
    Installing,
    Enabled,
    Removed,
}

impl RuntimeVersion {
    pub fn check_usable(&self) -> Result<(), Error> {
        self.check_not_blocked()?;
        match self.phase {
            InstallPhase::Removed => Err(Error::not_found("runtime", self.digest)),
            _ => Ok(()),
        }
    }

    pub fn check_installable_as(&self, name: &Name) -> Result<(), Error> {
        self.check_not_blocked()?;
        if self.phase == InstallPhase::Enabled && self.name != *name {
            let reason = format!("its image is installed already, as {}", self.name);
            return Err(Cause::OtherName.refuse_runtime(reason));
        }
        Ok(())
    }

    fn check_not_blocked(&self) -> Result<(), Error> {
        let Self { name, digest, blocked: Some(reason), .. } = self else { return Ok(()) };
        let reason = format!("the admin has blocked {name} {digest}: {reason}");
        Err(Cause::RuntimeBlocked.refuse_runtime(reason))
    }
}
