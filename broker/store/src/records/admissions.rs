//! Which packages are admitted or withdrawn, and what their reviews rest on.
//!
//! A package that has a layer is admitted on that layer. The layer's ID covers its runtime, and takes
//! the runtime's place here.

use std::{collections::BTreeMap, io};

use serde::{Deserialize, Serialize};
use stillmade_protocol::{Digest, ExecutionId, Label, Name, worker::Baseline};

use super::{
    connection::{Records, queries},
    holds::Pinned,
};

/// A revoked admission has this in place of its receipt. The row stays, so that restoring an
/// earlier backup cannot bring the admission back.
const REVOKED: &str = "revoked";

/// What a package's next review starts from. The table `dossiers` has a row for each.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReviewBasis {
    /// The features that the package's plan promised, and the operations that show each.
    pub features: BTreeMap<Name, Vec<Name>>,
    /// The files that the plan named as the original program.
    pub program: Vec<String>,
    /// The features that the plan turned off.
    pub left_out: Vec<String>,
    /// The build's install tree, which tells the original's files from the adapter's.
    pub install_tree: Option<Digest>,
    /// The receipt and the install tree of a build without the plan's edits, if the plan has any.
    pub unedited_build: Option<(Digest, Digest)>,
    pub baseline: Option<Baseline>,
    #[serde(default)]
    pub is_models_baseline: bool,
    /// The digest of a person's baseline that was seen not to be a copy of the package's own results.
    pub independent_baseline: Option<Digest>,
    /// The digest of the last review's receipt.
    pub review: Option<Digest>,
}

impl ReviewBasis {
    /// The blobs and trees that the next review will read.
    pub fn content(&self) -> impl Iterator<Item = Digest> {
        let trees = self.install_tree.into_iter().chain(self.unedited_build.map(|(_, tree)| tree));
        self.baseline.iter().flat_map(Baseline::blobs).chain(trees)
    }
}

queries!(admissions: Admissions);

impl Admissions<'_> {
    pub fn basis(&self, package: Digest) -> io::Result<Option<ReviewBasis>> {
        self.db.one("SELECT body FROM dossiers WHERE package = ?", [package])
    }

    /// Whether the review of any package has found this baseline to be independent.
    pub fn is_independent(&self, baseline: Digest) -> io::Result<bool> {
        let sql = "SELECT '1' FROM dossiers WHERE body ->> 'independent_baseline' = ? LIMIT 1";
        Ok(self.db.one::<u8>(sql, [baseline])?.is_some())
    }

    /// Holds the basis's `content`, and also the package for as long as the package is admitted.
    pub fn put_basis(
        &self,
        package: Digest,
        basis: &ReviewBasis,
        content: &Pinned,
    ) -> io::Result<()> {
        self.db.run("REPLACE INTO dossiers VALUES (?, ?)", (package, basis))?;
        self.db.holds().release(package)?;
        self.db.holds().add(package, None, content)?;
        let sql = "INSERT OR IGNORE INTO holds SELECT tree, tree, NULL, 0 FROM documents
                   WHERE tree = ? AND ?";
        self.db.run(sql, (package, self.is_admitted_anywhere(package)?))
    }

    /// The digest of the receipt that admitted the package on this runtime.
    pub fn receipt(&self, package: Digest, runtime: Digest) -> io::Result<Option<Digest>> {
        let sql = "SELECT json_quote(receipt) FROM admissions
                   WHERE package = ? AND runtime = ? AND receipt != ?";
        self.db.one(sql, (package, runtime, REVOKED))
    }

    pub fn add(&self, package: Digest, runtime: Digest, receipt: Digest) -> io::Result<()> {
        self.db.run("REPLACE INTO admissions VALUES (?, ?, ?)", (package, runtime, receipt))
    }

    pub fn revoke(&self, package: Digest, runtime: Digest) -> io::Result<()> {
        let sql = "UPDATE admissions SET receipt = ? WHERE package = ? AND runtime = ?";
        self.db.run(sql, (REVOKED, package, runtime))
    }

    pub fn is_revoked(&self, package: Digest, runtime: Digest) -> io::Result<bool> {
        let sql = "SELECT 1 FROM admissions WHERE package = ? AND runtime = ? AND receipt = ?";
        self.db.exists(sql, (package, runtime, REVOKED))
    }

    pub fn is_admitted_anywhere(&self, package: Digest) -> io::Result<bool> {
        let sql = "SELECT 1 FROM admissions WHERE package = ? AND receipt != ?";
        self.db.exists(sql, (package, REVOKED))
    }

    /// An admission that has been revoked counts too.
    pub fn has_been_admitted(&self, package: Digest) -> io::Result<bool> {
        self.db.exists("SELECT 1 FROM admissions WHERE package = ?", [package])
    }

    /// Whether the job was let in under an admission that no longer stands.
    pub fn is_lost_by(&self, job: ExecutionId) -> io::Result<bool> {
        let sql = "SELECT 1 FROM executions WHERE id = ? AND bindings ->> 'admission' NOT NULL
                   AND NOT EXISTS (SELECT 1 FROM admissions WHERE receipt != ?
                       AND package = bindings ->> 'package'
                       AND runtime = coalesce(bindings ->> '$.layer.id', bindings ->> 'runtime'))";
        self.db.exists(sql, (job, REVOKED))
    }

    /// The admin's reason, if the admin has withdrawn the package.
    pub fn withdrawal(&self, package: Digest) -> io::Result<Option<String>> {
        self.db.one("SELECT json_quote(reason) FROM withdrawals WHERE package = ?", [package])
    }

    pub fn withdraw(&self, package: Digest, reason: &Label) -> io::Result<()> {
        self.db.run("REPLACE INTO withdrawals VALUES (?, ?)", (package, reason))?;
        self.db.run("DELETE FROM admissions WHERE package = ?", [package])?;
        self.db.run("DELETE FROM holds WHERE holder = ?1 AND digest = ?1", [package])
    }

    /// Returns whether the package had been withdrawn.
    pub fn lift_withdrawal(&self, package: Digest) -> io::Result<bool> {
        Ok(self.db.execute("DELETE FROM withdrawals WHERE package = ?", [package])? > 0)
    }
}
