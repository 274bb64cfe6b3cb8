//! The worker's own files that jobs use. They are staged like inputs, so an upgrade changes no runtime.

use std::{fs::File, io};

use serde::Serialize;
use stillmade_engine::{FileSource, Step};
use stillmade_policy::layout::TreeMount;
use stillmade_protocol::{Digest, HashingWriter, worker::OutputFile};

use crate::path;

pub(crate) type LooseFile = (OutputFile, FileSource);

pub(crate) struct Tool {
    /// Its path below the mount.
    pub name: &'static str,
    pub installed: &'static str,
    executable: bool,
}

pub(crate) const DECODER: Tool =
    Tool { name: "decode", installed: "/usr/libexec/stillmade/decode", executable: true };
pub(crate) const DRIVER: Tool =
    Tool { name: "driver", installed: "/usr/libexec/stillmade/driver", executable: true };
pub(crate) const CMAKE_HOOKS: Tool =
    Tool { name: "hooks.cmake", installed: "/usr/share/stillmade/hooks.cmake", executable: false };
pub(crate) const GLUE_HEADER: Tool = Tool {
    name: "include/stillmade.h",
    installed: "/usr/share/stillmade/include/stillmade.h",
    executable: false,
};

macro_rules! desktop_adapters {
    ($($name:literal),*) => {
        [$(Tool {
            name: $name,
            installed: concat!("/usr/share/stillmade/desktop/", $name),
            executable: false,
        }),*]
    };
}
pub(crate) const DESKTOP_ADAPTERS: [Tool; 12] = desktop_adapters![
    "acceptance.py",
    "adapter.py",
    "damage.py",
    "document.py",
    "fonts.py",
    "melt.py",
    "melt_trial.py",
    "mlt.py",
    "mlt_files.py",
    "mlt_numbers.py",
    "mlt_text.py",
    "natron.py"
];

impl Tool {
    pub fn file(&self) -> io::Result<LooseFile> {
        let file = File::open(self.installed).map_err(|error| {
            io::Error::other(format!("{}: {error}; reinstall stillmade-worker", self.installed))
        })?;
        let length = file.metadata()?.len();
        let sha256 = HashingWriter::new(io::sink()).copy(file, length)?;
        let file =
            OutputFile { path: path(self.name), sha256, length, executable: self.executable };
        Ok((file, FileSource::Installed(self.installed.into())))
    }

    pub fn in_inputs(&self) -> String {
        format!("{}/{}", TreeMount::Inputs.path(), self.name)
    }
}

pub(crate) fn driver_step(stage: &'static str, arguments: &[&str]) -> Step {
    let arguments = arguments.iter().map(|it| it.to_string());
    Step { stage, command: [DRIVER.in_inputs()].into_iter().chain(arguments).collect() }
}

/// The driver, and what it is to do.
pub(crate) fn driver_with(order: &impl Serialize) -> io::Result<Vec<LooseFile>> {
    Ok(vec![DRIVER.file()?, self::order(order)?])
}

/// What a tool is to do, as a file for `/inputs`.
pub(crate) fn order(order: &impl Serialize) -> io::Result<LooseFile> {
    let text = serde_json::to_string(order)?;
    let (sha256, length) = (Digest::of(&text), text.len() as u64);
    let order = OutputFile { path: path("order.json"), sha256, length, executable: false };
    Ok((order, FileSource::Inline(text)))
}
