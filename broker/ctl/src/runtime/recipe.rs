//! `stillmadectl runtime build`, which runs the builder as root and signs with root's key. Neither
//! daemon can build or sign a runtime.

use std::{
    ffi::OsStr,
    fs::File,
    io::{BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde::Serialize;
use stillmade_protocol::{Name, journal};
use stillmade_release::{Header, KEYS, Manifest, architecture};
use tracing::info;

use crate::{
    error::{AtPath, CommandError, ExitStatus, Result},
    output::note,
    worker,
};

const BUILDER: &str = "/usr/share/stillmade/runtimes/build";
const RELEASES: &str = "/var/lib/stillmade/releases";
const PRIVATE_KEY: &str = "/var/lib/stillmade/signing/runtime-ed25519.pem";

#[derive(Serialize)]
pub struct BuiltRelease {
    pub release: PathBuf,
    manifest: Manifest,
}

pub fn built_release(name: &Name) -> PathBuf {
    Path::new(RELEASES).join(format!("{name}-{}.runtime", architecture()))
}

/// Reads a release file's header, and verifies its signature.
pub fn read_header(release: &Path) -> Result<Header> {
    let file = BufReader::new(File::open(release).at_path(release)?);
    Header::read(file).at_path(release)
}

pub fn build(recipe: &str, out: Option<PathBuf>) -> Result<BuiltRelease> {
    worker::expect_admin()?;
    let mut builder = Command::new(BUILDER);
    builder.args(["--recipes", "/etc/stillmade/recipes", "--key", PRIVATE_KEY]);
    builder.arg("--public-key").arg(Path::new(KEYS).join("local.pem"));
    builder.arg("--out").arg(out.unwrap_or(RELEASES.into())).args(["--", recipe]);
    let release = run(builder)?;
    let Header { manifest, key_id, .. } = read_header(&release)?;
    // The build has succeeded even if the journal is unreachable, which `stillmadectl doctor`
    // reports.
    let _ = journal::connect("stillmadectl");
    info!(
        message_id = journal::RUNTIME_BUILT,
        stillmade_runtime = %manifest.digest,
        stillmade_runtime_name = %manifest.name,
        stillmade_key_id = %key_id,
        "Built and signed runtime {} as {}", manifest.digest, manifest.name,
    );
    Ok(BuiltRelease { release, manifest })
}

/// Shows the builder's progress, and returns the path that it prints.
fn run(mut builder: Command) -> Result<PathBuf> {
    let fault =
        |error| CommandError::fault(format!("cannot run {BUILDER}, which needs python3: {error}"));
    let mut child = builder.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(fault)?;
    let mut reason = String::from("the builder was stopped");
    for line in BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line.map_err(fault)?).into_owned();
        match line.strip_prefix("error: ") {
            Some(error) => reason = error.into(),
            None => note!("{}", line),
        }
    }
    let done = child.wait_with_output().map_err(fault)?;
    match done.status.code() {
        Some(0) => Ok(OsStr::from_bytes(done.stdout.trim_ascii_end()).into()),
        Some(1) => Err(CommandError::new(ExitStatus::Failed, reason)),
        Some(2) => Err(CommandError::refused(reason)),
        _ => Err(CommandError::fault(reason)),
    }
}
