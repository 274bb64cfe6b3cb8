//! `stillmadectl receipt verify`.

use std::{fmt::Display, fs::File, io, path::Path};

use serde_json::json;
use stillmade_protocol::{
    Digest, HashingWriter, json,
    varlink::MAX_REPLY_BYTES,
    worker::{Fetched, OutputFile, Receipt},
};
use stillmade_receipt::{Predicate, Verified};

use crate::{
    arguments::Verify,
    error::{AtPath, CommandError, ExitStatus, Result},
    input::read_text,
    job::RECEIPT_FILE,
    key::KeySet,
    output::Output,
};

pub async fn verify(Verify { file, key, outputs }: Verify, output: Output) -> Result<ExitStatus> {
    let KeySet { trusted, revoked } = KeySet::load(key.as_deref()).await?;
    File::open(&file).at_path(&file)?;
    if file.is_dir() {
        return Err(CommandError::at(
            &file,
            format!("it is a folder; name the {} in it", crate::job::RECEIPT_FILE),
        ));
    }
    // The file exists, so any further problem is a failed check (status 1), not a refused request
    // (status 2).
    let text = read_text(&file, MAX_REPLY_BYTES as u64)
        .map_err(|error| CommandError::new(ExitStatus::Failed, error.message))?;
    let receipt: Receipt = json::parse(text.as_bytes())
        .map_err(|error| failed(&file, format!("it is not a receipt: {error}")))?;
    if let Some(key) = receipt.signatures.iter().map(|it| it.keyid).find(|it| revoked.contains(it))
    {
        return Err(failed(
            &file,
            format!("its key, {key}, is revoked; see stillmadectl receipt audit"),
        ));
    }
    let Verified { statement, digest } =
        stillmade_receipt::verify(&receipt, &trusted).map_err(|error| failed(&file, error))?;
    if let Some(folder) = &outputs {
        statement.predicate.files.iter().try_for_each(|file| check_output(folder, file))?;
    }
    output.document(&json!({"verified": true, "digest": digest, "statement": statement}));
    output.text(&describe(&statement.predicate, outputs.is_some()));
    Ok(ExitStatus::Success)
}

/// Returns the digest of a receipt that is given as a digest, a file, or a folder with
/// `receipt.json`.
pub fn digest_of(named: &str) -> Result<Digest> {
    let path = Path::new(named);
    let path = if path.is_dir() { &path.join(RECEIPT_FILE) } else { path };
    named.parse().or_else(|_| {
        let receipt = json::parse(read_text(path, MAX_REPLY_BYTES as u64)?.as_bytes());
        let receipt = receipt
            .map_err(|error| CommandError::at(path, format!("it is not a receipt: {error}")))?;
        Ok(stillmade_receipt::read_unverified(&receipt).at_path(path)?.digest)
    })
}

fn failed(path: &Path, reason: impl Display) -> CommandError {
    CommandError::new(ExitStatus::Failed, format!("{}: {reason}", path.display()))
}

fn check_output(folder: &Path, output: &OutputFile) -> Result<()> {
    let path = folder.join(&output.path);
    let hash = |file: File| HashingWriter::new(io::sink()).copy(&file, file.metadata()?.len());
    match File::open(&path).and_then(hash) {
        Ok(found) if found == output.sha256 => Ok(()),
        Ok(_) => Err(failed(&path, "it is not the file that the receipt names")),
        Err(error) => Err(failed(&path, error)),
    }
}

fn describe(
    Predicate { link, bindings, outcome, cause, files, revision_after, findings, .. }: &Predicate,
    files_checked: bool,
) -> String {
    let mut text = format!("Receipt {} is signed by key {}\n", link.sequence, link.key_id);
    let mut row = |label: &str, value: &dyn Display| text += &format!("  {label:9} {value}\n");
    row("job", &bindings.execution);
    row("claim", &json!(bindings.claim).as_str().unwrap_or_default());
    row("outcome", outcome);
    cause.iter().for_each(|cause| row("cause", cause));
    row("profile", &bindings.profile);
    row("runtime", &bindings.runtime);
    if let Some(Fetched { url, reference, sealed, .. }) = &findings.fetched {
        row("url", url);
        reference.iter().for_each(|reference| row("ref", reference));
        row("commit", &sealed.commit);
    }
    if let Some(source) = &bindings.source {
        source.url.iter().for_each(|url| row("url", url));
        row("commit", &source.commit);
        source
            .submodules
            .iter()
            .for_each(|it| row("submodule", &format!("{} {:?}", it.commit, it.path)));
        source
            .edits
            .iter()
            .flat_map(|it| &it.files)
            .for_each(|it| row("edited", &format!("{:?}", it.path)));
    }
    bindings
        .dependencies
        .iter()
        .flatten()
        .for_each(|it| row("uses", &format!("{} {}", it.source.commit, it.name)));
    bindings.data.iter().flatten().for_each(|it| row("data", &it.commit));
    findings.report.iter().flat_map(|it| &it.probe_reasons).for_each(|reason| row("probe", reason));
    findings.cached_from.iter().for_each(|receipt| row("repeats", receipt));
    bindings.package.iter().for_each(|package| row("package", package));
    bindings.admission.iter().for_each(|receipt| row("admitted", &format!("by receipt {receipt}")));
    if bindings.development == Some(true) {
        row("draft", &"it ran as development, without an admission");
    }
    findings
        .review
        .iter()
        .flat_map(|it| &it.gates)
        .for_each(|it| row("gate", &format!("{} {}", it.name, it.verdict)));
    bindings.project.iter().for_each(|project| row("project", project));
    bindings.placement.iter().for_each(|placement| row("placement", placement));
    bindings.actor.iter().for_each(|actor| row("actor", actor));
    revision_after.iter().for_each(|revision| row("saved", revision));
    if files_checked && files.is_empty() {
        row("output", &"none, so it vouches for no file in that folder");
    }
    let checked = if files_checked { " (matches)" } else { "" };
    files
        .iter()
        .for_each(|file| row("output", &format!("{} {:?}{checked}", file.sha256, file.path)));
    text
}
