//! Looks for processes of a run's accounts, wherever in the cgroup tree they are.

use std::{fs, io, time::Duration};

use crate::{
    error::{Context, Result},
    kernel,
};

/// How long to wait before looking again, because a killed process leaves its cgroup a moment
/// before it becomes a zombie.
const EXIT_GRACE: Duration = Duration::from_millis(500);

pub async fn expect_none(uids: &[u32]) -> Result<()> {
    const STEP: &str = "see the run's account idle";
    if uids.is_empty() || find(uids).context(STEP)?.is_none() {
        return Ok(());
    }
    tokio::time::sleep(EXIT_GRACE).await;
    match find(uids).context(STEP)? {
        Some(pid) => Err(format!("process {pid} still uses the account, outside the run's cgroup"))
            .context(STEP),
        None => Ok(()),
    }
}

fn find(uids: &[u32]) -> io::Result<Option<u32>> {
    for pid in kernel::pids()? {
        let status = match kernel::read(format!("/proc/{pid}/status")) {
            Ok(status) => status,
            Err(_) if !fs::exists(format!("/proc/{pid}"))? => continue,
            Err(error) => return Err(error),
        };
        let field = |name| status.lines().find_map(|it| it.strip_prefix(name)).unwrap_or_default();
        let is_dead = field("State:\t").starts_with(['Z', 'X']) && field("Threads:\t") == "1";
        let mut owners = field("Uid:").split_whitespace().filter_map(|uid| uid.parse().ok());
        if !is_dead && owners.any(|uid| uids.contains(&uid)) {
            return Ok(Some(pid));
        }
    }
    Ok(None)
}
