//! `stillmadectl doctor`. Each requirement is tested by using it, because a version number does not
//! show whether a feature is enabled.

mod checks;
pub mod system;
pub mod worker;

pub use self::checks::Checks;
use crate::{error::ExitStatus, output::note};

pub async fn doctor() -> ExitStatus {
    let mut checks = Checks::default();
    if crate::worker::is_admin() {
        system::examine(&mut checks);
    } else {
        note!(
            "stillmadectl: as root on the worker, this also tries the kernel, systemd and the journal"
        );
    }
    worker::examine(&mut checks).await;
    worker::examine_provider(&mut checks).await;
    checks.finish()
}
