//! `stillmadectl package validate`, `test`, `pack` and `seal`. These commands check a package, and
//! never mark a desktop tool as verified.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;
use stillmade_package::{MANIFEST_FILE, desktop::DesktopPackage};
use stillmade_protocol::{
    Digest, Label,
    worker::{Error, Object},
};
use stillmade_receipt::{canonical, digest};

use super::{
    definition,
    render::{Purpose, Renderer},
};
use crate::{
    arguments::{Inputs, JobOptions, PackageOrigin},
    destination,
    error::{AtPath, CommandError, ExitStatus, Result},
    output::{self, note, say},
    package_ref::PackageRef,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CheckReport {
    /// Only a desktop package has a digest here. Other packages get theirs when the worker seals
    /// them.
    package: Option<Digest>,
    tool: Option<&'static str>,
    execution: &'static str,
    tests: usize,
    fixture_contracts: usize,
    live_verified: bool,
    review_required: bool,
}

const NOT_RUN: CheckReport = CheckReport {
    package: None,
    tool: None,
    execution: "not-run",
    tests: 0,
    fixture_contracts: 0,
    live_verified: false,
    review_required: true,
};

pub fn validate(path: &Path) -> Result<ExitStatus> {
    if !path.join(MANIFEST_FILE).exists() {
        return check(&definition::read(path, None)?)?.show();
    }
    for file in PackageRef::read(path)?.manifest.files {
        fs::File::open(path.join(&file)).at_path(&path.join(file))?;
    }
    NOT_RUN.show()
}

/// Previews each fixture. `inputs` override the fixture's inputs, because a fixture cannot hold a
/// real video.
pub async fn test(package: PathBuf, project: Label, inputs: &Inputs) -> Result<ExitStatus> {
    let report = check(&definition::read(&package, None)?)?;
    let origin = PackageOrigin { package: package.clone(), commit: None, subdir: None };
    let renderer = Renderer::new(origin, project, inputs, None).await?;
    for fixture in renderer.package.fixture_inputs() {
        let ended =
            renderer.render(fixture.clone(), Purpose::Preview, JobOptions::default()).await?;
        ended.expect_success()?;
    }
    match report.fixture_contracts {
        0 => Err(CommandError::at(&package, "it has no fixture to run")),
        tests => CheckReport { execution: "run", tests, ..report }.show(),
    }
}

/// Writes the package as canonical JSON, so that the file's SHA-256 is the package's digest.
pub fn pack(path: &Path, out: &Path) -> Result<ExitStatus> {
    let definition = definition::read(path, None)?;
    let report = check(&definition)?;
    destination::save(out, canonical(&definition))?;
    report.show()
}

pub async fn seal(origin: PackageOrigin, project: Option<Label>) -> Result<ExitStatus> {
    let (digest, package) = definition::seal(origin, project, None).await?;
    report(digest, &package)?.show()
}

fn check(definition: &Object) -> Result<CheckReport> {
    report(digest(definition), &DesktopPackage::parse(definition)?)
}

fn report(digest: Digest, package: &DesktopPackage) -> Result<CheckReport> {
    let fixture_contracts = package.check_fixtures().map_err(Error::from)?;
    Ok(CheckReport {
        package: Some(digest),
        tool: Some(package.tool.id),
        fixture_contracts,
        ..NOT_RUN
    })
}

impl CheckReport {
    fn show(self) -> Result<ExitStatus> {
        let Self { package, tests, fixture_contracts, .. } = self;
        output::document(&self);
        package.iter().for_each(|digest| say!("{digest}"));
        note!(
            "The package is valid. Fixtures that fit its ports: {fixture_contracts}. Run: {tests}. \
             It is not live verified, and needs a review."
        );
        Ok(ExitStatus::Success)
    }
}
