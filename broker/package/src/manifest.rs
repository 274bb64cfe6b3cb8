//! Parses and validates `stillmade.json`, which `docs/packages.md` describes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use stillmade_protocol::{DebName, Digest, Name, RelativePath, json, json::Error};

use crate::{
    ensure::ensure,
    operation::{Kind, Operation},
    session::{DeclaredExport, Launch, SESSION},
    state::State,
};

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
    /// The Debian packages to lay over the runtime.
    #[serde(default)]
    pub packages: Vec<DebName>,
    pub profile: String,
    #[serde(default)]
    pub files: Vec<RelativePath>,
    /// The digest of the receipt of the build that made the package's files.
    pub build: Option<Digest>,
    pub state: Option<State>,
    pub session: Option<Launch>,
    /// Parsing moves the exports into `operations`, and adds the session there too.
    #[serde(default)]
    exports: BTreeMap<Name, DeclaredExport>,
    #[serde(default)]
    operations: BTreeMap<Name, Operation>,
}

/// The version is parsed first, so that a later format is refused for its version and not for a new
/// field.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionOnly {
    format_version: u64,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let fits = bytes.len() as u64 <= MAX_MANIFEST_BYTES;
        ensure(fits, "", format!("it is larger than {MAX_MANIFEST_BYTES} bytes"))?;
        let is_known = json::parse::<VersionOnly>(bytes)?.format_version == FORMAT_VERSION;
        ensure(is_known, "formatVersion", format!("this release reads {FORMAT_VERSION}"))?;
        let mut manifest: Self = json::parse(bytes)?;
        manifest.validate_files()?;
        manifest.adopt_session()?;
        let fits = (1..=MAX_OPERATIONS).contains(&manifest.operations.len());
        ensure(fits, "operations", format!("a package has 1 to {MAX_OPERATIONS}"))?;
        if let Some(state) = &manifest.state {
            state.validate().map_err(|error| error.within("state"))?;
        }
        // An export shares its session's command and inputs, so the session is checked first and
        // gets the blame.
        let mut operations = Vec::from_iter(&manifest.operations);
        operations.sort_by_key(|(_, it)| it.kind == Kind::Export);
        for (name, operation) in operations {
            let place = match operation.kind {
                Kind::Compute => format!("operations.{name}"),
                Kind::Session => SESSION.into(),
                Kind::Export => format!("exports.{name}"),
            };
            operation.validate(manifest.state.as_ref()).map_err(|error| error.within(&place))?;
        }
        Ok(manifest)
    }

    /// Loads a manifest that passed [`Self::parse`] when it was sealed. The manifest is not
    /// validated again, so a later worker's stricter rules do not break stored packages.
    pub fn of_sealed(sealed: Value) -> Result<Self, Error> {
        let mut manifest = Self::deserialize(sealed).map_err(|error| Error::new("", error))?;
        manifest.adopt_session().map(|()| manifest)
    }

    /// Finds the named operation. Without a name, finds the session or else the only operation.
    pub fn operation(&self, name: Option<&Name>) -> Result<(&Name, &Operation), Error> {
        let found = match name {
            Some(name) => self.operations.get_key_value(name),
            None => self
                .operations()
                .find(|(_, it)| it.kind == Kind::Session || self.operations.len() == 1),
        };
        found.ok_or_else(|| {
            let names: Vec<_> = self.operations.keys().map(Name::as_str).collect();
            Error::new("operation", format!("choose one of {names:?}"))
        })
    }

    pub fn has_generic_adapter(&self) -> bool {
        self.session.as_ref().is_some_and(|it| it.adapter.is_some())
    }

    pub fn operations(&self) -> impl Iterator<Item = (&Name, &Operation)> {
        self.operations.iter()
    }

    pub fn exports(&self) -> impl Iterator<Item = (&Name, &Operation)> {
        self.operations().filter(|(_, it)| it.kind == Kind::Export)
    }

    /// Describes everything that can leave a session. A grant approves the digest of this
    /// description.
    pub fn session_contract(&self, with_exports: bool) -> Value {
        let exports = self.exports().filter(|_| with_exports);
        let exports: Vec<_> = exports.map(|(name, it)| it.export_contract(name, None)).collect();
        let state: Vec<_> = self.state.iter().flat_map(State::paths).collect();
        json!({"exports": exports, "state": state})
    }

    /// Finds an operation that migrates state from the schema version `from` to the package's
    /// version.
    pub fn migration(&self, from: u32) -> Option<&Name> {
        let mut operations = self.operations.iter();
        operations.find(|(_, it)| it.migrates_from.contains(&from)).map(|(name, _)| name)
    }

    fn adopt_session(&mut self) -> Result<(), Error> {
        let exports = std::mem::take(&mut self.exports);
        let Some(launch) = &self.session else {
            return ensure(exports.is_empty(), "exports", "they need a session");
        };
        let lacking = || Error::new("state", "a session needs documents to save");
        let state = self.state.as_mut().ok_or_else(lacking)?;
        // The generic adapter keeps there whatever work the document has no room for.
        if launch.adapter.is_some() && state.assets.is_none() {
            state.assets = Some("assets".parse().expect("the constant is valid"));
        }
        let (name, session) = launch.operation().map_err(|error| error.within(SESSION))?;
        let is_new = self.operations.insert(name, session).is_none();
        ensure(is_new, format!("operations.{SESSION}"), "the session has that name")?;
        for (name, export) in exports {
            let place = format!("exports.{name}");
            let export = launch.export(export).map_err(|error| error.within(&place))?;
            let is_new = self.operations.insert(name, export).is_none();
            ensure(is_new, place, "the session or an operation has that name")?;
        }
        Ok(())
    }

    fn validate_files(&self) -> Result<(), Error> {
        ensure(self.files.len() <= MAX_FILES, "files", format!("there are more than {MAX_FILES}"))?;
        let mut seen = BTreeSet::from([MANIFEST_FILE]);
        for (index, path) in self.files.iter().enumerate() {
            let reason = format_args!("{path:?} is already in the package");
            ensure(seen.insert(path.as_str()), format_args!("files[{index}]"), reason)?;
        }
        Ok(())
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

    const INTERACTIVE: &str = r#"{
        "formatVersion": 1, "name": "draw", "runtime": "desktop", "profile": "", "files": [],
        "state": {"schemaVersion": 1, "documents": ["doc"]},
        "session": {"command": ["draw"], "inputs": {"a": {"type": "image"}}},
        "exports": {"png": {
            "outputs": {"c": {"type": "image"}},
            "files": [{"port": "c", "path": "c.png", "mimeType": "image/png"}]
        }},
        "operations": {"check": {"command": ["true"]}}
    }"#;

    #[test]
    fn a_draft_has_another_contract_than_a_session_that_exports() {
        let manifest = Manifest::parse(INTERACTIVE.as_bytes()).unwrap();
        assert_eq!(manifest.operation(None).unwrap().1.kind, Kind::Session);
        assert_eq!(manifest.session_contract(false), json!({"exports": [], "state": ["doc"]}));
        assert_eq!(manifest.session_contract(true)["exports"][0]["files"][0]["path"], "c.png");
    }

    #[test]
    fn a_fault_in_a_session_or_export_names_its_place() {
        for (good, bad, field) in [
            (r#"["draw"]"#, "[]", "session.command"),
            (r#"["draw"]"#, r#"["draw"], "acknowledgeSeconds": 11"#, "session.acknowledgeSeconds"),
            (r#"{"schemaVersion": 1, "documents": ["doc"]}"#, "null", "state"),
            (r#"["doc"]"#, r#"[".stillmade-exports/doc"]"#, "state.documents[0]"),
            (r#""c.png""#, r#""doc""#, "exports.png.files[0].path"),
            (r#"{"c": {"#, r#"{"n": {"type": "text"}, "c": {"#, "exports.png.outputs.n"),
            (r#""check""#, r#""png""#, "exports.png"),
            (r#""check""#, r#""session""#, "operations.session"),
        ] {
            let error = Manifest::parse(INTERACTIVE.replace(good, bad).as_bytes()).unwrap_err();
            assert_eq!(error.field, field, "{error}");
        }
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
