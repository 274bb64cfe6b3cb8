//! Runs the original software alone, with none of a package's adapter.
//!
//! A [`Procedure`] says how. `package` turns that into a package with the same ports, so the original
//! runs as any job does, in the same profile, and each of its runs has a receipt.

pub mod gesture;
pub mod package;

use schemars::JsonSchema;
use serde::Deserialize;
use stillmade_protocol::{
    Name,
    json::Error as Fault,
    worker::{Error, Object},
};

use self::gesture::Gesture;
use crate::plan::{Invocation, OperationFile, Variable, schema::format, validate};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Procedure {
    pub environment: Vec<Variable>,
    pub session: Option<OriginalSession>,
    /// There is one for each of the package's operations and exports.
    #[schemars(length(max = 256))]
    pub operations: Vec<OriginalOperation>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OriginalSession {
    pub command: Vec<String>,
    /// The input port whose file, if there is one, is the command's last argument.
    #[schemars(with = "Option<format::Name>")]
    pub initial: Option<Name>,
    /// These bring a new application to where the first edit begins.
    pub start: Vec<Gesture>,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct OriginalOperation {
    #[schemars(with = "format::Name")]
    pub id: Name,
    #[serde(flatten)]
    pub invocation: Invocation,
    /// Where the original writes an output, if that is not where the package does.
    #[serde(default)]
    pub files: Vec<OperationFile>,
    /// For an export: these make the application write the files.
    #[serde(default)]
    pub gestures: Vec<Gesture>,
}

impl Procedure {
    pub fn read(given: &Object) -> Result<Self, Vec<Fault>> {
        let procedure: Self = validate::read(&mut given.clone().into(), "original")?;
        let of_session = procedure.session.iter().map(|it| ("session.start".into(), &it.start));
        let numbered = procedure.operations.iter().enumerate();
        let of_exports =
            numbered.map(|(index, it)| (format!("operations[{index}].gestures"), &it.gestures));
        for (field, gestures) in of_session.chain(of_exports) {
            gesture::record(gestures)
                .map_err(|it| vec![Fault::new(format!("original.{field}"), it)])?;
        }
        Ok(procedure)
    }

    pub fn operation(&self, name: &Name) -> Option<&OriginalOperation> {
        self.operations.iter().find(|it| it.id == *name)
    }
}

/// Blames the baseline's procedure, because a fault in running the original is never the package's.
pub fn refuse(reason: impl std::fmt::Display) -> Error {
    Error::invalid("baseline.original", reason)
}
