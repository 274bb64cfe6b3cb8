//! `stillmadectl doctor`. Each requirement is tested by using it, because a version number does not
//! show whether a feature is enabled.

mod checks;
pub mod system;
pub mod worker;

pub use self::checks::Checks;
use crate::{error::ExitStatus, output::Output};

pub async fn doctor(output: Output) -> ExitStatus {
    let mut checks = Checks::new(output);
    match crate::worker::expect_admin() {
        Ok(()) => system::examine(&mut checks),
        Err(_) => output.note("stillmadectl: as root on the worker, this also tries the kernel, systemd and the journal"),
    }
    worker::examine(&mut checks).await;
    worker::examine_provider(&mut checks).await;
    checks.finish()
}
