//! Placements, with their inputs and their chains of revisions.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stillmade_protocol::{
    Digest, ExecutionId, Label, Name, RevisionId,
    worker::{Event, EventKind, Object, Origin, PAGE, Placement, Revision, Saved},
};

use super::{Hold, Records};

/// What the host has set up in a placement.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub package: Option<Digest>,
    pub open: bool,
}

/// An operation's inputs, checked and with their defaults.
#[derive(Clone, Serialize, Deserialize)]
pub struct Applied {
    pub operation: Name,
    pub digest: Digest,
    pub inputs: Object,
}

impl Records<'_> {
    pub fn setting(&self, project: &Label, name: &Label) -> io::Result<Option<Setting>> {
        self.one("SELECT setting FROM placements WHERE project = ? AND name = ?", (project, name))
    }

    /// Makes the placement if it is new. Another package takes the old one's inputs with it.
    pub fn put_setting(&self, project: &Label, name: &Label, setting: Setting) -> io::Result<()> {
        if self.setting(project, name)?.and_then(|it| it.package) != setting.package {
            setting.package.iter().try_for_each(|package| self.expect_stored(*package))?;
        }
        self.put_setting_unchecked(project, name, setting)
    }

    pub(super) fn put_setting_unchecked(
        &self,
        project: &Label,
        name: &Label,
        setting: Setting,
    ) -> io::Result<()> {
        let before = self.setting(project, name)?.and_then(|it| it.package);
        let sql = "INSERT INTO placements VALUES (?1, ?2, NULL, ?3)
                   ON CONFLICT DO UPDATE SET setting = ?3";
        self.execute(sql, (project, name, setting))?;
        if before != setting.package {
            let sql = "DELETE FROM applied_inputs WHERE project = ? AND placement = ?";
            self.execute(sql, (project, name))?;
            let holder = serde_json::to_string(&(project, name))?;
            self.release(&holder)?;
            let sql = "INSERT INTO holds SELECT ?1, ?2, NULL, 0 WHERE ?2 NOT NULL";
            self.execute(sql, (holder, setting.package))?;
        }
        Ok(())
    }

    pub fn placement(&self, project: &Label, name: &Label) -> io::Result<Option<Placement>> {
        let Some(Setting { package, open }) = self.setting(project, name)? else {
            return Ok(None);
        };
        // A session is older than its exports.
        let lease = "SELECT json_quote(id) FROM executions INDEXED BY unfinished_executions
                     WHERE project = ? AND placement = ? AND ended_at IS NULL AND run NOT NULL
                     ORDER BY rowid LIMIT 1";
        Ok(Some(Placement {
            project: project.clone(),
            placement: name.clone(),
            package,
            open,
            revision: self.current_revision(project, name)?,
            lease: self.one(lease, (project, name))?,
            blocked_by: self.blocker(project, name)?,
        }))
    }

    /// A job of this placement whose outcome is unknown.
    pub fn blocker(&self, project: &Label, name: &Label) -> io::Result<Option<ExecutionId>> {
        let sql = "SELECT json_quote(id) FROM unknowns CROSS JOIN executions ON id = execution
                   WHERE project = ? AND placement = ?";
        self.one(sql, (project, name))
    }

    pub fn placements(&self, project: &Label, after: Option<&Label>) -> io::Result<Vec<Placement>> {
        let sql = "SELECT json_quote(name) FROM placements
                   WHERE project = ? AND name > coalesce(?, '') ORDER BY name LIMIT ?";
        let names: Vec<Label> = self.all(sql, (project, after, PAGE))?;
        names.iter().filter_map(|name| self.placement(project, name).transpose()).collect()
    }

    pub fn delete_placement(&self, project: &Label, name: &Label) -> io::Result<()> {
        let sql = "DELETE FROM placements WHERE project = ? AND name = ?";
        self.execute(sql, (project, name)).map(drop)
    }

    pub fn applied(
        &self,
        project: &Label,
        name: &Label,
        operation: &Name,
    ) -> io::Result<Option<Applied>> {
        let sql =
            "SELECT json_object('operation', operation, 'digest', digest, 'inputs', json(inputs))
                   FROM applied_inputs WHERE project = ? AND placement = ? AND operation = ?";
        self.one(sql, (project, name, operation))
    }

    pub fn applied_digest(
        &self,
        project: &Label,
        name: &Label,
        operation: &Name,
    ) -> io::Result<Option<Digest>> {
        let sql = "SELECT json_quote(digest) FROM applied_inputs
                   WHERE project = ? AND placement = ? AND operation = ?";
        self.one(sql, (project, name, operation))
    }

    pub fn apply(
        &self,
        project: &Label,
        name: &Label,
        Applied { operation, digest, inputs }: &Applied,
        accepted: Option<ExecutionId>,
    ) -> io::Result<()> {
        let values = (project, name, operation, digest, accepted, inputs);
        // Its result holds again if the same inputs return, so the last accepted job stays named.
        let sql = "INSERT INTO applied_inputs VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
                   SET digest = ?4, execution = coalesce(?5, execution), inputs = ?6";
        self.execute(sql, values).map(drop)
    }

    pub fn current_revision(&self, project: &Label, name: &Label) -> io::Result<Option<Revision>> {
        let sql = "SELECT body FROM placements JOIN revisions ON id = revision
                   WHERE placements.project = ? AND name = ?";
        self.one(sql, (project, name))
    }

    pub fn revision(
        &self,
        project: &Label,
        name: &Label,
        id: RevisionId,
    ) -> io::Result<Option<Revision>> {
        let sql = "SELECT body FROM revisions WHERE id = ? AND project = ? AND placement = ?";
        self.one(sql, (id, project, name))
    }

    /// Newest first.
    pub fn revisions(
        &self,
        project: &Label,
        name: &Label,
        before: Option<u64>,
    ) -> io::Result<Vec<Revision>> {
        let sql = "SELECT body FROM revisions WHERE project = ? AND placement = ? AND number < ?
                   ORDER BY number DESC LIMIT ?";
        self.all(sql, (project, name, before.unwrap_or(u64::MAX), PAGE))
    }

    /// Makes `saved` the current revision. The caller has compared the one that it replaces.
    #[allow(clippy::disallowed_methods, reason = "its own callers are restricted in the same way")]
    pub fn add_revision(
        &self,
        project: &Label,
        name: &Label,
        saved: Saved,
        origin: Origin,
        execution: Option<ExecutionId>,
    ) -> io::Result<Revision> {
        let parent = self.current_revision(project, name)?.map(|it| it.revision);
        let revision = self.store_revision(project, name, parent, saved, origin, execution)?;
        self.set_current_revision(project, name, &revision, origin)?;
        Ok(revision)
    }

    /// Adds `saved` to the placement's history, without making it the current revision.
    pub fn store_revision(
        &self,
        project: &Label,
        name: &Label,
        parent: Option<RevisionId>,
        saved: Saved,
        origin: Origin,
        execution: Option<ExecutionId>,
    ) -> io::Result<Revision> {
        let revision = Revision {
            revision: RevisionId::random(),
            number: self.next_number(project, name)?,
            parent,
            origin,
            execution,
            created_at: Timestamp::now(),
            saved,
        };
        let (id, Saved { state, package, .. }) = (revision.revision, &revision.saved);
        self.insert_revision(project, name, &revision)?;
        self.hold(
            id,
            Some(project),
            self.content.state(*state)?.files().map(|it| Hold::from(&it)),
        )?;
        self.hold(id, None, [*state, *package])?;
        Ok(revision)
    }

    pub fn delete_revision(&self, id: RevisionId) -> io::Result<()> {
        self.execute("DELETE FROM revisions WHERE id = ?", [id]).map(drop)
    }

    pub(super) fn insert_revision(
        &self,
        project: &Label,
        name: &Label,
        new: &Revision,
    ) -> io::Result<()> {
        let values = (new.revision, project, name, new.number, new);
        self.execute("INSERT INTO revisions VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }

    pub(super) fn set_current_revision(
        &self,
        project: &Label,
        name: &Label,
        new: &Revision,
        origin: Origin,
    ) -> io::Result<()> {
        let sql = "UPDATE placements SET revision = ? WHERE project = ? AND name = ?";
        self.execute(sql, (new.revision, project, name))?;
        let event = Event {
            revision: Some(new.revision),
            execution: new.execution,
            detail: serde_json::to_value(origin)?.as_str().map(String::from),
            ..Event::new(EventKind::Revision, Some(name))
        };
        self.add_event(project, event)
    }

    pub(super) fn next_number(&self, project: &Label, name: &Label) -> io::Result<u64> {
        let sql = "SELECT max(number) FROM revisions WHERE project = ? AND placement = ?";
        Ok(self.number(sql, (project, name))? + 1)
    }
}
