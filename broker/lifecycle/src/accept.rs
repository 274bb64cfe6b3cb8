//! Validates what a run left, and ends the job in one transaction with its signed receipt.

use std::io::{self, Read, Seek};

use stillmade_protocol::{
    journal,
    worker::{Conclusion, JobResult, Log, Object, Outcome, OutputFile},
};
use stillmade_receipt::{Bindings, Link, SigningKey, Statement};
use stillmade_store::{Acceptance, Head, NewBlob, Store};
use tracing::info;

use crate::{
    Evidence, Plan,
    dispatch::{Attempt, Harvest},
    live::Live,
    setback::Setback,
};

/// Validated, and not yet visible to anyone.
#[derive(Default)]
pub struct Products {
    outputs: Object,
    files: Vec<OutputFile>,
    blobs: Vec<NewBlob>,
}

pub fn validate(
    store: &Store,
    plan: &Plan,
    harvest: Harvest,
    logs: &[Log; 2],
) -> Result<Products, Setback> {
    let Harvest { failure, files, bytes } = harvest;
    let (mut products, mut report) = (Products::default(), None);
    if let Some(mut bytes) = bytes {
        bytes.rewind()?;
        let mut names = plan.outputs.iter().filter(|_| failure.is_none());
        for file in files {
            let Some(name) = names.next() else {
                (&bytes).take(file.length).read_to_end(report.insert(Vec::new()))?;
                break;
            };
            let blob = store.content.receive(&bytes, file.length)?;
            if blob.digest() != file.sha256 {
                return Err(io::Error::other(format!("{name:?} changed after its capture")).into());
            }
            products.blobs.push(blob);
            products.files.push(OutputFile { path: name.clone(), ..file });
        }
    }
    let [stdout, stderr] = logs;
    products.outputs =
        (plan.judge)(Evidence { failure, report: report.as_deref(), stdout, stderr })?;
    Ok(products)
}

pub fn accept(
    store: &Store,
    key: &SigningKey,
    bindings: Bindings,
    live: &Live,
    Attempt { result, limits, usage }: Attempt<Products>,
    [stdout, stderr]: [Log; 2],
) -> io::Result<()> {
    let Acceptance { result, head } = store.records.accept(bindings.execution, |head| {
        // The last moment at which a cancellation counts.
        let published = result.and_then(|mut products| {
            live.check_cancelled()?;
            store.content.publish(std::mem::take(&mut products.blobs))?;
            Ok(products)
        });
        let (outcome, failure, Products { outputs, files, .. }) = match published {
            Ok(products) => (Outcome::Succeeded, None, products),
            Err(Setback { outcome, mut failure }) => {
                failure.stage = live.progress.borrow().stage.map(String::from);
                (outcome, Some(failure), Products::default())
            }
        };
        let conclusion = Conclusion { outcome, failure, outputs, files, stdout, stderr, usage };
        let sequence = head.as_ref().map_or(1, |head| head.sequence + 1);
        let link =
            Link { sequence, previous: head.map(|head| head.digest), key_id: key.public().id() };
        let (receipt, digest) =
            stillmade_receipt::sign(key, &Statement::new(link, bindings, limits, &conclusion));
        Ok(Acceptance {
            result: JobResult { conclusion, receipt },
            head: Head { sequence, digest },
        })
    })?;

    let Conclusion { outcome, failure, .. } = result.conclusion;
    let cause = failure.as_ref().map(|failure| failure.cause.as_str());
    // A failed job's message can quote its output, which stays out of the journal.
    let reason =
        failure.as_ref().filter(|_| outcome != Outcome::Failed).map(|it| it.message.as_str());
    info!(
        message_id = journal::JOB_ENDED,
        stillmade_outcome = %outcome,
        stillmade_cause = cause,
        stillmade_reason = reason,
        stillmade_receipt_sequence = head.sequence,
        stillmade_receipt = %head.digest,
        "Job {outcome}{}, with receipt {}",
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default(),
        head.sequence,
    );
    Ok(())
}
