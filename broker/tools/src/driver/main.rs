//! The program that performs the worker's own steps of a fetch, a build or a review. It runs inside
//! the job's sandbox, as `/inputs/driver`.
//!
//! `fetch` and `inspect` read `/inputs/order.json`, and answer in `/work/result.json`.
//!
//! `docs/glossary.md` defines the project's terms.

mod binary;
mod fetch;
mod inspect;
mod loader;
mod pack;
mod probe;
mod suppliers;
mod without;

use std::{env, fs, process::ExitCode};

use anyhow::{Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("stillmade: {error}");
            ExitCode::FAILURE
        }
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
        ["pack-install", root, archive] => pack::install_tree(root.as_ref(), archive.as_ref()),
        ["pack-package", glue, archive] => pack::package(glue.as_ref(), archive.as_ref()),
        ["inspect"] => write_result(&inspect::inspect(read_instructions()?)?),
        ["find", ref paths @ ..] => without::find(paths).map(drop),
        ["without", ref rest @ ..] => {
            match rest.split_at(rest.iter().take_while(|it| **it != "--").count()) {
                (hidden, [_, program, arguments @ ..]) => without::run(hidden, program, arguments),
                _ => bail!("there is no command"),
            }
        }
        _ => bail!("there is no such step"),
    }
}

fn read_instructions<T: DeserializeOwned>() -> Result<T> {
    Ok(serde_json::from_slice(&fs::read("/inputs/order.json")?)?)
}

fn write_result(result: &impl Serialize) -> Result<()> {
    Ok(fs::write("/work/result.json", serde_json::to_vec(result)?)?)
}
