//! The worker's own files that jobs use. They are mounted like inputs, so upgrading the worker
//! changes no runtime.

use std::{collections::BTreeMap, fs::File, io, os::unix::fs::MetadataExt};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use stillmade_engine::{FileSource, RunResult, Step};
use stillmade_package::RESULT_FILE;
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{
    Digest, HashingWriter, RelativePath, json, supervisor::Wanted, worker::OutputFile,
};

use crate::files::path;

pub(crate) const NO_VERDICT: &str = "it gave no verdict";

pub(crate) type LooseFile = (OutputFile, FileSource);

pub(crate) struct HelperProgram {
    /// The file's path below the folder that it is mounted in.
    pub name: &'static str,
    /// The folder in which the worker's package installs the file.
    folder: &'static str,
    executable: bool,
}

pub(crate) const DECODER: HelperProgram = HelperProgram::program("decode");
pub(crate) const DRIVER: HelperProgram = HelperProgram::program("driver");
pub(crate) const GLUE_HEADER: HelperProgram = HelperProgram::data("include/stillmade.h");

const DESKTOP_ADAPTERS: &str = "acceptance.py adapter.py damage.py document.py fonts.py melt.py \
    melt_trial.py mlt.py mlt_files.py mlt_numbers.py mlt_text.py natron.py";

pub(crate) fn desktop_adapters() -> impl Iterator<Item = HelperProgram> {
    let folder = "/usr/share/stillmade/desktop";
    DESKTOP_ADAPTERS.split(' ').map(move |name| HelperProgram { name, folder, executable: false })
}

impl HelperProgram {
    const fn program(name: &'static str) -> Self {
        Self { name, folder: "/usr/libexec/stillmade", executable: true }
    }

    pub const fn data(name: &'static str) -> Self {
        Self { name, folder: "/usr/share/stillmade", executable: false }
    }

    pub fn installed(&self) -> String {
        format!("{}/{}", self.folder, self.name)
    }

    pub fn file(&self) -> io::Result<LooseFile> {
        installed_file(self.installed(), path(self.name), self.executable)
    }

    pub fn in_inputs(&self) -> String {
        format!("{}/{}", TreeMount::Inputs.path(), self.name)
    }
}

/// Describes a file of the worker's installation, which a job will find at `path`.
pub(crate) fn installed_file(
    installed: String,
    path: RelativePath,
    executable: bool,
) -> io::Result<LooseFile> {
    /// Hashing the decoder takes longer than a short job, so each digest is kept with the file's inode
    /// and time of change. The supervisor still hashes what it stages.
    type Stamp = (u64, i64, i64);
    static DIGESTS: Mutex<BTreeMap<String, (Stamp, Digest)>> = Mutex::new(BTreeMap::new());
    let file = File::open(&installed).map_err(|error| {
        io::Error::other(format!("{installed}: {error}; reinstall stillmade-worker"))
    })?;
    let metadata = file.metadata()?;
    let (stamp, length) =
        ((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()), metadata.len());
    let known = DIGESTS.lock().get(&installed).filter(|it| it.0 == stamp).map(|it| it.1);
    let sha256 = known.map_or_else(|| HashingWriter::new(io::sink()).copy(file, length), Ok)?;
    DIGESTS.lock().insert(installed.clone(), (stamp, sha256));
    Ok((OutputFile { path, sha256, length, executable }, FileSource::Installed(installed.into())))
}

pub(crate) fn driver_step(stage: &'static str, arguments: &[&str]) -> Step {
    let arguments = arguments.iter().map(|it| it.to_string());
    Step::new(stage, [DRIVER.in_inputs()].into_iter().chain(arguments).collect())
}

/// Returns the driver, and the file with the driver's instructions.
pub(crate) fn driver_with(instructions: &impl Serialize) -> io::Result<Vec<LooseFile>> {
    Ok(vec![DRIVER.file()?, instructions_file(instructions)?])
}

/// Returns the file from which the driver or an adapter reads its instructions, in `/inputs`.
pub(crate) fn instructions_file(instructions: &impl Serialize) -> io::Result<LooseFile> {
    Ok(inline_file("order.json", serde_json::to_string(instructions)?))
}

pub(crate) fn inline_file(name: &str, text: String) -> LooseFile {
    let (sha256, length) = (Digest::of(&text), text.len() as u64);
    (OutputFile { path: path(name), sha256, length, executable: false }, FileSource::Inline(text))
}

/// Reads the answer of the decoder or the driver, or says why there is none.
pub(crate) fn read_verdict<T: DeserializeOwned>(result: RunResult) -> Result<T, String> {
    if let Some(failure) = result.failure {
        return Err(failure.message);
    }
    result.report.and_then(|it| json::parse(&it).ok()).ok_or_else(|| NO_VERDICT.into())
}

/// Asks for `/work/result.json`, which a job that fails early may not have written.
pub(crate) fn optional_report(max_bytes: u64) -> Wanted {
    Wanted { max_bytes: Some(max_bytes), optional: Some(true), ..Wanted::file(path(RESULT_FILE)) }
}
