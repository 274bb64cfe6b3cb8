//! The newest unsaved work of each open session.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{Digest, ExecutionId, Label, RevisionId, worker::Saved};

use super::{
    connection::{Records, queries},
    parts::StateParts,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryPoint {
    pub session: ExecutionId,
    /// The editor who did the unsaved work.
    pub actor: Option<Label>,
    /// The revision that the session had last saved or opened.
    pub parent: Option<RevisionId>,
    pub taken_at: Timestamp,
    pub saved: Saved,
}

queries!(recovery_points: RecoveryPoints);

impl RecoveryPoints<'_> {
    pub fn get(&self, project: &Label, placement: &Label) -> io::Result<Option<RecoveryPoint>> {
        let sql = "SELECT body FROM recovery_points WHERE project = ? AND placement = ?";
        self.db.one(sql, (project, placement))
    }

    pub fn replace(
        &self,
        placement: &Label,
        point: &RecoveryPoint,
        state: &StateParts,
    ) -> io::Result<()> {
        let sql = "DELETE FROM recovery_points WHERE project = ? AND placement = ?";
        self.db.run(sql, (&state.project, placement))?;
        let values = (&state.project, placement, point);
        self.db.run("INSERT INTO recovery_points VALUES (?, ?, ?)", values)?;
        self.db.parts().add_user(point.session, state)
    }

    pub fn delete(&self, session: ExecutionId) -> io::Result<()> {
        self.db.run("DELETE FROM recovery_points WHERE body ->> 'session' = ?", [session])
    }

    /// The state that was last captured in the placement, whether or not it became a revision.
    pub fn newest_state(&self, project: &Label, placement: &Label) -> io::Result<Option<Digest>> {
        Ok(match self.get(project, placement)? {
            Some(point) => Some(point.saved.state),
            None => self.db.revisions().current(project, placement)?.map(|it| it.saved.state),
        })
    }
}
