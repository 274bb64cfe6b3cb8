//! `stillmadectl receipt verify`.

use std::{fmt::Display, fs::File, io, path::Path};

use serde_json::json;
use stillmade_protocol::{
    Digest, HashingWriter, json,
    varlink::MAX_REPLY_BYTES,
    worker::{Fetched, OutputFile, Receipt},
};
use stillmade_receipt::{Predicate, Verified, read_unverified};

use crate::{
    arguments::Verify,
    error::{AtPath, CommandError, ExitStatus, Result, refuse},
    input::read_text,
    job::RECEIPT_FILE,
    key::KeySet,
    output::{self, say},
};

pub async fn verify(Verify { file, key, outputs }: Verify) -> Result<ExitStatus> {
    let KeySet { trusted, revoked } = KeySet::load(key.as_deref()).await?;
    File::open(&file).at_path(&file)?;
    if file.is_dir() {
        refuse!("{}: it is a folder; name the {RECEIPT_FILE} in it", file.display());
    }
    // The file exists, so any further problem is a failed check (status 1), not a refused request
    // (status 2).
    let receipt = read(&file).map_err(|error| error.with_status(ExitStatus::Failed))?;
    if let Some(signature) = receipt.signatures.iter().find(|it| revoked.contains(&it.keyid)) {
        let key = signature.keyid;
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
    output::document(&json!({"verified": true, "digest": digest, "statement": statement}));
    describe(&statement.predicate, outputs.is_some());
    Ok(ExitStatus::Success)
}

/// Returns the digest of a receipt that is given as a digest, a file, or a folder with
/// `receipt.json`.
pub fn digest_of(named: &str) -> Result<Digest> {
    named.parse().or_else(|_| Ok(read_saved(Path::new(named))?.digest))
}

/// Reads a receipt's file, or the `receipt.json` of a folder, without verifying it.
pub fn read_saved(path: &Path) -> Result<Verified> {
    let path = if path.is_dir() { &path.join(RECEIPT_FILE) } else { path };
    read_unverified(&read(path)?).at_path(path)
}

fn read(path: &Path) -> Result<Receipt> {
    let receipt = json::parse(read_text(path, MAX_REPLY_BYTES as u64)?.as_bytes());
    receipt.map_err(|error| format!("it is not a receipt: {error}")).at_path(path)
}

fn failed(path: &Path, reason: impl Display) -> CommandError {
    CommandError::at(path, reason).with_status(ExitStatus::Failed)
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

fn describe(predicate: &Predicate, files_checked: bool) {
    let Predicate { link, bindings, outcome, cause, files, revision_after, findings, .. } =
        predicate;
    say!("Receipt {} is signed by key {}", link.sequence, link.key_id);
    let row = |label: &str, value: &dyn Display| say!("  {label:9} {value}");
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
    for deb in bindings.layer.iter().flat_map(|it| &it.packages) {
        row("deb", &format!("{} {} {}", deb.sha256, deb.name, deb.version));
    }
    for download in bindings.downloads.iter().flatten() {
        row("download", &format!("{} {}", download.hash, download.url));
    }
    if let Some(source) = &bindings.source {
        source.url.iter().for_each(|url| row("url", url));
        row("commit", &source.commit);
        for submodule in &source.submodules {
            row("submodule", &format!("{} {:?}", submodule.commit, submodule.path));
        }
        for file in source.edits.iter().flat_map(|it| &it.files) {
            row("edited", &format!("{:?}", file.path));
        }
    }
    for dependency in bindings.dependencies.iter().flatten() {
        row("uses", &format!("{} {}", dependency.source.commit, dependency.name));
    }
    bindings.data.iter().flatten().for_each(|it| row("data", &it.commit));
    findings.report.iter().flat_map(|it| &it.probe_reasons).for_each(|reason| row("probe", reason));
    findings.cached_from.iter().for_each(|receipt| row("repeats", receipt));
    bindings.package.iter().for_each(|package| row("package", package));
    bindings.admission.iter().for_each(|receipt| row("admitted", &format!("by receipt {receipt}")));
    if bindings.development == Some(true) {
        row("draft", &"it ran as development, without an admission");
    }
    for gate in findings.review.iter().flat_map(|it| &it.gates) {
        row("gate", &format!("{} {}", gate.name, gate.verdict));
    }
    bindings.project.iter().for_each(|project| row("project", project));
    bindings.placement.iter().for_each(|placement| row("placement", placement));
    bindings.actor.iter().for_each(|actor| row("actor", actor));
    revision_after.iter().for_each(|revision| row("saved", revision));
    if files_checked && files.is_empty() {
        row("output", &"none, so it vouches for no file in that folder");
    }
    let checked = if files_checked { " (matches)" } else { "" };
    for file in files {
        row("output", &format!("{} {:?}{checked}", file.sha256, file.path));
    }
}
