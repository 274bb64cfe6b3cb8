//! Sizes the default slots from the machine's cores and memory.
//!
//! The defaults go into their own file, so that `worker.toml` is never rewritten.

use std::{fs, io, path::Path, thread};

use stillmade_policy::config::{self, DEFAULT_SLOTS_PATH};

use crate::{
    error::{AtPath, Result},
    setup,
};

/// Writes the file, unless it is up to date already.
pub fn write_defaults() -> Result<()> {
    let path = Path::new(DEFAULT_SLOTS_PATH);
    setup::write_if_changed(path, &describe_machine().at_path(path)?).map(drop)
}

fn describe_machine() -> io::Result<String> {
    let (cores, memory_bytes) = (thread::available_parallelism()?.get() as u64, memory_bytes()?);
    let mut text = format!(
        "# Written by stillmadectl setup. Cores: {cores}. Memory: {} MiB.\n\
         # To change a number, set it in {}.\n\
         format_version = 1\n\n[slots]\n",
        memory_bytes >> 20,
        config::PATH,
    );
    for (profile, slots) in config::slots_for_machine(cores, memory_bytes) {
        text += &format!("{profile:?} = {slots}\n");
    }
    Ok(text)
}

/// A container's own `/proc/meminfo` shows its limit, which the `sysinfo` system call does not.
fn memory_bytes() -> io::Result<u64> {
    let table = fs::read_to_string("/proc/meminfo")?;
    let total = table.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    let kib = total.and_then(|number| number.trim().parse::<u64>().ok());
    kib.map(|kib| kib << 10).ok_or_else(|| io::Error::other("/proc/meminfo has no MemTotal"))
}
