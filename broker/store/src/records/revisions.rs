//! Each placement's history of saved states.

use std::io;

use jiff::Timestamp;
use stillmade_protocol::{
    Digest, ExecutionId, Label, RevisionId,
    admin::Dependent,
    worker::{Event, EventKind, Origin, PAGE, Revision, Saved},
};

use super::{
    connection::{Records, queries},
    parts::StateParts,
    rows::{Record, RevisionRow},
};

pub struct NewRevision {
    pub parent: Option<RevisionId>,
    pub saved: Saved,
    pub origin: Origin,
    pub execution: Option<ExecutionId>,
}

queries!(revisions: Revisions);

impl Revisions<'_> {
    pub fn current(&self, project: &Label, placement: &Label) -> io::Result<Option<Revision>> {
        let sql = "SELECT body FROM placements JOIN revisions ON id = revision
                   WHERE placements.project = ? AND name = ?";
        self.db.record(sql, (project, placement))
    }

    pub fn current_id(&self, project: &Label, placement: &Label) -> io::Result<Option<RevisionId>> {
        Ok(self.current(project, placement)?.map(|it| it.revision))
    }

    pub fn get(
        &self,
        project: &Label,
        placement: &Label,
        id: RevisionId,
    ) -> io::Result<Option<Revision>> {
        let sql = "SELECT body FROM revisions WHERE id = ? AND project = ? AND placement = ?";
        self.db.record(sql, (id, project, placement))
    }

    /// Returns a page of the placement's revisions, newest first.
    pub fn list(
        &self,
        project: &Label,
        placement: &Label,
        before: Option<u64>,
    ) -> io::Result<Vec<Revision>> {
        let sql = "SELECT body FROM revisions WHERE project = ? AND placement = ? AND number < ?
                   ORDER BY number DESC LIMIT ?";
        self.db.records(sql, (project, placement, before.unwrap_or(u64::MAX), PAGE))
    }

    /// Adds a revision to the history. It becomes the current one only if its parent is current.
    pub fn add(
        &self,
        placement: &Label,
        new: NewRevision,
        state: &StateParts,
    ) -> io::Result<Revision> {
        let revision = self.append(&state.project, placement, new)?;
        self.db.parts().add_user(revision.revision, state).map(|()| revision)
    }

    /// Adds a current revision with the same state as an earlier one.
    pub fn repeat(
        &self,
        project: &Label,
        placement: &Label,
        earlier: Revision,
        origin: Origin,
    ) -> io::Result<Revision> {
        let parent = self.current_id(project, placement)?;
        let new = NewRevision { parent, saved: earlier.saved, origin, execution: None };
        let revision = self.append(project, placement, new)?;
        let sql = "INSERT INTO part_uses SELECT ?, part FROM part_uses WHERE user = ?";
        self.db.run(sql, (revision.revision, earlier.revision)).map(|()| revision)
    }

    pub fn delete(&self, id: RevisionId) -> io::Result<()> {
        self.db.run("DELETE FROM revisions WHERE id = ?", [id])
    }

    /// How many current revisions are bound to a runtime, and how many revisions in all.
    pub fn count_on(&self, runtime: Digest) -> io::Result<(u64, u64)> {
        let sql = "SELECT json_array(count(name), count(*)) FROM revisions LEFT JOIN placements
                       ON (placements.project, name, revision) = (revisions.project, placement, id)
                   WHERE body ->> 'runtime' = ?";
        Ok(self.db.one(sql, [runtime])?.unwrap_or_default())
    }

    /// Returns a page of the placements that have revisions bound to a runtime.
    pub fn placements_on(&self, runtime: Digest, skip: u64) -> io::Result<Vec<Dependent>> {
        let sql = "SELECT json_object('project', placements.project, 'placement', name,
                       'current', json(iif(max(id = revision), 'true', 'false')), 'revisions', count(*))
                   FROM revisions JOIN placements
                       ON (placements.project, name) = (revisions.project, placement)
                   WHERE body ->> 'runtime' = ?
                   GROUP BY placements.project, name ORDER BY placements.project, name
                   LIMIT ? OFFSET ?";
        self.db.all(sql, (runtime, PAGE, skip))
    }

    /// One page of the placements whose current state is bound to this runtime, and to another layer
    /// than its package now has there.
    pub fn placements_on_earlier_layers(
        &self,
        runtime: Digest,
        project: Option<&Label>,
    ) -> io::Result<Vec<Dependent>> {
        let sql = "SELECT json_object('project', placements.project, 'placement', name,
                       'current', json('true'), 'revisions', 1)
                   FROM placements JOIN revisions AS saved ON id = revision
                   JOIN documents AS chosen ON kind = 'chosen layer' AND tree = saved.body ->> 'package'
                   WHERE saved.body ->> 'runtime' = ?1 AND chosen.body ->> 'runtime' = ?1
                     AND saved.body ->> 'layer' != chosen.body ->> 'layer' AND placements.project = ifnull(?3, placements.project)
                   ORDER BY placements.project, name LIMIT ?2";
        self.db.all(sql, (runtime, PAGE, project))
    }

    /// The runtimes that current revisions are bound to.
    pub fn bound_runtimes(&self) -> io::Result<Vec<Digest>> {
        let sql =
            "SELECT DISTINCT body -> 'runtime' FROM placements JOIN revisions ON id = revision";
        self.db.all(sql, ())
    }

    pub(crate) fn each(&self, mut visit: impl FnMut(Revision) -> io::Result<()>) -> io::Result<()> {
        self.db.each("SELECT body FROM revisions", (), |row: RevisionRow| visit(row.into()))
    }

    fn append(&self, project: &Label, placement: &Label, new: NewRevision) -> io::Result<Revision> {
        let NewRevision { parent, saved, origin, execution } = new;
        let (revision, number) = (RevisionId::random(), self.next_number(project, placement)?);
        let created_at = Timestamp::now();
        let revision = Revision { revision, number, parent, origin, execution, created_at, saved };
        self.insert(project, placement, &revision)?;
        if parent == self.current_id(project, placement)? {
            self.set_current(project, placement, &revision, origin)?;
        }
        Ok(revision)
    }

    pub(super) fn insert(
        &self,
        project: &Label,
        placement: &Label,
        new: &Revision,
    ) -> io::Result<()> {
        let values = (new.revision, project, placement, new.number, new.to_row());
        self.db.run("INSERT INTO revisions VALUES (?, ?, ?, ?, ?)", values)
    }

    pub(super) fn set_current(
        &self,
        project: &Label,
        placement: &Label,
        new: &Revision,
        origin: Origin,
    ) -> io::Result<()> {
        let sql = "UPDATE placements SET revision = ? WHERE project = ? AND name = ?";
        self.db.run(sql, (new.revision, project, placement))?;
        let event = Event {
            revision: Some(new.revision),
            execution: new.execution,
            detail: serde_json::to_value(origin)?.as_str().map(String::from),
            ..Event::new(EventKind::Revision, Some(placement))
        };
        self.db.events().add(project, event)
    }

    pub(super) fn next_number(&self, project: &Label, placement: &Label) -> io::Result<u64> {
        let sql = "SELECT max(number) FROM revisions WHERE project = ? AND placement = ?";
        Ok(self.db.number(sql, (project, placement))? + 1)
    }
}
