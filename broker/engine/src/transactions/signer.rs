//! Signs receipts. One key signs, and each earlier key still verifies until the admin revokes it.

use std::io;

use parking_lot::Mutex;
use stillmade_policy::Limits;
use stillmade_protocol::{
    Digest, journal,
    worker::{Conclusion, Error, Event, EventKind, Key, Outcome, Receipt},
};
use stillmade_receipt::{Bindings, Claim, Link, PublicKey, SigningKey, Statement};
use stillmade_store::{ChainPosition, Records, Store};
use tracing::info;

pub struct Signer(Mutex<SigningKey>);

impl Signer {
    /// The key's public half is made durable before the key signs anything.
    pub fn new(store: &Store, key: SigningKey) -> io::Result<Self> {
        store.write(|records| records.keys().add(&key.to_listed()))?;
        Ok(Self(key.into()))
    }

    pub fn rotate(&self, store: &Store, key: SigningKey) -> io::Result<()> {
        Self::new(store, key).map(|new| *self.0.lock() = new.0.into_inner())
    }

    pub fn key_id(&self) -> Digest {
        self.0.lock().public().id()
    }

    /// Ends a recorded job with the next receipt of the chain. The chain's head cannot move until the
    /// transaction commits, because there is only one writer.
    pub(super) fn conclude(
        &self,
        records: &Records,
        job: &Bindings,
        limits: Option<Limits>,
        conclusion: &Conclusion,
    ) -> io::Result<(Receipt, ChainPosition)> {
        let (previous, key) = (records.receipts().head()?, self.0.lock());
        let sequence = previous.map_or(1, |head| head.sequence + 1);
        let link =
            Link { sequence, previous: previous.map(|it| it.digest), key_id: key.public().id() };
        let statement = Statement::new(link, job.clone(), limits, conclusion);
        let (receipt, digest) = stillmade_receipt::sign(&key, &statement);
        let position = ChainPosition { sequence, digest };
        records.receipts().add(job.execution, position, &receipt)?;
        records.results().add(job.execution, conclusion)?;
        records.jobs().end(job.execution)?;
        record_consequences(records, job, conclusion).map(|()| (receipt, position))
    }
}

fn record_consequences(
    records: &Records,
    job: &Bindings,
    conclusion: &Conclusion,
) -> io::Result<()> {
    let Conclusion { outcome, failure, outputs, files, .. } = conclusion;
    if job.claim == Claim::Acceptance && matches!(outcome, Outcome::Succeeded | Outcome::Failed) {
        records
            .results()
            .set_tool_acceptance(job.inputs, failure.is_none().then_some(job.execution))?;
    }
    let why_unknown =
        failure.as_ref().filter(|_| *outcome == Outcome::Unknown).map(|it| &it.message);
    if let Some(reason) = why_unknown {
        records.jobs().add_unknown(job.execution, reason)?;
    }
    let Some(project) = &job.project else { return Ok(()) };
    let had_lease = job.placement.is_some()
        && job.export_of.is_none()
        && records.jobs().last_run(job.execution)?.is_some();
    for (kind, has_happened, detail) in [
        (EventKind::Outputs, !outputs.is_empty() || !files.is_empty(), None),
        (EventKind::Unknown, why_unknown.is_some(), why_unknown.cloned()),
        (EventKind::JobEnded, job.checkpoint_of.is_none(), Some(outcome.to_string())),
        (EventKind::LeaseReleased, had_lease && why_unknown.is_none(), None),
    ] {
        if has_happened {
            let (execution, actor) = (Some(job.execution), job.actor.clone());
            let event =
                Event { execution, actor, detail, ..Event::new(kind, job.placement.as_ref()) };
            records.events().add(project, event)?;
        }
    }
    Ok(())
}

pub fn revoke_key(store: &Store, id: Digest) -> Result<(), Error> {
    if !store.write(|records| records.keys().revoke(id))? {
        return Err(Error::not_found("key", id));
    }
    info!(message_id = journal::KEY_REVOKED, stillmade_key_id = %id, "Revoked receipt key {id}");
    Ok(())
}

pub(super) fn parse_keys(keys: impl IntoIterator<Item = Key>) -> io::Result<Vec<PublicKey>> {
    let pems: String = keys.into_iter().map(|key| key.public_key).collect();
    PublicKey::all_from_pem(&pems).map_err(io::Error::other)
}
