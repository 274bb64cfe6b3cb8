//! Who holds the editor lease of each open session.

use std::io;

use stillmade_domain::Editor;
use stillmade_protocol::ExecutionId;

use super::connection::{Records, queries};

queries!(leases: Leases);

impl Leases<'_> {
    /// Writes nothing if the row says so already, or if the session has ended.
    pub fn set_holder(&self, session: ExecutionId, holder: Option<Editor>) -> io::Result<()> {
        let Some(Editor { actor, epoch }) = holder else {
            return self.db.run("DELETE FROM editor_leases WHERE session = ?", [session]);
        };
        let sql = "INSERT INTO editor_leases
                   SELECT id, ?2, ?3 FROM executions WHERE id = ?1 AND ended_at IS NULL
                   ON CONFLICT DO UPDATE SET owner = ?2, epoch = ?3 WHERE epoch != ?3";
        self.db.run(sql, (session, actor, epoch))
    }

    pub fn is_held_by(&self, session: ExecutionId, editor: &Editor) -> io::Result<bool> {
        let sql = "SELECT 1 FROM editor_leases WHERE session = ? AND owner = ? AND epoch = ?";
        self.db.exists(sql, (session, &editor.actor, editor.epoch))
    }
}
