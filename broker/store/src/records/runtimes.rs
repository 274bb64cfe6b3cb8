//! The versions of runtimes that this worker has, or has had.

use std::io;

use stillmade_domain::RuntimeVersion;
use stillmade_protocol::{Digest, ExecutionId, Name, worker::Object};

use super::connection::{Records, queries};

queries!(runtimes: Runtimes);

impl Runtimes<'_> {
    pub fn put(&self, runtime: &RuntimeVersion) -> io::Result<()> {
        let sql = "INSERT INTO runtimes VALUES (?1, ?2, NULL) ON CONFLICT DO UPDATE SET body = ?2";
        self.db.run(sql, (runtime.digest, runtime))
    }

    /// Sorts the versions by name, and the newest of each name first.
    pub fn list(&self) -> io::Result<Vec<RuntimeVersion>> {
        self.db.all("SELECT body FROM runtimes ORDER BY body ->> 'name', body ->> 'rank' DESC", ())
    }

    pub fn get(&self, digest: Digest) -> io::Result<Option<RuntimeVersion>> {
        self.db.one("SELECT body FROM runtimes WHERE digest = ?", [digest])
    }

    pub fn of_job(&self, job: ExecutionId) -> io::Result<Option<RuntimeVersion>> {
        let sql = "SELECT body FROM executions JOIN runtimes ON digest = bindings ->> 'runtime'
                   WHERE id = ?";
        self.db.one(sql, [job])
    }

    pub fn set_manifest(&self, digest: Digest, manifest: &Object) -> io::Result<()> {
        self.db.run("UPDATE runtimes SET manifest = ? WHERE digest = ?", (manifest, digest))
    }

    pub fn manifest(&self, digest: Digest) -> io::Result<Option<Object>> {
        self.db.one("SELECT manifest FROM runtimes WHERE digest = ?", [digest])
    }

    /// The packages whose manifests ask for this runtime by its digest or by its name.
    pub fn packages_naming(&self, runtime: Digest, name: Option<&Name>) -> io::Result<Vec<Digest>> {
        let sql = "SELECT json_quote(digest) FROM documents
                   WHERE kind = 'package' AND body ->> 'runtime' IN (?, ?) ORDER BY digest";
        self.db.all(sql, (runtime, name))
    }
}
