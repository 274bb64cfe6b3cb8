//! The settings of the generic adapter, which `docs/generic-adapter.md` describes. The worker only
//! validates them, and the adapter reads them from the manifest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stillmade_protocol::json::Error;

use crate::{ensure::ensure, port::Ports, port_type::PortType};

const MAX_STEPS: usize = 64;
/// A step that answers a file dialog with this name gives the path of the session's document.
const DOCUMENT: &str = "document";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct GenericAdapter {
    /// The arguments that open the document, which they name as `{document}`.
    open: Vec<String>,
    /// The input port whose file is the first document.
    initial: Option<String>,
    start: Vec<AdapterStep>,
    save: Vec<AdapterStep>,
    save_as: Vec<AdapterStep>,
    /// The menu paths of actions that the user must not take.
    disable: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AdapterStep {
    /// Trigger the menu item with this path.
    Action(String),
    /// Press this button of the front dialog.
    Press(String),
    /// Select this item of a list in the front dialog.
    Choose(String),
    /// Answer a file dialog with the path of this output, or of the document.
    File(String),
    Keys(String),
    Type(String),
}

impl GenericAdapter {
    pub(crate) fn validate(&self, inputs: &Ports) -> Result<(), Error> {
        let opens = self.open.is_empty() || self.open.iter().any(|it| it.contains("{document}"));
        ensure(opens, "open", "one of the arguments must name {document}")?;
        if let Some(name) = &self.initial {
            let kind = inputs.get(name).map_err(|it| Error::new("initial", it.reason))?.kind;
            ensure(
                kind.is_media() && kind != PortType::Sequence,
                "initial",
                "it must be one file",
            )?;
        }
        for (field, steps) in
            [("start", &self.start), ("save", &self.save), ("saveAs", &self.save_as)]
        {
            validate_steps(field, steps, &Ports::default())?;
        }
        Ok(())
    }
}

pub(crate) fn validate_steps(
    field: &str,
    steps: &[AdapterStep],
    outputs: &Ports,
) -> Result<(), Error> {
    ensure(steps.len() <= MAX_STEPS, field, format!("there are more than {MAX_STEPS} steps"))?;
    for (index, step) in steps.iter().enumerate() {
        if let AdapterStep::File(name) = step {
            let reason = format!("name {DOCUMENT:?}, or an output port of the export");
            let is_known = name == DOCUMENT || outputs.get(name).is_ok();
            ensure(is_known, format!("{field}[{index}].file"), reason)?;
        }
    }
    Ok(())
}
