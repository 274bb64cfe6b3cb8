//! `stillmadectl receipt export` and `receipt audit`.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
};

use serde_json::json;
use stillmade_protocol::{
    Digest, journal, json,
    varlink::MAX_REPLY_BYTES,
    worker::{ListReceipts, Receipt},
};
use stillmade_receipt::{Findings, canonical};

use crate::{
    arguments::Audit,
    destination::Destination,
    error::{AtPath, CommandError, ExitStatus, Result},
    key::KeySet,
    output::{self, counted, note, say},
    program, worker,
};

pub async fn export(path: &Path) -> Result<ExitStatus> {
    let destination = Destination::open(path)?;
    let unwritten = |error| CommandError::fault(format!("{}: {error}", path.display()));
    let (mut file, mut count) = (BufWriter::new(destination.file()), 0);
    each_stored(|receipt| {
        count += 1;
        file.write_all(&canonical(&receipt)).and_then(|()| writeln!(file)).map_err(unwritten)
    })
    .await?;
    file.into_inner().map_err(|error| unwritten(error.into_error()))?;
    destination.keep()?;
    output::document(&json!({"receipts": count}));
    note!("Exported {}.", counted(count, "receipt"));
    Ok(ExitStatus::Success)
}

pub async fn audit(Audit { file, key, mut heads }: Audit) -> Result<ExitStatus> {
    // Read the journal first. Otherwise a receipt signed during the audit would be reported as
    // missing.
    if file.is_none() {
        heads.extend(receipts_in_journal()?);
    }
    let KeySet { trusted, revoked } = KeySet::load(key.as_deref()).await?;
    let mut audit = stillmade_receipt::Audit::new(trusted, revoked);
    let (mut unreadable, mut number) = (Vec::new(), 0);
    let mut add = |receipt: Result<Receipt, String>| {
        number += 1;
        let added = receipt.and_then(|it| audit.add(&it).map_err(|error| error.to_string()));
        unreadable.extend(added.err().map(|reason| format!("entry {number}: {reason}")));
        Ok(())
    };
    match &file {
        Some(path) => each_line(path, add)?,
        None => each_stored(|receipt| add(Ok(receipt))).await?,
    }

    let witnessed = heads.len();
    let mut findings = audit.finish(heads.into_iter().collect());
    findings.problems.splice(..0, unreadable);
    output::document(&findings);
    let Findings { problems, receipts, vouched_by_hash, heads } = findings;
    problems.iter().for_each(|problem| say!("{problem}"));
    say!("Checked {}: {}.", counted(receipts, "receipt"), counted(problems.len(), "problem"));
    if vouched_by_hash > 0 {
        say!(
            "Only a hash vouches for {} with no trusted key.",
            counted(vouched_by_hash, "receipt")
        );
    }
    heads.iter().for_each(|head| say!("The chain ends at {head}."));
    if witnessed == 0 {
        note!(
            "stillmadectl: without --head DIGEST, the audit cannot detect receipts that were removed from the end"
        );
    }
    Ok(ExitStatus::success_if(problems.is_empty()))
}

async fn each_stored(mut take: impl FnMut(Receipt) -> Result<()>) -> Result<()> {
    let mut cursor = None;
    loop {
        let page = worker::call(&ListReceipts { cursor }).await?;
        if page.receipts.is_empty() {
            return Ok(());
        }
        cursor = Some(page.cursor);
        page.receipts.into_iter().try_for_each(&mut take)?;
    }
}

fn each_line(
    path: &Path,
    mut take: impl FnMut(Result<Receipt, String>) -> Result<()>,
) -> Result<()> {
    let mut file = BufReader::new(File::open(path).at_path(path)?);
    loop {
        let mut line = Vec::new();
        let mut bounded = file.by_ref().take(MAX_REPLY_BYTES as u64);
        if bounded.read_until(b'\n', &mut line).at_path(path)? == 0 {
            return Ok(());
        }
        if !line.trim_ascii().is_empty() {
            take(json::parse(&line).map_err(|error| format!("it is not a receipt: {error}")))?;
        }
    }
}

/// Returns the digest of every receipt that the broker has logged in the journal. The kernel
/// supplies `_UID`, so another account cannot forge an entry.
fn receipts_in_journal() -> Result<Vec<Digest>> {
    worker::expect_admin()?;
    let broker = format!("_UID={}", program::run("id", &["--user", "stillmade-broker"])?.trim());
    let ids = journal::OF_RECEIPTS.map(|id| format!("MESSAGE_ID={id}"));
    program::run("journalctl", &["--sync"])?;
    let fields = ["--quiet", "--output=cat", "--output-fields=STILLMADE_RECEIPT", &broker];
    let lines =
        program::run("journalctl", &[&fields[..], &ids.each_ref().map(String::as_str)].concat())?;
    let bad = |error| {
        CommandError::fault(format!("the journal holds a malformed receipt digest: {error}"))
    };
    lines.lines().map(|line| line.parse().map_err(bad)).collect()
}
