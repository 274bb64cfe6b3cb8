//! Chooses which of the worker's cores a run may use.
//!
//! Most programs size their thread pools by the cores that they see, and ignore the CPU quota. On a
//! large machine they would reach the task limit, so each run sees only a few cores.

use crate::Limits;

/// The kernel's list of running cores. C libraries count these, whatever a process's affinity is.
pub const ONLINE_FILE: &str = "/sys/devices/system/cpu/online";
/// A run gets twice the cores that its quota can fill, so that it can move when one core is busy.
const CORES_PER_FULL_QUOTA: usize = 2;
/// The C library's `cpu_set_t` cannot hold more cores than this.
const MAX_CORES: usize = 1024;

/// Picks the cores that the fewest other runs use. `taken` lists a core once for each run using it.
pub fn choose(limits: &Limits, mut available: Vec<usize>, taken: &[usize]) -> Vec<usize> {
    available.sort_by_cached_key(|core| taken.iter().filter(|it| *it == core).count());
    available.truncate(limits.cpu_percent.div_ceil(100) as usize * CORES_PER_FULL_QUOTA);
    available.sort_unstable();
    available
}

/// Returns the cores that are online and that a process may use, given the texts of [`ONLINE_FILE`]
/// and `/proc/PID/status`. The two differ if an admin has kept some cores from the jobs.
pub fn available(online: &str, status: &str) -> Option<Vec<usize>> {
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let (mut cores, allowed) = (parse_list(online)?, parse_list(allowed)?);
    cores.retain(|core| allowed.contains(core));
    (!cores.is_empty()).then_some(cores)
}

/// The text of a run's own [`ONLINE_FILE`].
pub fn format_list(cores: &[usize]) -> String {
    Vec::from_iter(cores.iter().map(usize::to_string)).join(",") + "\n"
}

/// Reads a list such as `0-3,8`.
fn parse_list(list: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse().ok()?..=last.parse::<usize>().ok()?.min(MAX_CORES - 1));
    }
    Some(cores)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CMAKE, COMPUTE, RENDER};

    #[test]
    fn runs_share_no_core_until_every_core_is_taken() {
        let mut taken = Vec::new();
        for (profile, expected) in [
            (RENDER, &[0, 1, 2, 3][..]),
            (COMPUTE, &[4, 5]),
            (CMAKE, &[0, 1, 6, 7]),
            (COMPUTE, &[2, 3]),
        ] {
            let chosen = choose(&profile.limits, (0..8).collect(), &taken);
            assert_eq!(chosen, expected);
            taken.extend(chosen);
        }
        assert_eq!(choose(&RENDER.limits, vec![5], &taken), [5]);
    }

    #[test]
    fn only_running_cores_that_the_admin_allows_are_available() {
        let status = "Cpus_allowed:\tfc\nCpus_allowed_list:\t2-127\n";
        assert_eq!(available("0-3,6\n", status), Some(vec![2, 3, 6]));
        assert_eq!(available("0-1\n", status), None);
        assert_eq!(available("1022-4095", "Cpus_allowed_list: 0-4095"), Some(vec![1022, 1023]));
        assert_eq!(format_list(&[2, 3, 6]), "2,3,6\n");
    }
}
