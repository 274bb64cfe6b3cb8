//! Looks for processes of a run's accounts, wherever in the cgroup tree they are.

use std::{fs, io, time::Duration};

use crate::error::{Context, Result};

/// A killed process leaves its cgroup a moment before it becomes a zombie.
const EXIT_GRACE: Duration = Duration::from_millis(500);

pub async fn expect_none(uids: &[u32]) -> Result<()> {
    const STEP: &str = "see the run's account idle";
    if uids.is_empty() || find(uids).context(STEP)?.is_none() {
        return Ok(());
    }
    tokio::time::sleep(EXIT_GRACE).await;
    match find(uids).context(STEP)? {
        Some(pid) => Err(format!("process {pid} has it, outside the run's cgroup")).context(STEP),
        None => Ok(()),
    }
}

pub fn pids() -> io::Result<Vec<u32>> {
    let names = fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name()));
    let names: Vec<_> = names.collect::<io::Result<_>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

fn find(uids: &[u32]) -> io::Result<Option<u32>> {
    for pid in pids()? {
        let status = match fs::read(format!("/proc/{pid}/status")) {
            Ok(status) => String::from_utf8_lossy(&status).into_owned(),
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
