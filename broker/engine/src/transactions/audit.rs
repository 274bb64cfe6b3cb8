//! Checks the whole store, including every receipt's signature and its place in the chain.

use std::io;

use stillmade_protocol::{
    ExecutionId,
    admin::Checked,
    worker::{Keys, Receipt},
};
use stillmade_receipt::{Link, PublicKey, Verified};
use stillmade_store::{ChainPosition, Records, Store};

use super::signer::parse_keys;

const MAX_PROBLEMS: usize = 1000;

pub fn check_store(store: &Store) -> io::Result<Checked> {
    store.read_at_length(|records| {
        let mut checked = store.check(records)?;
        // A receipt that a revoked key signed is untrusted, but it is not damaged.
        let Keys { keys: trusted, revoked } = records.keys().list()?;
        let keys = parse_keys(trusted.into_iter().chain(revoked))?;
        records.receipts().each(|(execution, filed_at, receipt)| {
            checked.receipts += 1;
            let problem = find_problem(records, &keys, execution, filed_at, &receipt)?;
            checked
                .problems
                .extend(problem.map(|it| format!("receipt {}: {it}", filed_at.sequence)));
            Ok(())
        })?;
        checked.problems.truncate(MAX_PROBLEMS);
        Ok(checked)
    })
}

fn find_problem(
    records: &Records,
    keys: &[PublicKey],
    execution: Option<ExecutionId>,
    filed_at: ChainPosition,
    receipt: &Receipt,
) -> io::Result<Option<String>> {
    let Verified { statement, digest } = match stillmade_receipt::verify(receipt, keys) {
        Ok(verified) => verified,
        Err(error) => return Ok(Some(error.to_string())),
    };
    let signed = &statement.predicate;
    let Link { sequence, previous, .. } = signed.link;
    let before = previous.map_or(Ok(Some(0)), |digest| records.receipts().sequence_of(digest))?;
    let conclusion = execution.map_or(Ok(None), |it| records.results().get(it))?;
    let problem = if (sequence, digest) != (filed_at.sequence, filed_at.digest)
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
