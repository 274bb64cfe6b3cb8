//! The parts of a manifest that say how an interactive application starts, and what it can export.

use serde::Deserialize;
use stillmade_protocol::{Name, json::Error};

use crate::{
    adapter::{AdapterStep, GenericAdapter, validate_steps},
    ensure::ensure,
    operation::{ExportFile, Kind, Operation},
    port::Ports,
};

/// The name under which a session is one of its package's operations.
pub const SESSION: &str = "session";
const DEFAULT_ACKNOWLEDGE_SECONDS: u64 = 5;
const MAX_ACKNOWLEDGE_SECONDS: u64 = 10;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Launch {
    command: Vec<String>,
    #[serde(default)]
    inputs: Ports,
    acknowledge_seconds: Option<u64>,
    /// If this is present, the worker starts the command through its generic adapter.
    pub adapter: Option<GenericAdapter>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeclaredExport {
    description: Option<String>,
    outputs: Ports,
    files: Vec<ExportFile>,
    /// What the generic adapter does to make the application write the files.
    #[serde(default)]
    steps: Vec<AdapterStep>,
}

impl Launch {
    pub fn acknowledge_seconds(&self) -> u64 {
        let is_generic = self.adapter.is_some();
        let default =
            if is_generic { MAX_ACKNOWLEDGE_SECONDS } else { DEFAULT_ACKNOWLEDGE_SECONDS };
        self.acknowledge_seconds.unwrap_or(default)
    }

    pub(crate) fn operation(&self) -> Result<(Name, Operation), Error> {
        let fits = (1..=MAX_ACKNOWLEDGE_SECONDS).contains(&self.acknowledge_seconds());
        ensure(fits, "acknowledgeSeconds", format!("it is from 1 to {MAX_ACKNOWLEDGE_SECONDS}"))?;
        if let Some(adapter) = &self.adapter {
            adapter.validate(&self.inputs).map_err(|error| error.within("adapter"))?;
        }
        Ok((SESSION.parse().expect("the constant is valid"), self.as_kind(Kind::Session)))
    }

    /// An export runs in the session, so it has the session's command and inputs.
    pub(crate) fn export(&self, export: DeclaredExport) -> Result<Operation, Error> {
        let DeclaredExport { description, outputs, files, steps } = export;
        ensure(!files.is_empty(), "files", "an export has at least one")?;
        let reason = "only the generic adapter takes steps; add adapter to the session";
        ensure(steps.is_empty() || self.adapter.is_some(), "steps", reason)?;
        validate_steps("steps", &steps, &outputs)?;
        Ok(Operation { description, outputs, files, ..self.as_kind(Kind::Export) })
    }

    fn as_kind(&self, kind: Kind) -> Operation {
        let (command, inputs) = (self.command.clone(), self.inputs.clone());
        Operation { kind, command, inputs, checkpoints: true, ..Operation::default() }
    }
}
