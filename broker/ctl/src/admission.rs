//! The `stillmadectl package` commands that deal with admission: `review`, `status`, `install`,
//! `export` and `withdraw`.

use std::path::Path;

use serde::Serialize;
use serde_json::json;
use stillmade_protocol::{
    Digest, Label,
    admin::WithdrawPackage,
    worker::{ExportPackage, GetPackage, Open, PackageDetails, ReviewPackage, ReviewReport},
};

use crate::{
    baseline,
    error::{ExitStatus, Result},
    folder::NewFolder,
    job,
    output::{self, Table, note, say},
    package_ref::{PackageRef, advise_on_admission},
    project,
    shell::quoted,
    worker,
};

pub async fn review(
    package: &Path,
    baseline: Option<&Path>,
    out: Option<&Path>,
) -> Result<ExitStatus> {
    job::check_destination(out, &[])?;
    let package = seal(package).await?;
    let request = ReviewPackage { package, baseline: baseline::upload(baseline).await? };
    let review = worker::watch(&request, |update| {
        if update.review.is_none() {
            note!("==> {}", update.stage.unwrap_or_default());
        }
        update.review
    });
    let review = review.await?;
    out.iter().try_for_each(|folder| job::save_receipt(&review.receipt, folder))?;
    document_with_digest(&review, package);
    review.evidence.iter().for_each(|it| note!("{it}"));
    show_report(&review.report);
    if review.report.admitted {
        say!("Package {package} is admitted by receipt {}.", review.receipt_digest);
    } else {
        say!("This review, with receipt {}, admits nothing.", review.receipt_digest);
        show_standing(package, &worker::call(&GetPackage { package }).await?);
    }
    Ok(ExitStatus::success_if(review.report.admitted))
}

pub async fn status(package: &Path) -> Result<ExitStatus> {
    let package = seal(package).await?;
    let details = worker::call(&GetPackage { package }).await?;
    document_with_digest(&details, package);
    let reviewed = details.review.iter().flat_map(stillmade_receipt::read_unverified);
    reviewed.flat_map(|it| it.statement.predicate.findings.review).for_each(|it| show_report(&it));
    show_standing(package, &details);
    Ok(ExitStatus::success_if(details.reason.is_none()))
}

pub async fn install(
    package: &Path,
    project: Label,
    placement: Label,
    development: bool,
) -> Result<ExitStatus> {
    let package = seal(package).await?;
    project::ensure(&project, &project::default_actor()).await?;
    let request = Open { project, placement, package, development: Some(development) };
    let opened = worker::call(&request).await.map_err(|it| advise_on_admission(it, package))?;
    output::document(&opened);
    say!("Package {package} is open in the placement {:?}.", request.placement.as_str());
    if let Some(operation) = opened.migration {
        let [project, placement] =
            [request.project, request.placement].map(|it| quoted(it.as_str()));
        let development = if development { " --development" } else { "" };
        note!(
            "The state must be migrated first; run: stillmadectl run {package} --operation {operation} --project {project} --placement {placement}{development}"
        );
    }
    Ok(ExitStatus::Success)
}

pub async fn export(package: Digest, out: &Path) -> Result<ExitStatus> {
    let folder = NewFolder::at(out)?;
    folder.unpack(worker::call(&ExportPackage { package }).await?.blob).await?;
    let out = folder.finish()?;
    output::document(&json!({"package": package, "folder": out.to_string_lossy()}));
    say!("{}", out.display());
    Ok(ExitStatus::Success)
}

pub async fn withdraw(package: &Path, reason: Option<Label>) -> Result<ExitStatus> {
    worker::expect_admin()?;
    let package = seal(package).await?;
    let what = if reason.is_some() { "is withdrawn" } else { "may be reviewed again" };
    worker::call_as_admin(&WithdrawPackage { package, reason }).await?;
    output::document(&json!({"package": package}));
    say!("Package {package} {what}.");
    Ok(ExitStatus::Success)
}

async fn seal(package: &Path) -> Result<Digest> {
    PackageRef::find(package).await?.seal().await
}

/// Adds the package's digest to the JSON, because a caller who named a folder does not know it.
fn document_with_digest(reply: &impl Serialize, package: Digest) {
    let mut document = json!(reply);
    document["package"] = json!(package);
    output::document(&document);
}

fn show_report(report: &ReviewReport) {
    Table::of(&report.gates)
        .column("GATE", |it| &it.name)
        .column("VERDICT", |it| it.verdict)
        .column("DETAIL", |it| &it.detail)
        .print();
    if let Some((cases_by, results_by)) = report.cases_by.zip(report.results_by) {
        say!("The baseline's cases are by the {cases_by}, and its results by the {results_by}.");
    }
    for (heading, items) in [
        ("Files taken to be the original program", &report.program),
        ("Exercised", &report.exercised),
        ("Not exercised", &report.not_exercised),
    ] {
        if !items.is_empty() {
            say!("{heading}:\n  {}", items.join("\n  "));
        }
    }
}

pub fn show_standing(package: Digest, details: &PackageDetails) {
    let runtime = details.runtime.map(|it| format!("on runtime {it}"));
    let reason = details.reason.clone().or(runtime).unwrap_or_default();
    say!("Package {package}: {}; {reason}.", details.standing);
}
