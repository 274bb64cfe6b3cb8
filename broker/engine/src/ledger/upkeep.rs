//! What the admin does to the records.

use std::io;

use stillmade_protocol::{
    ExecutionId,
    admin::{Checked, Restored, UnknownJob},
    journal,
    worker::{Event, EventKind, Keys, Receipt},
};
use stillmade_receipt::{Link, PublicKey, Verified};
use stillmade_store::{Head, Records, Unpacked};
use tracing::info;

use super::{Ledger, keys};

const MAX_PROBLEMS: usize = 1000;

impl Ledger {
    /// Frees the placement of a job whose outcome is unknown.
    pub fn resolve(&self, job: &UnknownJob, evidence: &str) -> io::Result<()> {
        let was_open = self.write(|records| -> io::Result<bool> {
            let was_open = records.remove_unknown(job.execution)?;
            if let Some(project) = job.project.as_ref().filter(|_| was_open) {
                let lease = job.placement.as_ref().map(|_| EventKind::LeaseReleased);
                for kind in [EventKind::Resolved].into_iter().chain(lease) {
                    let (execution, detail) = (Some(job.execution), Some(evidence.into()));
                    let event =
                        Event { execution, detail, ..Event::new(kind, job.placement.as_ref()) };
                    records.add_event(project, event)?;
                }
            }
            Ok(was_open)
        })?;
        if was_open {
            info!(
                message_id = journal::UNKNOWN_RESOLVED,
                stillmade_execution_id = %job.execution,
                stillmade_reason = evidence,
                "Resolved the unknown outcome: {evidence}",
            );
        }
        Ok(())
    }

    pub fn merge(&self, backup: Unpacked, keep_newer: bool) -> io::Result<Restored> {
        let trusted = || {
            io::Result::Ok(self.store.read(|it| it.keys())?.keys.into_iter().map(|it| it.key_id))
        };
        let before: Vec<_> = trusted()?.collect();
        let (restored, events) = self.store.merge(backup, keep_newer)?;
        for id in trusted()?.filter(|id| !before.contains(id)) {
            info!(message_id = journal::KEY_IMPORTED, stillmade_key_id = %id, "A backup brought receipt key {id}");
        }
        self.announce(&events);
        Ok(restored)
    }

    pub fn check_store(&self) -> io::Result<Checked> {
        self.store.snapshot(|records| {
            let mut checked = self.store.check(records)?;
            // A receipt that a revoked key signed is not damaged.
            let Keys { keys: trusted, revoked } = records.keys()?;
            let keys = keys::parse(trusted.into_iter().chain(revoked))?;
            records.each_receipt(|(execution, head, receipt)| {
                checked.receipts += 1;
                let problem = receipt_problem(records, &keys, execution, head, &receipt)?;
                checked
                    .problems
                    .extend(problem.map(|it| format!("receipt {}: {it}", head.sequence)));
                Ok(())
            })?;
            checked.problems.truncate(MAX_PROBLEMS);
            Ok(checked)
        })
    }
}

fn receipt_problem(
    records: &Records,
    keys: &[PublicKey],
    execution: Option<ExecutionId>,
    head: Head,
    receipt: &Receipt,
) -> io::Result<Option<String>> {
    let Verified { statement, digest } = match stillmade_receipt::verify(receipt, keys) {
        Ok(verified) => verified,
        Err(error) => return Ok(Some(error.to_string())),
    };
    let signed = &statement.predicate;
    let Link { sequence, previous, .. } = signed.link;
    let before = previous.map_or(Ok(Some(0)), |digest| records.sequence_of(digest))?;
    let conclusion = execution.map(|it| records.conclusion(it)).transpose()?.flatten();
    let problem = if (sequence, digest) != (head.sequence, head.digest)
        || execution.is_some_and(|it| it != signed.bindings.execution)
    {
        "it is filed as another"
    } else if before != Some(sequence - 1) {
        "the one before it is missing"
    } else if conclusion.is_some_and(|it| !signed.attests(&it)) {
        "its job's result differs from it"
    } else {
        return Ok(None);
    };
    Ok(Some(problem.into()))
}
