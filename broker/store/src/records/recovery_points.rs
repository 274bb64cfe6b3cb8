//! The newest unsaved work of each open session.

use std::{collections::BTreeSet, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{Digest, ExecutionId, Label, RevisionId, worker::Saved};

use super::Records;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryPoint {
    pub session: ExecutionId,
    /// The editor whose work it holds.
    pub actor: Option<Label>,
    /// The revision that the session had last saved or opened.
    pub parent: Option<RevisionId>,
    pub taken_at: Timestamp,
    pub saved: Saved,
}

impl Records<'_> {
    pub fn recovery_point(
        &self,
        project: &Label,
        placement: &Label,
    ) -> io::Result<Option<RecoveryPoint>> {
        let sql = "SELECT body FROM recovery_points WHERE project = ? AND placement = ?";
        self.one(sql, (project, placement))
    }

    /// Returns the blobs that only the replaced point needed.
    pub fn replace_recovery_point(
        &self,
        project: &Label,
        placement: &Label,
        point: &RecoveryPoint,
    ) -> io::Result<Vec<Digest>> {
        let sql = "INSERT INTO recovery_points VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET body = ?3";
        self.execute(sql, (project, placement, point))?;

        // Only the difference is written, because a point can have thousands of unchanged assets.
        let holder = format!("recovery point of {}", point.session);
        let Saved { state, package, .. } = point.saved;
        let inventory = self.content.state(state)?;
        let needed: BTreeSet<_> =
            inventory.files().map(|file| file.sha256).chain([state, package]).collect();
        let held = BTreeSet::from_iter(self.held_by(&holder)?);
        self.hold(&holder, None, needed.difference(&held).copied())?;
        let released = Vec::from_iter(held.difference(&needed).copied());
        for digest in &released {
            self.execute("DELETE FROM holds WHERE holder = ? AND digest = ?", (&holder, digest))?;
        }
        Ok(released)
    }

    pub fn delete_recovery_point(&self, session: ExecutionId) -> io::Result<()> {
        self.execute("DELETE FROM recovery_points WHERE body ->> 'session' = ?", [session])
            .map(drop)
    }

    /// The state that was last taken from the placement, whether or not it is a revision.
    pub fn newest_state(&self, project: &Label, placement: &Label) -> io::Result<Option<Digest>> {
        Ok(match self.recovery_point(project, placement)? {
            Some(point) => Some(point.saved.state),
            None => self.current_revision(project, placement)?.map(|it| it.saved.state),
        })
    }
}
