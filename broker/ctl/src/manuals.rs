//! Writes the manual pages and shell completions of `stillmadectl` below a folder, for the package.

#[allow(dead_code, reason = "only its description is wanted")]
mod arguments;

use std::{env, fs, io, path::PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1).ok_or(io::Error::other("usage: stillmade-manuals DIR"))?;
    let (folder, mut command) = (PathBuf::from(folder), arguments::Arguments::command());
    fs::create_dir_all(folder.join("man1"))?;
    clap_mangen::generate_to(command.clone(), folder.join("man1"))?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "stillmadectl", &folder)?;
    }
    Ok(())
}
