//! `stillmade.json`. `docs/packages.md` describes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use stillmade_protocol::{Digest, Name, RelativePath, json, json::Error};

use crate::{Operation, State};

pub const MANIFEST_FILE: &str = "stillmade.json";
pub const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const FORMAT_VERSION: u64 = 1;
const MAX_FILES: usize = 10_000;
const MAX_OPERATIONS: usize = 256;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Manifest {
    pub format_version: u64,
    pub name: Name,
    pub version: Option<String>,
    pub description: Option<String>,
    pub runtime: String,
    pub profile: String,
    pub files: Vec<RelativePath>,
    /// The receipt of the build that made its files.
    pub build: Option<Digest>,
    pub state: Option<State>,
    operations: BTreeMap<Name, Operation>,
}

/// Read first, so that a later format is refused for its version and not for some new field.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    format_version: u64,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(Error::new("", format!("it is larger than {MAX_MANIFEST_BYTES} bytes")));
        }
        if json::parse::<Header>(bytes)?.format_version != FORMAT_VERSION {
            return Err(Error::new(
                "formatVersion",
                format!("this release reads {FORMAT_VERSION}"),
            ));
        }
        let manifest: Self = json::parse(bytes)?;
        manifest.validate_files()?;
        if !(1..=MAX_OPERATIONS).contains(&manifest.operations.len()) {
            return Err(Error::new("operations", format!("a package has 1 to {MAX_OPERATIONS}")));
        }
        if let Some(state) = &manifest.state {
            state.validate().map_err(|error| error.within("state"))?;
        }
        for (name, operation) in &manifest.operations {
            operation
                .validate(manifest.state.as_ref())
                .map_err(|error| error.within(&format!("operations.{name}")))?;
        }
        Ok(manifest)
    }

    /// The named operation, or the only one.
    pub fn operation(&self, name: Option<&Name>) -> Result<(&Name, &Operation), Error> {
        let found = match name {
            Some(name) => self.operations.get_key_value(name),
            None => self.operations.first_key_value().filter(|_| self.operations.len() == 1),
        };
        found.ok_or_else(|| {
            let names: Vec<_> = self.operations.keys().map(Name::as_str).collect();
            Error::new("operation", format!("choose one of {names:?}"))
        })
    }

    pub fn operations(&self) -> impl Iterator<Item = (&Name, &Operation)> {
        self.operations.iter()
    }

    /// An operation that turns state of this schema version into the package's own.
    pub fn migration(&self, from: u32) -> Option<&Name> {
        let mut operations = self.operations.iter();
        operations.find(|(_, it)| it.migrates_from.contains(&from)).map(|(name, _)| name)
    }

    fn validate_files(&self) -> Result<(), Error> {
        if self.files.len() > MAX_FILES {
            return Err(Error::new("files", format!("there are more than {MAX_FILES}")));
        }
        let mut seen = BTreeSet::from([MANIFEST_FILE]);
        match self.files.iter().position(|path| !seen.insert(path.as_str())) {
            Some(index) => Err(Error::new(
                format!("files[{index}]"),
                format!("{:?} is already in the package", self.files[index]),
            )),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = r#"{
        "formatVersion": 1, "name": "add", "runtime": "base", "profile": "linux-native-offline/1",
        "files": ["é.py"],
        "state": {"schemaVersion": 2, "documents": ["doc"], "assets": "media"},
        "operations": {"sum": {
            "command": ["python3"],
            "inputs": {"a": {"type": "integer", "default": 1}},
            "outputs": {"b": {"type": "json"}, "c": {"type": "image"}},
            "files": [{"port": "c", "path": "c.png", "mimeType": "image/png"}]
        }}
    }"#;

    #[test]
    fn the_only_operation_needs_no_name() {
        let manifest = Manifest::parse(CLEAN.as_bytes()).unwrap();
        assert_eq!(manifest.operation(None).unwrap().0.as_str(), "sum");
        assert!(manifest.operation(Some(&"other".parse().unwrap())).is_err());
    }

    #[test]
    fn a_fault_names_its_place() {
        for (good, bad, field) in [
            (r#""formatVersion": 1"#, r#""formatVersion": 2, "new": 1"#, "formatVersion"),
            (r#""name""#, r#""nmae""#, "nmae"),
            (r#""é.py""#, r#""../x""#, "files[0]"),
            (r#""é.py""#, r#""a", "a""#, "files[1]"),
            (r#""é.py""#, r#""stillmade.json""#, "files[0]"),
            (r#""python3""#, "", "operations.sum.command"),
            (r#""integer""#, r#""int""#, "operations.sum.inputs.a.type"),
            (r#""default": 1"#, r#""default": "1""#, "operations.sum.inputs.a.default"),
            (r#""json""#, r#""json", "default": 1"#, "operations.sum.outputs.b.default"),
            (r#"["doc"]"#, "[]", "state.documents"),
            (r#"["doc"]"#, r#"["media/doc"]"#, "state.assets"),
            (r#"["doc"]"#, r#"["result.json"]"#, "state.documents[0]"),
            (r#""c.png""#, r#""doc""#, "operations.sum.files[0].path"),
            (r#""c.png""#, r#""media/c.png""#, "operations.sum.files[0].path"),
            (r#""image/png""#, r#""text/plain""#, "operations.sum.files[0].mimeType"),
            (r#""port": "c""#, r#""port": "d""#, "operations.sum.files[0].port"),
            (r#""json""#, r#""image""#, "operations.sum.outputs.b"),
            (r#""command""#, r#""migratesFrom": [3], "command""#, "operations.sum.migratesFrom"),
        ] {
            let error = Manifest::parse(CLEAN.replace(good, bad).as_bytes()).unwrap_err();
            assert_eq!(error.field, field, "{error}");
        }
    }
}
