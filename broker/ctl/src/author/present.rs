//! Prints a candidate's state, and the command that continues the work.

use std::path::Path;

use stillmade_protocol::worker::{Candidate, CandidateDetails, CandidateState, GetPackage};

use super::{follow::spent, plan};
use crate::{
    admission::standing,
    error::{ExitStatus, Result},
    job::RECEIPT_FILE,
    output::{Output, pretty},
    worker::Worker,
};

const FAULTS: [&str; 3] = ["worker-fault", "interrupted", "turn-unsettled"];

pub async fn present(
    worker: &mut Worker,
    details: &CandidateDetails,
    out: Option<&Path>,
    output: Output,
) -> Result<ExitStatus> {
    let (candidate, id) = (&details.candidate, details.candidate.candidate);
    // Ask for the package's current state, because a package can be admitted or withdrawn long
    // after its candidate has ended.
    let package = match candidate.package {
        Some(package) => Some((package, worker.call(&GetPackage { package }).await?)),
        None => None,
    };
    if let Some(folder) = out {
        details.plan.iter().try_for_each(|it| plan::write(it, folder, output))?;
        let receipt = candidate.review.and(package.as_ref()).and_then(|(_, it)| it.review.as_ref());
        let text = receipt.map(|it| pretty(it) + "\n");
        plan::replace(&folder.join(RECEIPT_FILE), text.as_deref(), output)?;
    }
    output.document(details);
    let left = details.turns_left.map(|it| format!("; turns left: {it}")).unwrap_or_default();
    output.text(&format!("Candidate {id} took {}{left}.\n", spent(details)));
    candidate.missing.iter().for_each(|it| output.text(&format!("{}: {}\n", it.cause, it.detail)));
    package.iter().for_each(|(digest, it)| output.text(&standing(*digest, it)));
    match (candidate.state, options_to_resume(candidate)) {
        (CandidateState::Admitted, _) | (CandidateState::Draft, None) => {}
        (CandidateState::Draft, Some(options)) => {
            output.text(&format!("Go on with: stillmadectl author resume {id}{options}\n"))
        }
        (state, _) => output.text(&format!(
            "It is {state}, and goes on by itself; see stillmadectl author show --follow {id}\n"
        )),
    }
    Ok(match candidate.state {
        CandidateState::Admitted if package.is_some_and(|(_, it)| it.reason.is_none()) => {
            ExitStatus::Success
        }
        _ if candidate.missing.iter().any(|it| FAULTS.contains(&it.cause.as_str())) => {
            ExitStatus::Fault
        }
        _ => ExitStatus::Failed,
    })
}

/// Returns the options that `author resume` needs, or `None` if resuming cannot help.
fn options_to_resume(candidate: &Candidate) -> Option<String> {
    let payment =
        if candidate.account.is_some() { " --account NAME --max-spend DOLLARS" } else { "" };
    Some(match candidate.missing.last()?.cause.as_str() {
        "build-system" | "source-incomplete" => return None,
        "gate-lacking" | "baseline-invalid" => " --baseline FILE".into(),
        "browser-route" => format!(" --native{payment}"),
        "missing-dependency" => " --dependency NAME=BUILD".into(),
        "missing-data" => " --data NAME=ID".into(),
        "grant-missing" => " --account NAME --max-spend DOLLARS".into(),
        "no-progress" | "plan-invalid" | "turns-exhausted" => " --plan FILE".into(),
        cause if cause.ends_with("-failed") => " --plan FILE".into(),
        _ => payment.into(),
    })
}
