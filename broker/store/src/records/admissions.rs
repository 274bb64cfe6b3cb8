//! Which packages are admitted, and what their reviews rest on.

use std::{collections::BTreeMap, io};

use serde::{Deserialize, Serialize};
use stillmade_protocol::{Digest, ExecutionId, Label, Name, worker::Baseline};

use super::Records;

/// What an admission has in place of its receipt once it is revoked. The row stays, so that restoring
/// an earlier backup cannot bring the admission back.
const REVOKED: &str = "revoked";

/// What a package's next review starts from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Dossier {
    /// What its plan promised, and the operations that show each.
    pub features: BTreeMap<Name, Vec<Name>>,
    /// What its plan named as the original program.
    pub program: Vec<String>,
    /// What its plan turned off.
    pub left_out: Vec<String>,
    /// Its build's, which tells the original's files from the adapter's.
    pub install_tree: Option<Digest>,
    pub baseline: Option<Baseline>,
    /// The receipt of its last review.
    pub review: Option<Digest>,
}

impl Records<'_> {
    pub fn dossier(&self, package: Digest) -> io::Result<Option<Dossier>> {
        self.one("SELECT body FROM dossiers WHERE package = ?", [package])
    }

    /// It keeps the install tree and its baseline's files, and also the package for as long as that is admitted.
    pub fn put_dossier(&self, package: Digest, dossier: &Dossier) -> io::Result<()> {
        self.execute("REPLACE INTO dossiers VALUES (?, ?)", (package, dossier))?;
        self.release(package)?;

        let baseline = dossier.baseline.iter().flat_map(Baseline::blobs);
        let admitted = self.is_admitted_anywhere(package)?.then_some(package);
        self.hold(package, None, baseline.chain(dossier.install_tree).chain(admitted))
    }

    /// The digest of the receipt that admitted it.
    pub fn admission(&self, package: Digest, runtime: Digest) -> io::Result<Option<Digest>> {
        let sql = "SELECT json_quote(receipt) FROM admissions
                   WHERE package = ? AND runtime = ? AND receipt != ?";
        self.one(sql, (package, runtime, REVOKED))
    }

    pub fn is_admission_revoked(&self, package: Digest, runtime: Digest) -> io::Result<bool> {
        let sql =
            "SELECT count(*) FROM admissions WHERE package = ? AND runtime = ? AND receipt = ?";
        Ok(self.number(sql, (package, runtime, REVOKED))? > 0)
    }

    /// Does nothing if the package is not admitted on this runtime.
    pub fn revoke_admission(&self, package: Digest, runtime: Digest) -> io::Result<()> {
        let sql = "UPDATE admissions SET receipt = ? WHERE package = ? AND runtime = ?";
        self.execute(sql, (REVOKED, package, runtime)).map(drop)
    }

    pub fn is_admitted_anywhere(&self, package: Digest) -> io::Result<bool> {
        let sql = "SELECT count(*) FROM admissions WHERE package = ? AND receipt != ?";
        Ok(self.number(sql, (package, REVOKED))? > 0)
    }

    /// An admission that has been revoked counts too.
    pub fn has_been_admitted(&self, package: Digest) -> io::Result<bool> {
        Ok(self.number("SELECT count(*) FROM admissions WHERE package = ?", [package])? > 0)
    }

    pub fn add_admission(
        &self,
        package: Digest,
        runtime: Digest,
        receipt: Digest,
    ) -> io::Result<()> {
        self.execute("REPLACE INTO admissions VALUES (?, ?, ?)", (package, runtime, receipt))
            .map(drop)
    }

    /// The admin's reason.
    pub fn withdrawal(&self, package: Digest) -> io::Result<Option<String>> {
        self.one("SELECT json_quote(reason) FROM withdrawals WHERE package = ?", [package])
    }

    pub fn withdraw(&self, package: Digest, reason: &Label) -> io::Result<()> {
        self.execute("REPLACE INTO withdrawals VALUES (?, ?)", (package, reason))?;
        self.execute("DELETE FROM admissions WHERE package = ?", [package])?;
        self.execute("DELETE FROM holds WHERE holder = ?1 AND digest = ?1", [package]).map(drop)
    }

    /// False if there was none.
    pub fn lift_withdrawal(&self, package: Digest) -> io::Result<bool> {
        Ok(self.execute("DELETE FROM withdrawals WHERE package = ?", [package])? > 0)
    }

    /// Whether the job was let in under an admission that is gone.
    pub fn has_lost_admission(&self, job: ExecutionId) -> io::Result<bool> {
        let sql =
            "SELECT count(*) FROM executions WHERE id = ? AND bindings ->> 'admission' NOT NULL
                   AND NOT EXISTS (SELECT 1 FROM admissions WHERE receipt != ?
                       AND package = bindings ->> 'package' AND runtime = bindings ->> 'runtime')";
        Ok(self.number(sql, (job, REVOKED))? > 0)
    }
}
