//! The program that performs the worker's own steps of a fetch, a build, an operation or a review. It runs inside
//! the job's sandbox, as `/inputs/driver`. Called by another name, it stands in for that program.
//!
//! `fetch` and `inspect` read `/inputs/order.json`, and answer in `/work/result.json`.
//!
//! `docs/glossary.md` defines the project's terms.

mod binary;
mod bind;
mod built_files;
mod fetch;
mod generate;
mod inspect;
mod loader;
mod pack;
mod packager;
mod probe;
mod stand_in;
mod without;

use std::{env, fs, path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let called_as = PathBuf::from(arguments.next().unwrap_or_default());
    let name = called_as.file_name().and_then(|it| it.to_str()).unwrap_or_default();
    let result = match name {
        "driver" => run_step(),
        _ => stand_in::act_as(name, arguments.collect()).unwrap_or_else(run_step),
    };
    result.unwrap_or_else(|error| {
        eprintln!("stillmade: {error}");
        ExitCode::FAILURE
    })
}

fn run_step() -> Result<ExitCode> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["stand-in", rest @ ..] => {
            let (flags, program, arguments) = split_at_command(rest)?;
            stand_in::launch(flags, program, arguments)
        }
        ["bind", program, arguments @ ..] => bind::run(program, arguments),
        arguments => run(arguments).map(|()| ExitCode::SUCCESS),
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    match *arguments {
        ["probe", proxy] => probe::probe(proxy.parse()?),
        ["fetch", proxy] => {
            let delivery = fetch::fetch(proxy, read_instructions()?);
            write_result(&delivery)?;
            delivery.map(drop).map_err(|_| anyhow!("Git brought nothing"))
        }
        ["pack-install", root, archive, ref build_folders @ ..] => {
            pack::install_tree(root.as_ref(), archive.as_ref(), build_folders)
        }
        ["pack-package", glue, archive] => pack::package(glue.as_ref(), archive.as_ref()),
        ["generate", archive] => generate::generate(archive.as_ref()),
        ["inspect"] => write_result(&inspect::inspect(read_instructions()?)?),
        ["find", ref paths @ ..] => without::find(paths).map(drop),
        ["without", ref rest @ ..] => {
            let (hidden, program, arguments) = split_at_command(rest)?;
            without::run(hidden, program, arguments)
        }
        _ => bail!("there is no such step"),
    }
}

/// Splits `WORDS -- PROGRAM ARGUMENTS` into its three parts.
fn split_at_command<'a>(words: &'a [&'a str]) -> Result<(&'a [&'a str], &'a str, &'a [&'a str])> {
    match words.split_at(words.iter().take_while(|it| **it != "--").count()) {
        (before, [_, program, arguments @ ..]) => Ok((before, program, arguments)),
        _ => bail!("there is no command"),
    }
}

fn read_instructions<T: DeserializeOwned>() -> Result<T> {
    Ok(serde_json::from_slice(&fs::read("/inputs/order.json")?)?)
}

fn write_result(result: &impl Serialize) -> Result<()> {
    Ok(fs::write("/work/result.json", serde_json::to_vec(result)?)?)
}
