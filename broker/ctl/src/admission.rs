//! The `stillmadectl package` commands that deal with admission: `review`, `status`, `install`,
//! `export` and `withdraw`.

use std::path::{Path, PathBuf};

use serde_json::json;
use stillmade_protocol::{
    Digest, Label,
    admin::WithdrawPackage,
    varlink::Mode,
    worker::{
        ExportPackage, GetPackage, Open, PackageDetails, Review, ReviewPackage, ReviewReport,
        Reviewing,
    },
};

use crate::{
    arguments::JobOptions,
    baseline,
    error::{ExitStatus, Result, broker_lost},
    folder::NewFolder,
    job,
    output::Output,
    package_ref::PackageRef,
    project,
    worker::{self, Worker},
};

async fn connect(package: PathBuf) -> Result<(Worker, Digest)> {
    let (package, mut worker) = (PackageRef::find(package).await?, worker::connect().await?);
    let package = package.seal(&mut worker).await?;
    Ok((worker, package))
}

pub async fn review(
    package: PathBuf,
    baseline: Option<PathBuf>,
    out: Option<PathBuf>,
    output: Output,
) -> Result<ExitStatus> {
    job::check_destination(&JobOptions { out: out.clone(), ..JobOptions::default() }, &[])?;
    let (mut worker, package) = connect(package).await?;
    let baseline = match baseline {
        Some(file) => Some(baseline::upload(&mut worker, &file).await?),
        None => None,
    };
    worker
        .send(&ReviewPackage { package, baseline }, Mode::More, &[])
        .await
        .map_err(broker_lost)?;
    let review = loop {
        match worker.receive::<ReviewPackage>().await?.0 {
            Reviewing { review: Some(review), .. } => break review,
            Reviewing { stage, .. } => output.note(format!("==> {}", stage.unwrap_or_default())),
        }
    };
    out.iter().try_for_each(|folder| job::save_receipt(&review.receipt, folder))?;
    let mut document = json!(review);
    document["package"] = json!(package);
    output.document(&document);
    let Review { report, evidence, receipt_digest, .. } = review;
    evidence.iter().for_each(|it| output.note(it));
    show_report(&report, output);
    output.text(&match report.admitted {
        true => format!("Package {package} is admitted by receipt {receipt_digest}.\n"),
        false => format!("This review, with receipt {receipt_digest}, admits nothing.\n"),
    });
    if !report.admitted {
        output.text(&standing(package, &worker.call(&GetPackage { package }).await?));
    }
    Ok(if report.admitted { ExitStatus::Success } else { ExitStatus::Failed })
}

pub fn show_report(report: &ReviewReport, output: Output) {
    output.table(
        ["GATE", "VERDICT", "DETAIL"],
        report.gates.iter().map(|it| [it.name.clone(), it.verdict.to_string(), it.detail.clone()]),
    );
    for (heading, items) in [
        ("Files taken to be the original program", &report.program),
        ("Exercised", &report.exercised),
        ("Not exercised", &report.not_exercised),
    ] {
        if !items.is_empty() {
            output.text(&format!("{heading}:\n  {}\n", items.join("\n  ")));
        }
    }
}

pub async fn status(package: PathBuf, output: Output) -> Result<ExitStatus> {
    let (mut worker, package) = connect(package).await?;
    let details = worker.call(&GetPackage { package }).await?;
    let mut document = json!(details);
    document["package"] = json!(package);
    output.document(&document);
    let reviewed = details.review.iter().flat_map(stillmade_receipt::read_unverified);
    reviewed
        .flat_map(|it| it.statement.predicate.findings.review)
        .for_each(|report| show_report(&report, output));
    output.text(&standing(package, &details));
    Ok(if details.reason.is_none() { ExitStatus::Success } else { ExitStatus::Failed })
}

pub fn standing(package: Digest, details: &PackageDetails) -> String {
    let runtime = details.runtime.map(|it| format!("on runtime {it}"));
    let reason = details.reason.as_ref().or(runtime.as_ref()).map_or("", |it| it);
    format!("Package {package}: {}; {reason}.\n", details.standing)
}

pub async fn install(
    package: PathBuf,
    project: Label,
    placement: Label,
    development: bool,
    output: Output,
) -> Result<ExitStatus> {
    let (mut worker, package) = connect(package).await?;
    project::ensure(&mut worker, &project, &project::default_actor()).await?;
    let opened =
        worker.call(&Open { project, placement, package, development: Some(development) }).await?;
    output.document(&opened);
    output.text(&format!(
        "Package {package} is open in the placement {:?}.\n",
        opened.placement.placement.as_str()
    ));
    opened.migration.iter().for_each(|it| {
        output.note(format!("Its operation {it} must run first, to migrate the state"))
    });
    Ok(ExitStatus::Success)
}

pub async fn export(package: Digest, out: &Path, output: Output) -> Result<ExitStatus> {
    let (folder, mut worker) = (NewFolder::at(out)?, worker::connect().await?);
    let archive = worker.call(&ExportPackage { package }).await?.blob;
    folder.unpack(&mut worker, archive).await?;
    let out = folder.finish()?;
    output.document(&json!({"package": package, "folder": out.to_string_lossy()}));
    output.text(&format!("{}\n", out.display()));
    Ok(ExitStatus::Success)
}

pub async fn withdraw(
    package: PathBuf,
    reason: Option<Label>,
    output: Output,
) -> Result<ExitStatus> {
    let (mut admin, (_, package)) = (worker::connect_as_admin().await?, connect(package).await?);
    let what = if reason.is_some() { "is withdrawn" } else { "may be reviewed again" };
    admin.call(&WithdrawPackage { package, reason }).await?;
    output.document(&json!({"package": package}));
    output.text(&format!("Package {package} {what}.\n"));
    Ok(ExitStatus::Success)
}
