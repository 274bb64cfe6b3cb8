//! The `state` of a manifest, which names the files that a package saves between runs.

use serde::Deserialize;
use stillmade_protocol::{RelativePath, json::Error, worker::OutputFile};

use crate::{ensure::ensure, work_folder::check_apart};

const MAX_DOCUMENTS: usize = 8;

/// A job finds these paths below `/restore`, and writes them below `/work`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct State {
    pub schema_version: u32,
    pub documents: Vec<RelativePath>,
    /// A folder for everything else that the documents need.
    pub assets: Option<RelativePath>,
}

impl State {
    /// The limit for all documents together.
    pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
    pub const MAX_ASSETS: usize = 10_000;

    pub fn is_asset(&self, path: &RelativePath) -> bool {
        self.assets.as_ref().is_some_and(|folder| path.is_below(folder))
    }

    /// Checks a whole state against the limits. Every file that is not an asset counts as a
    /// document.
    pub fn check_size(&self, files: &[OutputFile]) -> Result<(), String> {
        let documents = || files.iter().filter(|file| !self.is_asset(&file.path));
        let (bytes, most) =
            (documents().map(|it| it.length).sum::<u64>(), Self::MAX_DOCUMENT_BYTES);
        if documents().count() > MAX_DOCUMENTS {
            Err(format!("there are more than {MAX_DOCUMENTS} documents; make the rest assets"))
        } else if bytes > most {
            Err(format!("the documents have {bytes} bytes, over {most}; make large files assets"))
        } else if files.len() - documents().count() > Self::MAX_ASSETS {
            Err(format!("there are more than {} assets", Self::MAX_ASSETS))
        } else {
            Ok(())
        }
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &RelativePath> {
        self.documents.iter().chain(&self.assets)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let fits = (1..=MAX_DOCUMENTS).contains(&self.documents.len());
        ensure(fits, "documents", format!("a state has 1 to {MAX_DOCUMENTS}"))?;
        for (index, path) in self.paths().enumerate() {
            let field = match index < self.documents.len() {
                true => format!("documents[{index}]"),
                false => "assets".into(),
            };
            check_apart(path, self.paths().take(index)).map_err(|it| Error::new(field, it))?;
        }
        Ok(())
    }
}
