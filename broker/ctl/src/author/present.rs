//! Prints a candidate's state, and the command that continues the work.

use std::path::Path;

use stillmade_protocol::worker::{Candidate, CandidateDetails, CandidateState, GetPackage};

use super::{baseline, follow::spent, plan};
use crate::{
    admission::show_standing,
    error::{ExitStatus, Result},
    job::RECEIPT_FILE,
    output::{self, pretty, say},
    worker,
};

const FAULTS: [&str; 3] = ["worker-fault", "interrupted", "turn-unsettled"];

pub async fn present(details: &CandidateDetails, out: Option<&Path>) -> Result<ExitStatus> {
    let (candidate, id) = (&details.candidate, details.candidate.candidate);
    // Ask for the package's current state, because a package can be admitted or withdrawn long
    // after its candidate has ended.
    let package = match candidate.package {
        Some(package) => Some((package, worker::call(&GetPackage { package }).await?)),
        None => None,
    };
    if let Some(folder) = out {
        details.plan.iter().try_for_each(|it| plan::write(it, folder))?;
        if let Some(written) = &details.baseline {
            baseline::write(written, folder).await?;
        }
        let receipt = candidate.review.and(package.as_ref()).and_then(|(_, it)| it.review.as_ref());
        let text = receipt.map(pretty);
        plan::replace(&folder.join(RECEIPT_FILE), text.as_deref())?;
    }
    output::document(details);
    let left = details.turns_left.map(|it| format!("; turns left: {it}")).unwrap_or_default();
    say!("Candidate {id} took {}{left}.", spent(details));
    candidate.missing.iter().for_each(|it| say!("{}: {}", it.cause, it.detail));
    package.iter().for_each(|(digest, it)| show_standing(*digest, it));
    match (candidate.state, options_to_resume(candidate)) {
        (CandidateState::Admitted, _) | (CandidateState::Draft, None) => {}
        (CandidateState::Draft, Some(options)) => {
            say!("Go on with: stillmadectl author resume {id}{options}")
        }
        (state, _) => {
            say!("It is {state}, and goes on by itself; see stillmadectl author show --follow {id}")
        }
    }
    let is_admitted = candidate.state == CandidateState::Admitted
        && package.is_some_and(|(_, it)| it.reason.is_none());
    let is_fault = candidate.missing.iter().any(|it| FAULTS.contains(&it.cause.as_str()));
    Ok(if is_fault && !is_admitted {
        ExitStatus::Fault
    } else {
        ExitStatus::success_if(is_admitted)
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
